package run

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

const (
	spinning = 25                      // writes to one target during a lag
	lagTime  = 65 * time.Second        // of a held watch: a requeue of a minute still reads a stale cache
	offBeat  = 1007 * time.Microsecond // does not end together with a write or a round timer, with which it would race
)

// armed is a fault within one run.
type armed struct {
	plan.Fault
	fired atomic.Bool
	at    atomic.Int64 // how many requests had been sent when it fired
}

func (r *run) fire(f *armed) {
	f.at.Store(int64(r.cluster.Tap.Len()))
	f.fired.Store(true)
}

// arm sets a fault off, or up, as its step begins.
func (r *run) arm(f *armed) (disarm func()) {
	if f.Write != "" {
		return r.cluster.Tap.Inject(r.strike(f)).Remove
	}
	switch f.Mishap {
	case plan.Downtime:
		r.fire(f)
		r.crash(true)
		_ = testbed.Sleep(r.ctx, time.Minute) // if the run has ended, the step finds out
	case plan.WatchHeld, plan.WatchExpired:
		r.disturbWatch(f)
	case plan.StoppedForTwo:
		r.fire(f)
		r.unseenUntil = f.Step + 1
		r.suspend()
	case plan.BlindForOne:
		r.fire(f)
		r.unseenUntil, r.catchUp = f.Step, r.cluster.Tap.HoldAll()
	case plan.BlindForTwo:
		r.fire(f)
		r.unseenUntil, r.catchUp = f.Step+1, r.cluster.Tap.HoldAll()
	}
	return func() {}
}

// strike returns a fault at a write in the tap's terms.
func (r *run) strike(f *armed) wire.Fault {
	seen := 0
	strike := wire.Fault{Match: func(req wire.Request) bool {
		if !req.IsWrite() || r.names.target(req) != f.Write {
			return false
		}
		seen++
		return seen == f.Nth
	}}
	fire := func() { r.fire(f) }
	crash := func() {
		fire()
		r.crash(f.Mishap == plan.DowntimeAt || f.Mishap == plan.DowntimeAfter)
	}
	switch f.Mishap {
	case plan.Refused:
		// Not a conflict: that promises an event, on which operators rightly rely.
		strike.Refuse, strike.Before = http.StatusInternalServerError, fire
	case plan.ReplyLost:
		strike.LoseReply, strike.Before = true, fire
	case plan.CrashBefore, plan.DowntimeAt:
		strike.Before = crash
	case plan.CrashAfter, plan.DowntimeAfter:
		strike.After = crash
	case plan.WatchHeld, plan.WatchExpired:
		strike.Before = func() { r.disturbWatch(f) }
	case plan.Overtaken:
		strike.Before = func() { r.overtake(f) }
	}
	return strike
}

// overtake cuts the step short, and holds the write while the user takes the next.
func (r *run) overtake(f *armed) {
	interrupt := r.interrupt.Load()
	if interrupt == nil {
		return // the user is still busy with this step
	}
	r.fire(f)
	(*interrupt)(errOvertaken)
	select {
	case <-r.acted[f.Step+1]:
	case <-time.After(time.Millisecond): // a step that takes time goes on beside the operator
	}
	r.pause()
}

// deleteObject deletes one of the settled objects, as kubectl would.
func (r *run) deleteObject(f *armed, objects []unstructured.Unstructured) error {
	i := slices.IndexFunc(objects, func(obj unstructured.Unstructured) bool { return r.names.key(&obj, objects) == f.Object })
	if i < 0 {
		return ErrNeverFired
	}
	r.note("someone deletes %s", f.Object)
	r.fire(f)
	if err := r.cluster.Client.Delete(r.ctx, &objects[i], client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return fmt.Errorf("%w: %s cannot be deleted: %w", ErrUntried, f.Object, err)
	}
	return nil
}

// disturbWatch counts as fired only if an event was in fact kept back.
func (r *run) disturbWatch(f *armed) {
	tap, resource := r.cluster.Tap, f.Resource
	release, before := tap.Hold(resource), tap.Events()[resource]
	r.note("the watch of %s falls behind", resource)
	wait := r.lag()
	r.upset(func() {
		defer release()
		wait()
		f.fired.Store(tap.Events()[resource] > before)
		if f.Mishap == plan.WatchExpired {
			r.note("the watch of %s expires", resource)
			r.expire(resource)
			return
		}
		r.catchUpWatch(resource)
	})
}

// lag begins the time for which a cache is stale, and returns the wait for its end.
//
// A sound operator can spin meanwhile: it makes a child for a parent that has gone, and the
// collector deletes it. That ends the lag early, and slows writes down for the second that a relist may take.
func (r *run) lag() (wait func()) {
	behind, catchUp := context.WithCancel(r.ctx)
	writes := map[string]int{}
	counter := r.cluster.Tap.Inject(wire.Fault{Match: func(req wire.Request) bool {
		if req.IsWrite() {
			if writes[req.Target()]++; writes[req.Target()] == spinning {
				r.slow.Store(true)
				catchUp()
			}
		}
		return false
	}})
	return func() {
		defer catchUp()
		_ = testbed.Sleep(behind, lagTime) // the lag ends either way
		counter.Remove()
		time.Sleep(offBeat)
	}
}

// catchUpWatch delivers held events one by one. In a burst, the scheduler would decide which versions the operator gets to see.
func (r *run) catchUpWatch(resource string) {
	r.note("the watch of %s catches up", resource)
	for n := 0; n < spinning && r.cluster.Tap.Drip(resource); n++ {
		time.Sleep(offBeat)
	}
}

// expire ends the watches of a resource. An informer lists again after a random
// 0.8 to 1.6 seconds, which is made a fixed time here so that it races with nothing.
func (r *run) expire(resource string) {
	const relist = 2*time.Second + offBeat
	due := time.Now().Add(relist)
	defer r.cluster.Tap.Inject(wire.Fault{Times: -1, Before: func() { time.Sleep(time.Until(due)) }, Match: func(req wire.Request) bool {
		query := req.Query()
		return req.Resource == resource && (req.Verb == "watch" || (req.Verb == "list" && query.Has("resourceVersion")))
	}}).Remove()
	r.cluster.Tap.Expire(resource)
	time.Sleep(relist)
}
