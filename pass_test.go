package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// lagFromFirstWrite holds the watch back from the controller's first write on.
func (r *rig) lagFromFirstWrite() {
	r.Inject(kittest.Fault{Before: func() { r.T.Cleanup(r.HoldWatches("widgets")) }})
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
			r.Eventually("there was a second call", func() bool { return len(r.callsOf("a")) >= 2 && len(r.spans.Started()) == len(r.spans.Ended()) })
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
	if w = testenv.Get(r, w); readiness(w).Status != "True" || len(w.Status.Conditions) != 1 {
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
	namesake := testenv.Create(r, &widget{ObjectMeta: r.Meta("replaced"), Spec: testapi.WidgetSpec{Value: "second"}})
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
