package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// lagFromFirstWrite holds the watch back from the controller's first write on.
func (r *rig) lagFromFirstWrite() {
	r.Inject(kittest.Fault{Before: func() { r.t.Cleanup(r.HoldWatches("widgets")) }})
}

func TestALaggingCacheDoesNotRepeatAnExternalCreate(t *testing.T) {
	for name, save := range map[string]func(context.Context, *rig, *request) error{
		"saved by the kit": func(context.Context, *rig, *request) error { return nil },
		"saved by the author": func(ctx context.Context, _ *rig, req *request) error {
			return req.Client.Status().Update(ctx, req.Object)
		},
		"saved by a write whose outcome stays unknown": func(_ context.Context, r *rig, _ *request) error {
			r.Inject(kittest.Fault{Match: isStatus, LoseReply: true})
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Verb == "get" && q.Name == "a" }, Refuse: 500, Times: 3})
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var creates atomic.Int32
			r.lagFromFirstWrite()
			start(r, funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				if req.Object.Status.ExternalID != "" {
					return ctrlkit.Done(), nil
				}
				req.Object.Status.ExternalID = fmt.Sprint("id-", creates.Add(1))
				return ctrlkit.RequeueAfter(0), save(ctx, r, req)
			}}, config{Finalizer: ours})
			r.widget("a", ours) // or the reply to adding it would refresh a stale copy
			r.eventually("there was a second call", func() bool { return len(r.callsOf("a")) >= 2 && len(r.spans.Started()) == len(r.spans.Ended()) })
			if creates.Load() != 1 {
				t.Errorf("%d external creates", creates.Load())
			}
		})
	}
}

func TestALaggingCacheDoesNotLeaveAFailureInTheStatus(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int32
	start(r, funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
		if calls.Add(1) == 2 {
			t.Cleanup(r.HoldWatches("widgets"))
			return ctrlkit.Done(), errors.New("once")
		}
		return ctrlkit.Done(), nil
	}}, usual())
	w := r.ready(r.widget("a"))
	r.patch(w, `{"metadata":{"labels":{"a":"b"}}}`)
	r.waitPasses("a", 3)
	if w = get(r, w); readiness(w).Status != "True" || len(w.Status.Conditions) != 1 {
		t.Errorf("conditions: %+v", w.Status.Conditions)
	}
}

func TestAnExpiredWatchForgetsReplacedAndDeletedObjects(t *testing.T) {
	r := newRig(t)
	c := start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if req.Object.Spec.Value == "" {
			return errors.New("the first of its name fails")
		}
		req.Object.Status.Count = int32(req.Attempt)
		return nil
	})}, config{Condition: "Ready", Backoff: ctrlkit.Backoff{Min: time.Hour}})
	replaced, deleted := r.reaches(r.widget("replaced"), "Failed"), r.reaches(r.widget("deleted"), "Failed")
	r.settle()
	release := r.HoldWatches("widgets")
	r.remove(replaced)
	r.remove(deleted)
	namesake := create(r, &widget{ObjectMeta: r.meta("replaced"), Spec: testapi.WidgetSpec{Value: "second"}})
	r.ExpireWatches("widgets")
	release()
	if r.ready(namesake).Status.Count != 0 {
		t.Error("the namesake inherited failures")
	}
	r.settle()
	if trigger := attributeOf(r.passes("replaced")[1], "reconcile.trigger"); trigger != "create" {
		t.Errorf("the namesake's trigger is %q", trigger)
	}
	r.wantCalls("deleted", "create")
	if known := sets.New(c.Remembered()...); known.HasAny(replaced.UID, deleted.UID) || !known.Has(namesake.UID) {
		t.Error("the old UIDs are not forgotten")
	}
}

func gaps(passes []sdktrace.ReadOnlySpan) (between []time.Duration) {
	for i := 1; i < len(passes); i++ {
		between = append(between, passes[i].StartTime().Sub(passes[i-1].StartTime()))
	}
	return between
}

func TestNewErrorTextDoesNotDefeatBackoffAndAnEditDoes(t *testing.T) {
	r := newRig(t)
	const shortest = 50 * time.Millisecond
	cfg := usual()
	cfg.Backoff = ctrlkit.Backoff{Min: shortest, Max: time.Hour}
	cfg.OnError = func(_ context.Context, req *request, _ error, backoff time.Duration) ctrlkit.Action {
		if req.Attempt == 4 {
			return ctrlkit.RequeueAfter(time.Hour)
		}
		return ctrlkit.RequeueAfter(backoff)
	}
	start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if req.Object.Spec.Value == "fixed" {
			return nil
		}
		return fmt.Errorf("request %d failed", req.Attempt)
	})}, cfg)
	w := r.widget("a")
	passes := r.waitPasses("a", 5)
	for i, gap := range gaps(passes) {
		if least := (shortest << i) * 8 / 10; gap < least || attributeOf(passes[i+1], "reconcile.trigger") != "retry" {
			t.Errorf("retry %d came after %s, want at least %s", i+1, gap, least)
		}
	}
	r.setValue(w, "fixed")
	r.ready(w)
	r.wantCalls("a", slices.Repeat([]string{"create"}, 6)...)
}

func TestGivingUpWaitsForAChange(t *testing.T) {
	giveUp := func(context.Context, *request, error, time.Duration) ctrlkit.Action { return ctrlkit.Done() }
	for name, tc := range map[string]struct {
		err error
		cfg config
	}{
		"terminal error": {fmt.Errorf("wrapped: %w", reconcile.TerminalError(errors.New("bad"))), config{}},
		"OnError":        {errors.New("bad"), config{OnError: giveUp}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			tc.cfg.Condition, tc.cfg.Backoff.Max = "Ready", time.Nanosecond
			start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { return tc.err })}, tc.cfg)
			w := r.reaches(r.widget("a"), "Failed")
			if !meta.IsStatusConditionTrue(w.Status.Conditions, "Stalled") {
				t.Errorf("conditions: %+v", w.Status.Conditions)
			}
			r.settle()
			r.wantCalls("a", "create")
			r.setValue(w, "again")
			r.waitPasses("a", 2)
		})
	}
}

func TestAPanicInOnErrorOrTearDownIfIsRetried(t *testing.T) {
	r := newRig(t)
	var fixed atomic.Bool
	cfg := usual()
	cfg.Backoff.Max = 50 * time.Millisecond
	cfg.OnError = func(context.Context, *request, error, time.Duration) ctrlkit.Action { panic("in OnError") }
	cfg.TearDownIf = func(*widget) bool {
		if !fixed.Load() {
			panic("in TearDownIf")
		}
		return false
	}
	start(r, funcs{}, cfg)
	w := r.reaches(r.widget("a"), "Failed")
	r.wantContains(readiness(w).Message, "panic: in TearDownIf")
	r.wantCalls("a")
	fixed.Store(true)
	r.ready(w)
}

func TestAnEditGoesAheadOfTheBacklogOfARestart(t *testing.T) {
	r, g := newRig(t), newGate()
	for i := range 20 {
		r.widget(fmt.Sprint("w", i))
	}
	edited, seen := make(chan string, 1), make(chan struct{}, 1)
	// The predicate tells the test that the edit has reached the controller.
	notice := ctrlkit.Owns(&widget{}, predicate.NewPredicateFuncs(func(client.Object) bool { seen <- struct{}{}; return false }))
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		select {
		case edited <- req.Object.Name:
		default:
		}
		return g.wait(ctx)
	})}, config{Workers: 1, Watches: []ctrlkit.Watch{notice}})
	name := "w7"
	if receive(r, "the first pass", edited) == name {
		name = "w8"
	}
	r.setValue(&widget{ObjectMeta: r.meta(name)}, "urgent")
	receive(r, "the edit", seen)
	r.setValue(&widget{ObjectMeta: r.meta(name)}, "more urgent") // by now the first has been queued
	receive(r, "the edit", seen)
	g.open()
	if next := receive(r, "the second pass", edited); next != name {
		t.Errorf("%s went before the edited %s", next, name)
	}
}
