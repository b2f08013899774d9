package kittest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// errUntried ends a run that can show nothing about its fault.
var errUntried = errors.New("not tried")

// A run is one trial under one fault, inside a synctest bubble.
type run struct {
	explorer
	fault    fault
	watchdog watchdog

	trial      Trial
	cluster    *Cluster
	ctx        context.Context // ends at the first failure, which is its cause
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	names      namer
	story      story
	process    process
	fired      atomic.Bool
	slow       atomic.Bool

	phases []phase
	err    error
	told   string // the story up to err
}

func (r *run) play() {
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	defer r.fail(nil)
	if r.err = protect(r.setUp); r.err != nil {
		return
	}
	defer r.cluster.close()
	r.background.Go(r.beat)

	if r.err = r.steps(); r.err != nil {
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
	r.trial = r.newTrial()
	switch {
	case r.trial.Operator == nil || len(r.trial.Steps) == 0:
		return errors.New("a Trial needs an Operator and at least one step")
	case r.clean != nil && len(r.clean) != len(r.trial.Steps)+1:
		return errors.New("newTrial must return the same steps every time")
	}
	if r.cluster, err = newInMemory(r.opts); err != nil {
		return err
	}
	r.cluster.tap.Repeatable = !r.instant
	r.cluster.tap.Inject(wire.Fault{Times: -1, After: r.pause, Match: func(req wire.Request) bool {
		r.watchdog.progress.Add(1)
		r.names.learn(req)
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
	case r.clean == nil && r.trial.Check == nil && len(r.cluster.Writes()) == 0:
		return errors.New("the operator made no write, so the trial proves nothing; give it work in a step, or Check what it does outside the cluster")
	}
	return nil
}

func (r *run) step(step int) error {
	tap := &r.cluster.tap
	from, eventsBefore := tap.Len(), tap.Events()
	defer r.cluster.guardAgainstLoops(1, r.fail).Remove()
	echoes := map[string]bool{}
	observer := tap.Inject(wire.Fault{Match: func(req wire.Request) bool {
		if _, seen := echoes[req.Resource]; !seen && req.IsWrite() {
			echoes[req.Resource] = tap.Events()[req.Resource] == eventsBefore[req.Resource]
		}
		return false
	}})
	faulty := r.fault.mishap != "" && r.fault.step == step
	if faulty {
		defer r.arm()()
	}
	if err := r.act(step); err != nil {
		return err
	}
	objects, err := r.settle(step)
	observer.Remove()
	if err != nil {
		return fmt.Errorf("after %s, %w", stepName(step), err)
	}
	if faulty && !r.fired.Load() {
		return fmt.Errorf("%w: the fault never fired", errUntried)
	}
	if r.process.isDown() {
		return nil
	}
	now, err := r.judge(step, objects)
	if err != nil {
		return fmt.Errorf("after %s, %w", stepName(step), err)
	}
	p := phase{state: now, echoes: echoes, watched: map[string]bool{}}
	for _, req := range tap.Requests(from) {
		if req.IsWrite() {
			p.writes = append(p.writes, write{target: r.names.target(req), resource: req.Resource, body: req.Body})
		}
	}
	for resource, events := range tap.Events() {
		if events > eventsBefore[resource] && resource != "events" && resource != "leases" {
			p.watched[resource] = true
		}
	}
	r.phases = append(r.phases, p)
	return nil
}

// act does what the user does in a step, and brings back an operator that was down for it.
func (r *run) act(step int) error {
	if step == 0 {
		r.startOperator()
		return nil
	}
	r.note("step %d", step)
	wasDown := r.process.isDown()
	err := r.call(r.trial.Steps[step-1])
	switch {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case err != nil && r.process.isDown():
		return fmt.Errorf("%w: step %d needs the operator, which is down: %w", errUntried, step, err)
	case err != nil:
		return fmt.Errorf("step %d failed: %w", step, err)
	case !wasDown:
		return nil
	}
	// The garbage collector and the workloads carry on without the operator.
	if err := sleep(r.ctx, time.Minute); err != nil {
		return err
	}
	r.restart(r.process.life())
	return nil
}

func (r *run) settle(step int) ([]unstructured.Unstructured, error) {
	if step == 0 {
		// Most operators write nothing at their start, and then there is nothing to wait for.
		if err := sleep(r.ctx, time.Minute); err != nil || (!r.fired.Load() && len(r.cluster.Writes()) == 0) {
			return nil, err
		}
	}
	return r.cluster.settle(r.ctx, fakePace)
}

func (r *run) judge(step int, objects []unstructured.Unstructured) (state, error) {
	if step == 0 {
		return nil, nil
	}
	if r.trial.Ignore != nil {
		objects = slices.DeleteFunc(objects, func(obj unstructured.Unstructured) bool { return r.trial.Ignore(&obj) })
	}
	now := stateOf(objects)
	var problems []error
	if r.trial.Check != nil {
		if err := r.call(r.trial.Check); err != nil {
			problems = append(problems, fmt.Errorf("Check failed: %w", err)) //nolint:staticcheck // Check is a name
		}
	}
	if r.clean != nil {
		if difference := now.differenceFrom(r.clean[step].state); difference != "" {
			problems = append(problems, errors.New("the cluster differs from the clean run:\n"+difference))
		}
	}
	return now, errors.Join(problems...)
}

// call runs a step or Check, and returns even if that does not.
func (r *run) call(f func(context.Context, client.Client) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.cluster.timeout)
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

func (r *run) note(format string, args ...any) {
	r.story.add(r.cluster.tap.Len(), fmt.Sprintf(format, args...), true)
}

func (r *run) verdict() verdict {
	switch {
	case r.err == nil:
		return verdict{outcome: survived}
	case errors.Is(r.err, errUntried):
		return verdict{untried, r.err.Error()}
	}
	report := fmt.Sprintf("fault: %v\n%s\n", r.fault, strings.TrimRight(r.err.Error(), "\n"))
	if r.fault.mishap != "" && !r.fired.Load() {
		report += "the fault had not fired, so this can happen without it\n"
	}
	if r.told != "" {
		report += "what led there:\n" + r.told
	}
	return verdict{failed, report}
}
