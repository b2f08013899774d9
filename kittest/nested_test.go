package kittest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// This runs the manual's commands and its first trial in a copy of testdata, which is laid out as a kubebuilder project.
func TestANestedModuleLeavesTheOperatorsOwnAsItIs(t *testing.T) {
	t.Parallel()
	const module = "github.com/ctrlkit/ctrlkit"
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		must(t, err)
		return string(text)
	}
	project, manual := t.TempDir(), read("../docs/guides/test.md")
	write := func(path, text string) { must(t, os.WriteFile(filepath.Join(project, path), []byte(text), 0o600)) }
	block := func(language, opening string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(" + opening + ".*?)```").FindStringSubmatch(manual)[1]
	}
	must(t, os.CopyFS(project, os.DirFS("testdata")))
	own := strings.Replace(read("../go.mod"), module, "example.com/widgets", 1)
	write("go.mod", own)
	write("test/explore/go.sum", read("../go.sum")) // spares the lookups in the checksum database
	write("test/explore/explore_test.go", "package explore\nimport \"testing\"\nimport \""+module+"/kittest\"\n"+block("go", "func TestExplore"))

	// The kit comes from this checkout. -race shares what is compiled for this test in CI.
	kit, err := filepath.Abs("..")
	must(t, err)
	script := strings.Replace(block("sh", "cd test/explore"), "go mod tidy", `go mod edit -replace "`+module+`=$KIT"; go mod tidy`, 1)
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", strings.Replace(script, "go test", "go test -race -vet=off -v -run /^step2_", 1))
	cmd.Dir, cmd.Env = project, append(os.Environ(), "GOWORK=off", "KIT="+kit)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	expect.Contains(t, string(output), "--- PASS: TestExplore/step2_stale-restart_widgets ")
	if read(project, "go.mod") != own {
		t.Error("the operator's go.mod has changed")
	}
}
