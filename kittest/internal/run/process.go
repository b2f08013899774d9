package run

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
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
	run   *run
	line  context.Context    // ends when it is cut off
	cut   context.CancelFunc // ends its context and its connection
	stop  context.CancelFunc // ends its context only
	ended chan struct{}
}

type lifeKey struct{}

func (l *life) context() context.Context {
	return logr.NewContext(context.WithValue(l.line, lifeKey{}, l), logr.New(errorNotes{run: l.run, life: l}))
}

// lifeOf returns the life that ctx belongs to, or else the latest. A plain
// manager gives its passes none of its context's values, but often its logger.
func (p *process) lifeOf(ctx context.Context) *life {
	if l, ok := ctx.Value(lifeKey{}).(*life); ok {
		return l
	}
	if notes, ok := logr.FromContextOrDiscard(ctx).GetSink().(errorNotes); ok {
		return notes.life
	}
	return p.life()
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
	l := &life{run: r, line: line, cut: cut, ended: make(chan struct{})}
	ctx, stop := context.WithCancel(l.context())
	l.stop = stop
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
		err := errGoexit
		defer func() {
			if ctx.Err() == nil {
				r.exited(l, testbed.EarlyExit(err))
			}
		}()
		err = testbed.Protect(func() error { return r.trial.Operator(ctx, r.cluster.Tap.WrapUntil(line, r.cluster.Direct)) })
	}()
}

// exited handles an operator that ends by itself. Under a fault that is a fair answer, if a restart helps.
func (r *run) exited(l *life, err error) {
	r.process.mu.Lock()
	r.process.exits++
	tooOften := r.process.exits > restartLimit
	r.process.mu.Unlock()
	if _, panicked := errors.AsType[*testbed.PanicError](err); panicked || len(r.faults) == 0 || tooOften {
		r.fail(err)
		return
	}
	r.note("%v", err)
	r.upset(func() { r.restart(l) })
}

// crash kills the operator. Unless it is to stay down, it is started again as soon as it has returned.
func (r *run) crash(stayDown bool) {
	r.note("the operator crashes")
	r.process.mu.Lock()
	l := r.process.current
	r.process.down = stayDown
	r.process.mu.Unlock()
	l.cut()
	if !stayDown {
		r.upset(func() { r.restart(l) })
	}
	r.pause() // so that the call which crashed returns to a pass whose context has ended
}

// suspend stops the operator cleanly, until a step brings it back.
func (r *run) suspend() {
	if err := r.stopOperator(); err != nil {
		r.fail(err)
	}
	r.process.mu.Lock()
	defer r.process.mu.Unlock()
	r.process.down = true
}

func (r *run) restart(previous *life) {
	if err := previous.wait(); err != nil {
		r.fail(err)
	}
	if testbed.Sleep(r.ctx, time.Second) == nil {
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
	if l == nil {
		return nil // the operator has not been started yet
	}
	select {
	case <-l.ended:
		return nil
	case <-time.After(exitLimit):
		return errNoExit
	}
}

// Standby runs a second replica of the operator that ctx belongs to, until stop is called. No fault
// strikes it, and its requests are not recorded. Outside a run, or once that is over, it runs nothing.
func Standby(ctx context.Context, replica func(context.Context, *rest.Config)) (stop func(), running bool) {
	first, ok := ctx.Value(lifeKey{}).(*life)
	if !ok || first.run.ctx.Err() != nil {
		return nil, false
	}
	r := first.run
	line, cut := context.WithCancel(r.ctx)
	l := &life{run: r, line: line}
	r.background.Go(func() { replica(l.context(), r.cluster.Direct) })
	return cut, true
}
