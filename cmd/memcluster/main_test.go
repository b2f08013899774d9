package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var update = flag.Bool("update", false, "record gates.txt from the real server")

// program is the test binary under the name memcluster, by which it acts as the command. assets is a folder that it has filled.
var program, assets string

func TestMain(m *testing.M) {
	if slices.Contains([]string{"memcluster", apiServerName, etcdName}, programName()) {
		main()
		return
	}
	log.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "memcluster-")
	if err == nil {
		err = install(dir)
	}
	code := 1
	if err == nil {
		code = m.Run()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func install(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program = filepath.Join(dir, "memcluster")
	// Under -race, each process would otherwise wait a second before it ends.
	if err := errors.Join(os.Symlink(self, program), os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")); err != nil {
		return err
	}
	out, err := exec.Command(program, "assets", filepath.Join(dir, "assets")).Output()
	assets = strings.TrimSpace(string(out))
	return err
}

func realPrograms(t *testing.T) controlplane.Binaries {
	t.Helper()
	found, err := controlplane.Find()
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	expect.NoError(t, err)
	return found
}

func ourPrograms(*testing.T) controlplane.Binaries {
	return controlplane.Binaries{APIServer: executable(assets, apiServerName), Etcd: executable(assets, etcdName)}
}

// fails runs a program that must end with status 1, and say all the parts.
func fails(t *testing.T, path string, args []string, parts ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), expect.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	out, _ := cmd.CombinedOutput()
	if code := cmd.ProcessState.ExitCode(); code != 1 {
		t.Errorf("%q ended with status %d, want 1: %s", args, code, out)
	}
	expect.Contains(t, string(out), parts...)
}

// output is what a process has written so far.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log("the output was:", o)
		}
	}()
	expect.Eventually(t, "the output has "+text, func() bool { return strings.Contains(o.String(), text) })
}

// start runs a command until stop is called or the test ends. stop returns how it ended.
func start(t *testing.T, cmd *exec.Cmd) (stop func() error) {
	t.Helper()
	expect.NoError(t, cmd.Start())
	stop = sync.OnceValue(func() error {
		_ = cmd.Process.Signal(os.Interrupt) // it may have ended
		return cmd.Wait()
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func TestAWrongCommandLineIsToldWhatIsRight(t *testing.T) {
	t.Parallel()
	fails(t, program, nil, "name a command", "memcluster assets DIR")
	fails(t, program, []string{"server"}, `no command "server"`, "memcluster serve")
	fails(t, program, []string{"assets"}, "one folder")
	fails(t, program, []string{"serve", "-address=example.com"}, "-address", "serve -h")
	fails(t, program, []string{"serve", "-port=70000"}, "-port", "invalid port")
	fails(t, program, []string{"serve", "kubeconfig"}, "only flags")
}
