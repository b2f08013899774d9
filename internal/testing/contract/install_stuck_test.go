package contract

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// TestThePluginInstallsFromGit shares the caller's module cache, as the test of the README's program does.
func TestThePluginInstallsFromGit(t *testing.T) {
	const plugin = module + "/cmd/kubectl-stuck@"
	expect.Contains(t, read(t, "docs/guides/stuck.md"), "go install "+plugin+"latest")
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	write(t, kubeconfig, string(testenv.Plane(t).Kubeconfig()))
	version := fmt.Sprint("v0.0.0-test.", time.Now().UnixNano())
	modules := command(t, root, nil, "go", "env", "GOMODCACHE")
	t.Cleanup(func() { forget(t, modules, filepath.Join(modules, "cache", "download", module, "@v"), version) })

	repository, bin, gitConfig := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "gitconfig")
	for _, path := range files(t, "") {
		write(t, filepath.Join(repository, path), read(t, path))
	}
	write(t, gitConfig, fmt.Sprintf("[user]\nname = test\nemail = test@example.com\n[url %q]\ninsteadOf = https://%s\n", "file://"+repository, module))
	git := []string{"GIT_CONFIG_GLOBAL=" + gitConfig, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	for _, args := range []string{"init -q", "add -A", "commit -qm release", "tag " + version} {
		command(t, repository, git, append([]string{"git"}, strings.Fields(args)...)...)
	}
	command(t, bin, append(git, "GOBIN="+bin, "GOPRIVATE="+module), "go", "install", plugin+version)
	got := command(t, bin, nil, filepath.Join(bin, "kubectl-stuck"), "namespace/default", "--kubeconfig", kubeconfig)
	expect.Contains(t, got, "Namespace default is not being deleted")
}
