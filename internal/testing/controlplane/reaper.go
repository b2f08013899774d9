package controlplane

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// A reaper ends the servers if this process dies without calling Stop, as it
// does when a test panics or times out. It is a shell that waits for the end of
// a pipe which only this process holds open. Windows has none: a nil reaper does nothing.
type reaper struct {
	dir      string
	shell    *exec.Cmd
	lifeline io.Closer
}

const reap = `trap '' INT TERM HUP; read -r _; kill -9 $(cat "$1"/*.pid); sleep 1; rm -rf "$1"`

func startReaper(dir string) (*reaper, error) {
	if runtime.GOOS == "windows" {
		return nil, nil
	}
	shell := exec.Command("/bin/sh", "-c", reap, "reaper", dir)
	lifeline, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return &reaper{dir: dir, shell: shell, lifeline: lifeline}, nil
}

// adopt returns a stand-in for program that notes its process ID, which envtest does not reveal.
func (r *reaper) adopt(program string) (string, error) {
	if r == nil {
		return program, nil
	}
	standIn := filepath.Join(r.dir, filepath.Base(program)+".sh")
	script := fmt.Sprintf("#!/bin/sh\necho $$ >\"$0.pid\"\nexec '%s' \"$@\"\n", strings.ReplaceAll(program, "'", `'\''`))
	return standIn, os.WriteFile(standIn, []byte(script), 0o700)
}

func (r *reaper) dismiss() {
	if r == nil {
		return
	}
	// Both fail only when the shell has already ended.
	_ = r.shell.Process.Kill()
	_ = r.shell.Wait()
}
