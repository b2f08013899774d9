package kittest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

const (
	exitLimit    = 10 * time.Minute // for an operator to return once its context has ended
	restartLimit = 5                // of an operator that exits by itself
)

var errNoExit = errors.New("the operator does not return when its context ends")

// process is the operator as Kubernetes would run it: started again whenever it ends.
type process struct {
	mu      sync.Mutex
	current *life
	down    bool // it stays away until the next step is over
	exits   int
}

// A life is one call of Trial.Operator.
type life struct {
	cut   context.CancelFunc // ends its context and its connection
	stop  context.CancelFunc // ends its context only
	ended chan struct{}
}

func (p *process) isDown() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.down
}

func (p *process) life() *life {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (r *run) startOperator() {
	line, cut := context.WithCancel(context.Background())
	ctx, stop := context.WithCancel(logr.NewContext(line, logr.New(errorNotes{run: r, life: line})))
	l := &life{cut: cut, stop: stop, ended: make(chan struct{})}
	r.process.mu.Lock()
	defer r.process.mu.Unlock()
	if r.ctx.Err() != nil {
		cut()
		return
	}
	r.process.current, r.process.down = l, false
	go func() {
		defer close(l.ended)
		defer cut()
		err := protect(func() error { return r.trial.Operator(ctx, r.cluster.tap.WrapUntil(line, r.cluster.direct)) })
		if ctx.Err() == nil {
			r.exited(l, earlyExit(err))
		}
	}()
}

// exited handles an operator that ends by itself. Under a fault that is a fair answer, if a restart helps.
func (r *run) exited(l *life, err error) {
	r.process.mu.Lock()
	r.process.exits++
	tooOften := r.process.exits > restartLimit
	r.process.mu.Unlock()
	if r.fault.mishap == "" || tooOften {
		r.fail(err)
		return
	}
	r.note("%v", err)
	r.background.Go(func() { r.restart(l) })
}

// crash kills the operator. Unless it is to stay down, it is started again as soon as it has returned.
func (r *run) crash(stayDown bool) {
	r.fired.Store(true)
	r.note("the operator crashes")
	r.process.mu.Lock()
	l := r.process.current
	r.process.down = stayDown
	r.process.mu.Unlock()
	l.cut()
	if !stayDown {
		r.background.Go(func() { r.restart(l) })
	}
	r.pause() // so that the call which crashed returns to a pass whose context has ended
}

func (r *run) restart(previous *life) {
	if err := previous.wait(); err != nil {
		r.fail(err)
	}
	if sleep(r.ctx, time.Second) == nil {
		r.note("the operator starts again")
		r.startOperator()
	}
}

func (r *run) stopOperator() error {
	l := r.process.life()
	if l == nil {
		return nil
	}
	defer l.cut()
	l.stop()
	return l.wait()
}

func (l *life) wait() error {
	select {
	case <-l.ended:
		return nil
	case <-time.After(exitLimit):
		return errNoExit
	}
}

// errorNotes is the logger in the operator's context. It adds errors to the story and drops the rest.
type errorNotes struct {
	run  *run
	life context.Context
}

func (errorNotes) Init(logr.RuntimeInfo)            {}
func (errorNotes) Enabled(int) bool                 { return false }
func (errorNotes) Info(int, string, ...any)         {}
func (n errorNotes) WithValues(...any) logr.LogSink { return n }
func (n errorNotes) WithName(string) logr.LogSink   { return n }

func (n errorNotes) Error(err error, message string, _ ...any) {
	if n.life.Err() == nil {
		n.run.story.add(n.run.cluster.tap.Len(), fmt.Sprintf("logged: %s: %v", message, err), false)
	}
}
