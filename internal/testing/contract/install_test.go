package contract

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// TestTheReadmeProgramInstallsAndRuns shares the caller's module cache, since a
// new one would download and compile every dependency again. It takes its own
// version out afterwards.
func TestTheReadmeProgramInstallsAndRuns(t *testing.T) {
	testenv.Plane(t)
	version := fmt.Sprint("v0.0.0-test.", time.Now().UnixNano())
	modules := command(t, root, nil, "go", "env", "GOMODCACHE")
	downloads := filepath.Join(modules, "cache", "download", module, "@v")
	t.Cleanup(func() { forget(t, modules, downloads, version) })

	repository := t.TempDir()
	for _, path := range files(t, "") {
		write(t, filepath.Join(repository, path), read(t, path))
	}
	gitConfig := filepath.Join(t.TempDir(), "gitconfig")
	write(t, gitConfig, fmt.Sprintf("[user]\nname = test\nemail = test@example.com\n[url %q]\ninsteadOf = https://%s\n", "file://"+repository, module))
	git := []string{"GIT_CONFIG_GLOBAL=" + gitConfig, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	for _, args := range []string{"init -q", "add -A", "commit -qm release", "tag " + version} {
		command(t, repository, git, append([]string{"git"}, strings.Fields(args)...)...)
	}
	t.Run("from git", func(t *testing.T) { buildAndRun(t, version, append(git, "GOPROXY=direct")) })
	t.Run("the command memcluster", func(t *testing.T) {
		bin := t.TempDir()
		command(t, bin, append(git, "GOBIN="+bin, "GOPRIVATE="+module), "go", "install", module+"/cmd/memcluster@"+version)
		assets := command(t, bin, nil, filepath.Join(bin, "memcluster"), "assets", "assets")
		if got := command(t, bin, nil, filepath.Join(bin, "assets", "kube-apiserver"), "--version"); !strings.Contains(got, "memcluster") {
			t.Errorf("the kube-apiserver in %s is %q", assets, got)
		}
	})

	// The zip is the one that the go command made from the repository.
	proxy := t.TempDir()
	for _, extension := range []string{".info", ".mod", ".zip"} {
		data, err := os.ReadFile(filepath.Join(downloads, version+extension))
		expect.NoError(t, err)
		write(t, filepath.Join(proxy, module, "@v", version+extension), string(data))
	}
	forget(t, modules, downloads, version)
	t.Run("from a proxy", func(t *testing.T) { buildAndRun(t, version, []string{"GOPROXY=file://" + proxy, "GONOPROXY=none"}) })
}

func forget(t *testing.T, modules, downloads, version string) {
	paths, _ := filepath.Glob(filepath.Join(downloads, version+".*"))
	clones, _ := filepath.Glob(filepath.Join(modules, "cache", "vcs", "*.info"))
	for _, info := range clones {
		clone := strings.TrimSuffix(info, ".info")
		if _, err := os.Stat(filepath.Join(clone, "refs", "tags", version)); err == nil {
			paths = append(paths, clone, info, clone+".lock")
		}
	}
	for _, path := range append(paths, filepath.Join(modules, module+"@"+version)) {
		_ = filepath.WalkDir(path, func(name string, _ fs.DirEntry, _ error) error { return os.Chmod(name, 0o700) }) // RemoveAll reports
		expect.NoError(t, os.RemoveAll(path))
	}
}

func buildAndRun(t *testing.T, version string, source []string) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "main.go"), readmeProgram(t))
	write(t, filepath.Join(dir, "go.sum"), read(t, "go.sum")) // spares the lookups in the checksum database
	env := []string{"GOWORK=off", "GONOSUMDB=" + module}
	command(t, dir, env, "go", "mod", "init", "example.com/first")
	command(t, dir, append(source, env...), "go", "mod", "download", module+"@"+version)
	command(t, dir, env, "go", "mod", "edit", "-require", module+"@"+version)
	command(t, dir, env, "go", "build", "-mod=mod", "-race", "-o", "first", ".")

	c, namespace := testenv.New(t)
	write(t, filepath.Join(dir, "kubeconfig"), string(testenv.Plane(t).Kubeconfig()))
	program := exec.CommandContext(t.Context(), filepath.Join(dir, "first"))
	var out bytes.Buffer
	program.Env, program.Stdout, program.Stderr = []string{"KUBECONFIG=" + filepath.Join(dir, "kubeconfig")}, &out, &out
	expect.NoError(t, program.Start())

	ignored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ignored"}}
	greeting := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "greeting", Labels: map[string]string{"hello": "true"}}}
	expect.NoError(t, c.Client().Create(t.Context(), ignored))
	expect.NoError(t, c.Client().Create(t.Context(), greeting))
	kittest.WaitFor(t, c, greeting, func(m *corev1.ConfigMap) bool { return len(m.Finalizers) > 0 })
	expect.NoError(t, c.Client().Delete(t.Context(), greeting))
	kittest.WaitGone(t, c, greeting)
	expect.NoError(t, program.Process.Signal(syscall.SIGTERM))
	if err := program.Wait(); err != nil || !strings.Contains(out.String(), "hello, greeting") || !strings.Contains(out.String(), "goodbye, greeting") {
		t.Errorf("exit: %v, output:\n%s", err, out.String())
	}
	if kittest.WaitFor(t, c, ignored, nil).ResourceVersion != ignored.ResourceVersion {
		t.Error("the program wrote to a ConfigMap that had not opted in")
	}
}
