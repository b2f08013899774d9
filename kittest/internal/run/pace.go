package run

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// await waits for the end of a step. It returns the objects, if the operator has seen the step through.
func (r *run) await(step int, bound time.Duration) (objects []unstructured.Unstructured, seen bool, err error) {
	if step < r.unseenUntil {
		return nil, false, testbed.Sleep(r.ctx, time.Second)
	}
	ctx, interrupt := context.WithCancelCause(r.ctx)
	defer interrupt(nil)
	r.interrupt.Store(&interrupt)
	defer r.interrupt.Store(nil)

	p := testbed.FakePace
	p.Normalize, p.Advice = r.trial.Normalize, " (if they are meant to, use kittest.Within or Trial.Normalize)"
	switch {
	case bound > 0:
		objects, err = r.outlast(ctx, bound)
	case step == 0:
		// Most operators write nothing at their start, and then there is nothing to wait for.
		fired := func(f *armed) bool { return f.fired.Load() }
		if err = testbed.Sleep(ctx, time.Minute); err == nil && (slices.ContainsFunc(r.faults, fired) || slices.ContainsFunc(r.cluster.Tap.Requests(0), wire.Request.IsWrite)) {
			objects, err = r.settle(ctx, step, p)
		}
	default:
		objects, err = r.settle(ctx, step, p)
	}
	switch {
	case r.ctx.Err() != nil:
		return nil, false, context.Cause(r.ctx)
	case errors.Is(err, errOvertaken), r.process.isDown(): // with no operator, a conversion webhook fails the listing
		return nil, false, nil
	}
	return objects, err == nil, err
}

// settle waits out all of p, unless the run is hurried. Then it waits for two cycles of an operator
// that polls. Before the first fault, it also leaves out a quiet time in which the clean run saw nothing.
func (r *run) settle(ctx context.Context, step int, p testbed.Pace) ([]unstructured.Unstructured, error) {
	if !r.script.Hurried {
		return r.cluster.Settle(ctx, p)
	}
	if clean := r.Clean[step]; clean.Cycle == 0 {
		if clean.Silent && !slices.ContainsFunc(r.faults, func(f *armed) bool { return f.Step <= step }) {
			r.hurried, p.Quiet = true, time.Second
		}
		return r.cluster.Settle(ctx, p)
	}
	r.hurried = true
	const moment, least = 3 * time.Second, 10 * time.Second // a moment is for what follows at once from a step or a restart
	p.Lead, p.Quiet = moment+offBeat, max(least, 2*r.Clean[step].Cycle)
	for {
		for testbed.Sleep(ctx, time.Second) == nil && r.upsets.running.Load() > 0 {
			continue
		}
		before := r.upsets.begun.Load()
		if objects, err := r.cluster.Settle(ctx, p); err != nil || r.upsets.begun.Load() == before {
			return objects, err
		}
	}
}

// outlast waits for a step's own time, and then for a gap between the operator's passes.
func (r *run) outlast(ctx context.Context, bound time.Duration) ([]unstructured.Unstructured, error) {
	const gap, tries = 101 * time.Millisecond, 100
	err := testbed.Sleep(ctx, bound)
	for n, requests := 0, -1; err == nil && n < tries && requests != r.cluster.Tap.Len(); n++ {
		requests = r.cluster.Tap.Len()
		err = testbed.Sleep(ctx, gap)
	}
	if err != nil {
		return nil, err
	}
	return r.cluster.Objects(r.ctx)
}

// upsets counts what a fault has set going, such as a restart. Meanwhile, quiet does not mean settled.
type upsets struct{ begun, running atomic.Int64 }

func (r *run) upset(f func()) {
	r.upsets.begun.Add(1)
	r.upsets.running.Add(1)
	r.background.Go(func() {
		defer r.upsets.running.Add(-1)
		f()
	})
}

// A rhythm is when the operator did each thing that it does.
type rhythm struct {
	listening bool

	mu    sync.Mutex
	times map[string][]time.Time
}

func (r *rhythm) note(activity string) {
	if !r.listening {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.times == nil {
		r.times = map[string][]time.Time{}
	}
	r.times[activity] = append(r.times[activity], time.Now())
}

// silent reports whether the operator did nothing in the quiet time that has just ended.
func (r *rhythm) silent() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := time.Now().Add(-testbed.FakePace.Quiet)
	for _, times := range r.times {
		if slices.ContainsFunc(times, start.Before) {
			return false
		}
	}
	return r.listening
}

// cycle returns a time within which the operator repeated all that it did in the
// quiet time that has just ended. It is 0 if it did nothing, or something too rarely, as a backoff does.
func (r *rhythm) cycle() (cycle time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	start := time.Now().Add(-testbed.FakePace.Quiet)
	for _, times := range r.times {
		times = slices.DeleteFunc(times, start.After)
		if len(times) == 0 {
			continue
		}
		previous := start
		for _, at := range append(times, time.Now()) {
			cycle, previous = max(cycle, at.Sub(previous)), at
		}
	}
	clear(r.times)
	if cycle > testbed.FakePace.Quiet/4 {
		return 0
	}
	return cycle
}
