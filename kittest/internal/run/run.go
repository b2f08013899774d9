package run

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

var (
	// ErrUntried ends a run that can show nothing about its fault.
	ErrUntried = errors.New("not tried")
	// ErrNeverFired is an ErrUntried.
	ErrNeverFired = fmt.Errorf("%w: the fault never fired", ErrUntried)
	// ErrOtherSteps is for a trial whose number of steps varies.
	ErrOtherSteps = errors.New("newTrial must return the same steps every time")

	errOvertaken = errors.New("the next step has arrived")
	errGoexit    = errors.New("it ended its goroutine, as t.Fatal does; return an error instead")
)

// A run is one trial under one script, inside a synctest bubble. It shares
// nothing with its caller that either changes, since a stuck run is left behind.
type run struct {
	Setup
	script   Script
	faults   []*armed
	watchdog watchdog

	trial      Trial
	begunAt    time.Time
	cluster    *testbed.Cluster
	ctx        context.Context // ends at the first failure, which is its cause
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	names      namer
	story      story
	process    process
	rhythm     rhythm
	history    history
	census     census
	passes     passes
	laggard    atomic.Pointer[laggard]
	upsets     upsets
	lastWrite  atomic.Pointer[time.Time]
	slow       atomic.Bool
	unlisted   atomic.Int64 // objects of initial lists that an orderedHandler has yet to hand over

	acted       []chan struct{}                         // by step: closed once the user has taken it
	interrupt   atomic.Pointer[context.CancelCauseFunc] // ends the wait after a step, during that wait
	unseenUntil int                                     // the first step whose outcome the operator sees
	catchUp     func(pause func())                      // shows it that outcome
	hurried     bool                                    // some wait has been cut short
	timed       bool                                    // some step so far has bounded its own time
	latest      compare.Snapshot                        // of the last step that was judged
	latestAt    time.Time

	phases    []Phase
	namesUsed sets.Set[string]
	err       error
	forbidden bool
	requests  []wire.Request // up to the end, or to err
}

func (r *run) play() {
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	defer r.fail(nil)
	// Whole hours keep an operator's schedules in step, and still change the time of day.
	time.Sleep(time.Duration(r.script.Variation) * (35*24 + 1) * time.Hour)
	if r.err = testbed.Protect(r.setUp); r.err != nil {
		return
	}
	defer r.cluster.Close()
	playing.Store(testbed.Bubble(), r)
	if outside := r.trial.Outside; outside != nil {
		outside.run.Store(r)
		defer outside.run.CompareAndSwap(r, nil)
	}
	r.background.Go(r.beat)

	r.err = testbed.Protect(r.steps)
	r.requests = r.cluster.Tap.Requests(0)
	r.fail(errors.New("the run is over"))
	if err := r.stopOperator(); r.err == nil {
		r.err = err
	}
	if err := r.cluster.Forbidden(); err != nil {
		r.err, r.forbidden = err, true
	}
	r.background.Wait()
	time.Sleep(time.Minute) // the clock stops with this goroutine, and others may need it to finish
}

func (r *run) setUp() (err error) {
	r.trial, r.namesUsed, r.begunAt = r.NewTrial(), sets.New[string](), time.Now()
	switch {
	case r.trial.Operator == nil || len(r.trial.Steps) == 0:
		return errors.New("a Trial needs an Operator and at least one step")
	case r.trial.Budget < 0:
		return fmt.Errorf("Trial.Budget is %v; give a time above zero, or none to try every fault", r.trial.Budget)
	case r.Clean != nil && len(r.Clean) != len(r.trial.Steps)+1:
		return ErrOtherSteps
	}
	for i, step := range r.trial.Steps {
		if step == nil {
			return fmt.Errorf("step %d of the Trial is nil", i+1)
		}
	}
	for range len(r.trial.Steps) + 1 {
		r.acted = append(r.acted, make(chan struct{}))
	}
	if r.cluster, err = r.NewCluster(r.script.Variation, !r.Instant); err != nil {
		return err
	}
	r.cluster.Tap.Relay, r.cluster.Tap.Overhear, r.cluster.Footprint.Observe = r.relay, r.history.overhear, r.history.observeWrite
	r.rhythm.listening = r.Clean == nil
	r.cluster.Tap.Inject(wire.Fault{Times: -1, After: r.pause, Match: func(req wire.Request) bool {
		r.watchdog.progress.Add(1)
		r.names.learn(req)
		if r.rhythm.listening && req.Verb != "watch" && !wire.Housekeeping(req.Group, req.Resource) {
			r.rhythm.note(req.Target())
		}
		if req.IsWrite() {
			r.lastWrite.Store(new(time.Now()))
			r.followClaims(req)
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
	case !r.Instant:
		time.Sleep(time.Millisecond)
	}
}

// beat shows the watchdog that the fake clock moves.
func (r *run) beat() {
	for testbed.Sleep(r.ctx, 10*time.Second) == nil {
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
	if r.cluster.Tap.Len() == 0 {
		return errors.New("the operator made no request; it must use the config that it is given")
	}
	return nil
}

func (r *run) step(step int) error {
	defer r.cluster.GuardAgainstLoops(1, r.fail).Remove()
	recording := r.record(step)
	defer recording.observer.Remove()
	var due []*armed
	for _, f := range r.faults {
		if f.Step == step {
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
		switch {
		case err != nil:
			continue
		case f.Mishap == plan.Deleted:
			err = r.deleteObject(f, objects)
		case f.Mishap == plan.StaleRestart:
			err = r.restartStale(f)
		default:
			continue
		}
		if err == nil {
			objects, seen, err = r.await(step, bound)
		}
	}
	if err != nil {
		return fmt.Errorf("after %s, %w", plan.StepName(step), err)
	}
	for _, f := range due {
		if !f.fired.Load() {
			return ErrNeverFired
		}
	}
	p := recording.phase()
	if seen && step > 0 {
		if err := r.takeStock(step, objects, recording.deletedAtRest, &p); err != nil {
			return fmt.Errorf("after %s, %w", plan.StepName(step), err)
		}
	}
	p.told = r.story.mark(r.cluster.Tap.Len())
	r.phases = append(r.phases, p)
	if p.CheckErr != nil {
		return fmt.Errorf("after %s, Check failed: %w", plan.StepName(step), p.CheckErr)
	}
	return nil
}

// causedByWebhook matches the server's message for a request that a webhook has failed. Nothing else marks one.
var causedByWebhook = regexp.MustCompile(`admission webhook "|failed calling webhook "|conversion webhook for `)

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
		return 0, fmt.Errorf("%w: step %d needs the operator, which is down: %w", ErrUntried, step, err)
	case err != nil && r.upsets.running.Load() > 0 && causedByWebhook.MatchString(err.Error()):
		return 0, fmt.Errorf("%w: step %d needs a webhook of the operator, whose cache is behind: %w", ErrUntried, step, err)
	case err != nil && r.phases[step-1].overtaken:
		return 0, fmt.Errorf("%w: step %d needs the operator to have finished the one before: %w", ErrUntried, step, err)
	case err != nil:
		return 0, fmt.Errorf("step %d failed: %w", step, err)
	case step < r.unseenUntil:
	case r.catchUp != nil:
		time.Sleep(time.Second) // for the collector and the workloads
		r.catchUp(func() { time.Sleep(offBeat) })
		r.catchUp = nil
	case wasDown:
		// The garbage collector and the workloads carry on without the operator.
		if err := testbed.Sleep(r.ctx, time.Minute); err != nil {
			return 0, err
		}
		r.restart(r.process.life())
	}
	return bound, nil
}

// call runs a step or Check, and returns even if that does not.
func (r *run) call(u *user, f func(context.Context, client.Client) error) error {
	ctx, cancel := context.WithTimeout(context.WithValue(r.ctx, userKey{}, u), r.cluster.Timeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		err := errGoexit
		defer func() { result <- err }()
		err = testbed.Protect(func() error { return f(ctx, r.cluster.Client) })
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(r.cluster.Timeout + time.Second):
		return fmt.Errorf("it has not returned after %v; if it needs longer, raise Options.Timeout", r.cluster.Timeout)
	}
}

// A user is in the context of a step or Check, which tells it from the operator's.
type user struct {
	bound atomic.Int64 // a time.Duration, set by Bound
}

type userKey struct{}

// Bound sets the time after which the step that ctx belongs to is judged. It reports whether there is such a step.
func Bound(ctx context.Context, d time.Duration) bool {
	u, inTrial := ctx.Value(userKey{}).(*user)
	if inTrial {
		u.bound.Store(int64(d))
	}
	return inTrial
}

func (r *run) note(format string, args ...any) {
	r.story.add(r.cluster.Tap.Len(), fmt.Sprintf(format, args...), true)
}
