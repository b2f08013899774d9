package ctrlkit_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
)

func TestAFightOverAFormerFinalizerIsDamped(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		const former = "test.ctrlkit.dev/former"
		start(r, funcs{}, config{Finalizer: ours, FormerFinalizers: []string{former}})
		w := r.widget("a", ours)
		// The operator's previous version puts its finalizer back.
		stop := every(50*time.Millisecond, func() { r.patch(w, `{"metadata":{"finalizers":[%q,%q]}}`, ours, former) })
		time.Sleep(10 * time.Second)
		stop()
		if writes := len(r.writesTo("a")); writes > 20 {
			r.t.Fatalf("%d writes, and %d Contested events", writes, len(r.Events(r.namespace, "Contested")))
		}
	})
}

func TestAFightOverTheStatusDoesNotLeaveTheFinalizerOff(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, setsValue("ours"), usual())
		w := r.widget("a")
		stop := every(time.Second, func() { r.patchStatusAs("rival", "a", `{"value":"theirs"}`) })
		time.Sleep(2 * time.Minute)
		for calls := len(r.callsOf("a")); len(r.callsOf("a")) == calls; {
			time.Sleep(time.Second)
		}
		stop()
		r.forceOff(w) // once, as kubectl replace does
		time.Sleep(30 * time.Second)
		r.remove(w)
		if r.gone(w); !slices.Contains(r.callsOf("a"), "delete") {
			r.t.Error("it went without Delete, 30 s after it had lost the finalizer")
		}
	})
}

func TestTwoPendingControllersDoNotDriveEachOther(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var calls atomic.Int32
		pending := funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
			time.Sleep(50 * time.Millisecond)
			return ctrlkit.Pending(fmt.Sprint("waiting for request ", calls.Add(1)), time.Minute), nil
		}}
		start(r, pending, config{Name: r.namespace + "-1", Condition: "Ready"})
		start(r, pending, config{Name: r.namespace + "-2", Condition: "BackedUp"})
		r.managedWidget("a")
		if time.Sleep(5 * time.Second); calls.Load() > 30 {
			r.t.Fatalf("%d calls in 5 s, and %d Contested events", calls.Load(), len(r.Events(r.namespace, "Contested")))
		}
	})
}

// No pass starts with a message of the peer's that the last one had not seen: each save comes upon it.
func TestAPeerThatChangesItsMessageDuringEachPassIsDamped(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var calls atomic.Int32
		start(r, funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			message := fmt.Sprint("waiting for request ", calls.Add(1))
			time.Sleep(50 * time.Millisecond)
			theirs := req.Object.DeepCopy()
			meta.SetStatusCondition(&theirs.Status.Conditions, metav1.Condition{Type: "BackedUp", Status: "False", Reason: "Pending", Message: message})
			return ctrlkit.Pending(message, time.Minute), r.Client().Status().Update(ctx, theirs, client.FieldOwner("peer"))
		}}, config{Condition: "Ready"})
		r.managedWidget("a")
		if time.Sleep(5 * time.Second); calls.Load() > 12 {
			r.t.Fatalf("%d calls in 5 s, and %d Contested events", calls.Load(), len(r.Events(r.namespace, "Contested")))
		}
		r.wantContains(r.warning("a", "Contested").Note, "status.conditions.BackedUp")
	})
}

func TestTheAuthorsOwnStatusWritesAreNoFight(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			var err error
			if req.Object.Status.Value == "syncing" {
				req.Object.Status.Value = "idle"
			} else {
				err = req.Client.Status().Patch(ctx, req.Object, mergePatch(`{"status":{"value":"syncing"}}`))
			}
			req.Object.Status.Count++
			return ctrlkit.RequeueAfter(time.Second), err
		}}, usual())
		w := r.widget("a")
		time.Sleep(20 * time.Second)
		if passes, events := get(r, w).Status.Count, r.Events(r.namespace, "Contested"); passes < 15 || len(events) > 0 {
			r.t.Errorf("%d passes, and the events %v", passes, events)
		}
	})
}

// hangOnce leaves the first request that matches without an answer.
func (r *rig) hangOnce(match func(*http.Request) bool) *atomic.Bool {
	var struck atomic.Bool
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if match(req) && struck.CompareAndSwap(false, true) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}
		return next.RoundTrip(req)
	})
	return &struck
}

func TestAnAccessCheckThatHangsOnceDoesNotEndTrackForGood(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.hangOnce(func(req *http.Request) bool {
			return strings.HasSuffix(req.URL.Path, "/secrets") && req.URL.Query().Has("watch") && strings.Contains(req.URL.RawQuery, "probe")
		})
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), &corev1.Secret{}))
		})}, usual())
		w := r.widget("a")
		if time.Sleep(3 * time.Hour); readiness(get(r, w)).Status != "True" {
			r.t.Errorf("after 3 hours: %s", readiness(get(r, w)).Message)
		}
	})
}
