package ctrlkit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestTwoFailingControllersDoNotDriveEachOther(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var calls atomic.Int32
		failing := funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
			time.Sleep(20 * time.Millisecond)
			return fmt.Errorf("request %d failed", calls.Add(1))
		})}
		start(r, failing, config{Name: r.Namespace + "-1", Condition: "Ready"})
		start(r, failing, config{Name: r.Namespace + "-2", Condition: "BackedUp"})
		w := r.managedWidget("a")
		time.Sleep(30 * time.Second)
		if calls.Load() > 2*(1+10+3+8) { // each has a first pass, a burst, one in 10 s, and its retries
			r.T.Fatalf("%d calls", calls.Load())
		}
		r.wantContains(r.warning("a", "Contested").Note, "status.conditions.", "ctrlkit.dev/status")
		before := calls.Load()
		r.setValue(w, "corrected")
		if time.Sleep(30 * time.Millisecond); calls.Load() < before+2 {
			r.T.Error("an edit had to wait")
		}
	})
}

func setsValue(value string) funcs {
	return funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		time.Sleep(5 * time.Millisecond)
		req.Object.Status.Value = value
		return nil
	})}
}

func TestAFightOverAStatusFieldIsDampedNamedAndWon(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		w := r.managedWidget("a")
		before := len(r.Requests())
		older := start(r, setsValue("old"), config{})
		start(r, setsValue("new"), config{Name: r.Namespace})
		time.Sleep(10 * time.Second)
		if sent := len(r.Requests()) - before; sent >= 100 {
			r.T.Fatalf("%d requests", sent)
		}
		r.wantContains(r.warning("a", "Contested").Note, `"ctrlkit.dev/status"`, "status.value")
		r.stop(older)
		r.waitFor(w, func(w *widget) bool { return w.Status.Value == "new" })
		r.Eventually("the fight is counted", func() bool { return r.series()["ctrlkit_damped_total"] > 0 })
	})
}

func TestADeleteEndsTheWaitOfAFight(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, setsValue("ours"), usual())
		w := r.widget("a")
		stop := every(time.Second, func() { r.patchStatusAs("rival", "a", `{"value":"theirs"}`) })
		time.Sleep(time.Minute)
		stop()
		r.wantContains(r.warning("a", "Contested").Note, `"rival"`)
		r.remove(w)
		began := time.Now()
		if r.Gone(w); time.Since(began) > time.Second {
			r.T.Errorf("the delete took %s", time.Since(began))
		}
	})
}

func TestAFightOverTheFinalizerIsDamped(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usual())
		w := r.widget("a")
		stop := every(100*time.Millisecond, func() { r.forceOff(w) })
		time.Sleep(10 * time.Second)
		stop()
		if applies := len(slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return !isApply(q) })); applies > 20 {
			r.T.Fatalf("%d applies", applies)
		}
		r.wantContains(r.warning("a", "Contested").Note, "metadata.finalizers")
		r.waitFor(w, func(w *widget) bool { return slices.Contains(w.Finalizers, ours) })
	})
}

func TestAHeartbeatIsNoFight(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := usual()
		cfg.Name = r.Namespace
		start(r, funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			time.Sleep(time.Duration(req.Object.Status.Count%30) * time.Millisecond)
			req.Object.Status.Value = fmt.Sprint("saw ", req.Object.Status.Count)
			if req.Object.Status.Note != "approved" {
				return ctrlkit.Pending("waiting for the peer", 0), nil
			}
			return ctrlkit.Done(), nil
		}}, cfg)
		w, beats := r.widget("a"), 0
		defer every(100*time.Millisecond, func() { beats++; r.patchStatusAs("peer", "a", fmt.Sprintf(`{"count":%d}`, beats)) })()
		time.Sleep(5 * time.Second)
		r.patchStatusAs("peer", "a", `{"note":"approved"}`)
		if time.Sleep(70 * time.Millisecond); readiness(testenv.Get(r, w)).Status != "True" {
			r.T.Error("Ready is late")
		}
		if events := r.Events(r.Namespace, "Contested"); len(events) > 0 || r.series()["ctrlkit_damped_total"] > 0 {
			r.T.Errorf("it was damped: %v", events)
		}
	})
}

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
			r.T.Fatalf("%d writes, and %d Contested events", writes, len(r.Events(r.Namespace, "Contested")))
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
		if r.Gone(w); !slices.Contains(r.callsOf("a"), "delete") {
			r.T.Error("it went without Delete, 30 s after it had lost the finalizer")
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
		start(r, pending, config{Name: r.Namespace + "-1", Condition: "Ready"})
		start(r, pending, config{Name: r.Namespace + "-2", Condition: "BackedUp"})
		r.managedWidget("a")
		r.wantTwoCallsASecond(&calls, 2)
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
		r.wantTwoCallsASecond(&calls, 1)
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
		if passes, events := testenv.Get(r, w).Status.Count, r.Events(r.Namespace, "Contested"); passes < 15 || len(events) > 0 {
			r.T.Errorf("%d passes, and the events %v", passes, events)
		}
	})
}

// wantTwoCallsASecond waits until the burst of each controller is spent, and then measures.
func (r *rig) wantTwoCallsASecond(calls *atomic.Int32, controllers int32) {
	r.T.Helper()
	time.Sleep(time.Minute)
	before := calls.Load()
	if time.Sleep(time.Minute); calls.Load()-before > 125*controllers {
		r.T.Fatalf("%d calls in a minute, and %d Contested events", calls.Load()-before, len(r.Events(r.Namespace, "Contested")))
	}
}

func TestAPeersMessageThatWeQuoteIsNeverStale(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Pending("the backup says: "+conditionOf(req.Object, "BackedUp").Message, time.Hour), nil
		}}, usual())
		w := r.reaches(r.managedWidget("a"), "Pending")
		for i := range 60 {
			theirs := testenv.Get(r, w)
			meta.SetStatusCondition(&theirs.Status.Conditions, metav1.Condition{Type: "BackedUp", Status: "False", Reason: "Copying", Message: fmt.Sprint(i, "%")})
			r.Must(r.Client().Status().Update(r.T.Context(), theirs, client.FieldOwner("peer")))
			if time.Sleep(100 * time.Millisecond); !strings.HasSuffix(readiness(testenv.Get(r, w)).Message, fmt.Sprint(" ", i, "%")) {
				r.T.Fatalf("message %d was not quoted at once", i)
			}
			time.Sleep(30 * time.Second)
		}
		if events := r.Events(r.Namespace, "Contested"); len(events) > 0 {
			r.T.Error(events[0].Note)
		}
	})
}
