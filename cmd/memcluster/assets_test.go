package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func TestAssetsRenewsItsOwnFolderAndLinksKubectl(t *testing.T) {
	t.Parallel()
	dir, tools := filepath.Join(t.TempDir(), "a folder"), t.TempDir()
	fill := func() string {
		cmd := exec.CommandContext(t.Context(), program, "assets", dir)
		cmd.Env = append(os.Environ(), "PATH="+tools)
		out, err := cmd.CombinedOutput()
		expect.NoError(t, err)
		return string(out)
	}
	expect.Contains(t, fill(), "no kubectl", dir)
	expect.NoError(t, os.WriteFile(filepath.Join(tools, "kubectl"), nil, 0o700))
	if out := fill(); out != dir+"\n" {
		t.Errorf("it printed %q, want the folder alone", out)
	}
	if target, err := os.Readlink(filepath.Join(dir, "kubectl")); target != filepath.Join(tools, "kubectl") {
		t.Errorf("kubectl leads to %q: %v", target, err)
	}
	version, err := exec.CommandContext(t.Context(), filepath.Join(dir, apiServerName), "--version").Output()
	expect.NoError(t, err)
	expect.Contains(t, string(version), "Kubernetes v1.34")
}

func TestAssetsOverwritesNoOtherProgram(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	expect.NoError(t, os.Symlink(realPrograms(t).Etcd, filepath.Join(dir, etcdName)))
	fails(t, program, []string{"assets", dir}, "etcd exists and is not memcluster")
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || entries[0].Type() != os.ModeSymlink {
		t.Errorf("the folder has changed: %v", entries)
	}
}
