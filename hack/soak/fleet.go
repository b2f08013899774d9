package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// fleet keeps replicas running, as a Deployment would.
type fleet struct {
	orders orders
	ledger *ledger
	logs   string

	mu        sync.Mutex
	processes []*process // by number
}

type process struct {
	*os.Process
	ended chan struct{}
	sent  syscall.Signal // guarded by the fleet's mutex
}

// keepOne runs one replica after another until ctx ends.
func (f *fleet) keepOne(ctx context.Context) error {
	// Replicas fail to start for as long as the API server is down.
	limit := 100 + 2*(f.orders.Plan.Kills+f.orders.Plan.Terms) + 200*f.orders.Plan.Restarts
	for range limit {
		if err := f.runOne(ctx); err != nil && ctx.Err() == nil {
			return err
		}
		if sleep(ctx, time.Second) != nil {
			return nil
		}
	}
	return fmt.Errorf("a replica ended %d times", limit)
}

func (f *fleet) runOne(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), replicaEnv+"=1", "GORACE=halt_on_error=1")
	number, p, err := f.start(cmd)
	if err != nil {
		return err
	}
	defer close(p.ended)
	_ = cmd.Wait() // ProcessState says how it ended
	log, err := os.ReadFile(f.logOf(number))
	if err != nil {
		return err
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil {
		p.sent = syscall.SIGKILL
	}
	code := cmd.ProcessState.ExitCode()
	if code == exitDeposed {
		f.ledger.count(deposed)
	}
	if err := judgeEnd(code, p.sent, string(log)); err != nil {
		f.ledger.accuse(crashed, "process %d: %v", number, err)
		f.ledger.bury(number)
	}
	return nil
}

// judgeEnd says what is wrong with how a replica ended, after the signal sent, if any.
func judgeEnd(code int, sent syscall.Signal, log string) error {
	switch {
	case strings.Contains(log, " a panic"): // the kit's and client-go's words for a recovered one
		return errors.New("it logged a panic")
	case code == exitDeposed, code == exitNotStarted, code == 0 && sent != 0, code < 0 && sent == syscall.SIGKILL:
		return nil
	default:
		return fmt.Errorf("it ended with the code %d", code)
	}
}

func (f *fleet) logOf(number int) string {
	return filepath.Join(f.logs, fmt.Sprintf("process-%d.log", number))
}

func (f *fleet) start(cmd *exec.Cmd) (number int, _ *process, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	o := f.orders
	o.Process = len(f.processes)
	output, err := os.Create(f.logOf(o.Process))
	if err != nil {
		return 0, nil, err
	}
	defer output.Close()
	cmd.Stderr = output
	// The pipe stays open, so that the replica ends if this process dies.
	input, err := cmd.StdinPipe()
	if err != nil {
		return 0, nil, err
	}
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	_ = json.NewEncoder(input).Encode(o) // if the replica has died, Wait says how
	p := &process{Process: cmd.Process, ended: make(chan struct{})}
	f.processes = append(f.processes, p)
	f.ledger.count(started)
	return o.Process, p, nil
}

// signal sends SIGKILL or SIGTERM and waits for the process to end. It reports
// false if the process had already ended.
func (f *fleet) signal(ctx context.Context, number int, sig syscall.Signal) (bool, error) {
	f.mu.Lock()
	p := f.processes[number]
	p.sent = sig
	f.mu.Unlock()
	if sig == syscall.SIGKILL {
		f.ledger.bury(number)
	}
	if err := p.Signal(sig); errors.Is(err, os.ErrProcessDone) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	select {
	case <-p.ended:
		return true, nil
	case <-ctx.Done():
		return false, context.Cause(ctx)
	case <-time.After(f.orders.Plan.Patience):
		f.ledger.accuse(crashed, "process %d outlived the signal %q", number, sig)
		return false, fmt.Errorf("process %d does not end", number)
	}
}
