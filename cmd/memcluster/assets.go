package main

import (
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const apiServerName, etcdName = "kube-apiserver", "etcd"

func runAssets(args []string) error {
	if len(args) != 1 || args[0] == "" || strings.HasPrefix(args[0], "-") {
		return errors.New("assets takes one folder and no flags, as in: memcluster assets bin/memcluster")
	}
	dir, err := filepath.Abs(args[0])
	if err != nil {
		return err
	}
	// The program is copied, since one that `go run` has built does not last.
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	paths := []string{executable(dir, apiServerName), executable(dir, etcdName)}
	for _, path := range paths {
		if err := checkReplaceable(path, program); err != nil {
			return err
		}
	}
	for _, path := range paths {
		if err := replace(path, program); err != nil {
			return err
		}
	}
	if err := linkKubectl(dir); err != nil {
		fmt.Fprintf(os.Stderr, "memcluster: the folder has no kubectl, which only a suite that runs it needs: %v\n", err)
	}
	fmt.Println(dir)
	return nil
}

func executable(dir, name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(dir, name)
}

// checkReplaceable keeps the real programs, which a folder of setup-envtest holds, from being overwritten.
func checkReplaceable(path string, program []byte) error {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ours, err := buildinfo.Read(bytes.NewReader(program))
	if err != nil {
		return err
	}
	if theirs, err := buildinfo.ReadFile(path); err != nil || theirs.Path != ours.Path {
		return fmt.Errorf("%s exists and is not memcluster; name another folder, or remove that file", path)
	}
	return nil
}

// replace renames a whole file into place, so that a suite which runs meanwhile meets no half of one.
func replace(path string, program []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".memcluster-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(program)
	if err := errors.Join(err, file.Chmod(0o755), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// linkKubectl gives the folder the kubectl on PATH, since envtest looks for it nowhere else.
func linkKubectl(dir string) error {
	link := executable(dir, "kubectl")
	if _, err := os.Stat(link); err == nil {
		return nil
	}
	kubectl, err := exec.LookPath("kubectl")
	if err != nil {
		return err
	}
	_ = os.Remove(link) // a link that leads nowhere, or nothing
	return os.Symlink(kubectl, link)
}
