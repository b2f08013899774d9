package kittest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

var (
	errUntried    = errors.New("not tried") // ends a run that can show nothing about its fault
	errNeverFired = fmt.Errorf("%w: the fault never fired", errUntried)
	errOvertaken  = errors.New("the next step has arrived")
	errOtherSteps = errors.New("newTrial must return the same steps every time")
)

// A script says how a run is to go.
type script struct {
	first        bool
	faults       []fault
	variation    int      // above 0, the run has other UIDs, versions and times
	hurried      bool     // see explorer.hurried
	model        bool     // other runs are judged by this one, which is compared with nothing
	alternatives []course // right too, besides the clean run's
}

// A run is one trial under one script, inside a synctest bubble. It shares
// nothing with the explorer that either changes, since a stuck run is left behind.
type run struct {
	script   script
	opts     Options
	newTrial func() Trial
	instant  bool
	clean    []phase // nil until the clean runs are over
	expected course
	faults   []*armed
	watchdog watchdog

	trial      Trial
	cluster    *Cluster
	ctx        context.Context // ends at the first failure, which is its cause
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	names      namer
	story      story
	process    process
	rhythm     rhythm
	upsets     upsets
	slow       atomic.Bool
	unlisted   atomic.Int64 // objects of initial lists that an orderedHandler has yet to hand over

	acted       []chan struct{}                         // by step: closed once the user has taken it
	interrupt   atomic.Pointer[context.CancelCauseFunc] // ends the wait after a step, during that wait
	unseenUntil int                                     // the first step whose outcome the operator sees
	catchUp     func(pause func())                      // shows it that outcome
	timed       bool                                    // some step so far has bounded its own time
	judged      compare.Snapshot                        // the latest

	phases    []phase
	namesUsed sets.Set[string]
	err       error
	told      string // the story up to err
}

func (r *run) play() {
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	defer r.fail(nil)
	// Whole hours keep an operator's schedules in step, and still change the time of day.
	time.Sleep(time.Duration(r.script.variation) * (35*24 + 1) * time.Hour)
	if r.err = protect(r.setUp); r.err != nil {
		return
	}
	defer r.cluster.close()
	playing.Store(bubble(), r)
	defer playing.Delete(bubble())
	if outside := r.trial.Outside; outside != nil {
		outside.run.Store(r)
		defer outside.run.CompareAndSwap(r, nil)
	}
	r.background.Go(r.beat)

	if r.err = protect(r.steps); r.err != nil || r.clean == nil {
		r.told = r.story.tell(r.cluster.tap.Requests(0), &r.names)
	}
	r.fail(errors.New("the run is over"))
	if err := r.stopOperator(); r.err == nil {
		r.err = err
	}
	r.background.Wait()
	time.Sleep(time.Minute) // the clock stops with this goroutine, and others may need it to finish
}

func (r *run) setUp() (err error) {
	r.trial, r.namesUsed = r.newTrial(), sets.New[string]()
	switch {
	case r.trial.Operator == nil || len(r.trial.Steps) == 0:
		return errors.New("a Trial needs an Operator and at least one step")
	case r.clean != nil && len(r.clean) != len(r.trial.Steps)+1:
		return errOtherSteps
	}
	for range len(r.trial.Steps) + 1 {
		r.acted = append(r.acted, make(chan struct{}))
	}
	// A trial that is not Thorough may have a step that counts on a namespace going at once.
	tune := tuning{variation: r.script.variation, repeatable: !r.instant, slowNamespaces: r.trial.Thorough}
	if r.cluster, err = newInMemory(r.opts, tune); err != nil {
		return err
	}
	r.rhythm.listening = r.clean == nil
	r.cluster.tap.Inject(wire.Fault{Times: -1, After: r.pause, Match: func(req wire.Request) bool {
		r.watchdog.progress.Add(1)
		r.names.learn(req)
		if r.rhythm.listening && req.Verb != "watch" && !wire.Housekeeping(req.Group, req.Resource) {
			r.rhythm.note(req.Target())
		}
		return req.IsWrite()
	}})
	return nil
}

// pause lets everything else that can run do so. After each write, this brings
// the caches up to date before the operator goes on, so that runs do not depend
// on the scheduler, and a cache is stale only where a fault makes it so.
func (r *run) pause() {
	switch {
	case r.slow.Load():
		time.Sleep(100 * time.Millisecond)
	case !r.instant:
		time.Sleep(time.Millisecond)
	}
}

// beat shows the watchdog that the fake clock moves.
func (r *run) beat() {
	for sleep(r.ctx, 10*time.Second) == nil {
		r.watchdog.progress.Add(1)
		if r.watchdog.gaveUp.Load() {
			r.fail(errors.New("the run was given up"))
		}
	}
}

func (r *run) steps() error {
	for step := range len(r.trial.Steps) + 1 {
		if err := r.step(step); err != nil {
			return err
		}
	}
	switch {
	case r.cluster.tap.Len() == 0:
		return errors.New("the operator made no request; it must use the config that it is given")
	case r.script.first && r.trial.Check == nil && len(r.cluster.Writes()) == 0:
		return errors.New("the operator made no write, so the trial proves nothing; give it work in a step, or Check what it does outside the cluster")
	}
	return nil
}

func (r *run) step(step int) error {
	defer r.cluster.guardAgainstLoops(1, r.fail).Remove()
	recording := r.record(step)
	defer recording.observer.Remove()
	var due []*armed
	for _, f := range r.faults {
		if f.step == step {
			due = append(due, f)
			defer r.arm(f)()
		}
	}
	bound, err := r.act(step)
	if err != nil {
		return err
	}
	recording.stepTaken(bound)
	objects, seen, err := r.await(step, bound)
	for _, f := range due {
		if err == nil && f.mishap == deleted {
			if err = r.deleteObject(f, objects); err == nil {
				objects, seen, err = r.await(step, bound)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("after %s, %w", stepName(step), err)
	}
	for _, f := range due {
		if !f.fired.Load() {
			return errNeverFired
		}
	}
	p := recording.phase()
	if seen && step > 0 {
		if err := r.judge(step, objects, &p); err != nil {
			return fmt.Errorf("after %s, %w", stepName(step), err)
		}
	}
	r.phases = append(r.phases, p)
	return nil
}

// act does what the user does in a step, and brings back an operator that was
// away for it. It returns the bound that the step has set on its time, or 0.
func (r *run) act(step int) (bound time.Duration, err error) {
	if step == 0 {
		if !r.process.isDown() {
			r.startOperator()
		}
		return 0, nil
	}
	r.note("step %d", step)
	wasDown := r.process.isDown()
	user := &user{}
	err = r.call(user, r.trial.Steps[step-1])
	close(r.acted[step])
	bound = time.Duration(user.bound.Load())
	r.timed = r.timed || bound > 0
	switch {
	case r.ctx.Err() != nil:
		return 0, context.Cause(r.ctx)
	case err != nil && r.process.isDown():
		return 0, fmt.Errorf("%w: step %d needs the operator, which is down: %w", errUntried, step, err)
	case err != nil && r.upsets.running.Load() > 0 && causedByWebhook.MatchString(err.Error()):
		return 0, fmt.Errorf("%w: step %d needs a webhook of the operator, which is behind or restarting: %w", errUntried, step, err)
	case err != nil && r.phases[step-1].overtaken:
		return 0, fmt.Errorf("%w: step %d needs the operator to have finished the one before: %w", errUntried, step, err)
	case err != nil:
		return 0, fmt.Errorf("step %d failed: %w", step, err)
	case step < r.unseenUntil:
	case r.catchUp != nil:
		time.Sleep(time.Second) // for the collector and the workloads
		r.catchUp(func() { time.Sleep(offBeat) })
		r.catchUp = nil
	case wasDown:
		// The garbage collector and the workloads carry on without the operator.
		if err := sleep(r.ctx, time.Minute); err != nil {
			return 0, err
		}
		r.restart(r.process.life())
	}
	return bound, nil
}

// call runs a step or Check, and returns even if that does not.
func (r *run) call(u *user, f func(context.Context, client.Client) error) error {
	ctx, cancel := context.WithTimeout(context.WithValue(r.ctx, userKey{}, u), r.cluster.timeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		err := errors.New("it ended its goroutine, as t.Fatal does; return an error instead")
		defer func() { result <- err }()
		err = protect(func() error { return f(ctx, r.cluster.client) })
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(r.cluster.timeout + time.Second):
		return fmt.Errorf("it has not returned after %v; if it needs longer, raise Options.Timeout", r.cluster.timeout)
	}
}

// A user is in the context of a step or Check, which tells it from the operator's.
type user struct {
	bound atomic.Int64 // a time.Duration, set by Within
}

type userKey struct{}

func (r *run) note(format string, args ...any) {
	r.story.add(r.cluster.tap.Len(), fmt.Sprintf(format, args...), true)
}
