package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about who gets a worker, and about fights. They run on a fake clock.

func failAfter(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return errors.New("failed")
}

func TestFailingObjectsStarveNoRetryAndNoTimer(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.remove(r.widget("old-deleted", ours))
		r.widget("old-polled", ours)
		start(r, funcs{
			OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				if req.Object.Name == "old-polled" {
					return ctrlkit.RequeueAfter(time.Minute), nil
				}
				return ctrlkit.Done(), failAfter(ctx, 10*time.Second)
			},
			OnDelete: does(func(context.Context, *request) error { return errors.New("failed") }),
		}, config{Finalizer: ours, Workers: 1})
		for i := range 40 {
			r.widget(fmt.Sprint("new-", i), ours)
		}
		time.Sleep(time.Hour)
		for _, name := range []string{"old-deleted", "old-polled"} {
			before := len(r.callsOf(name))
			if time.Sleep(15 * time.Minute); len(r.callsOf(name)) == before {
				r.t.Errorf("%s has had no pass in 15 minutes", name)
			}
		}
	})
}

func TestANewObjectGoesAheadOfFailingOnes(t *testing.T) {
	for name, delay := range map[string]time.Duration{"that are new too": 15 * time.Second, "that are being retried": 20 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error { return failAfter(ctx, 2*time.Second) })}, config{Workers: 1})
				for i := range 300 {
					r.widget(fmt.Sprint("failing-", i))
				}
				time.Sleep(delay)
				r.widget("healthy")
				if time.Sleep(10 * time.Second); len(r.callsOf("healthy")) == 0 {
					r.t.Error("it is still waiting")
				}
			})
		})
	}
}

// managedWidget has a spec, without which the server would keep no managedFields.
func (r *rig) managedWidget(name string) *widget {
	return create(r, &widget{ObjectMeta: r.meta(name), Spec: testapi.WidgetSpec{Value: "first"}})
}

func TestTwoFailingControllersDoNotDriveEachOther(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var calls atomic.Int32
		failing := funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
			time.Sleep(20 * time.Millisecond)
			return fmt.Errorf("request %d failed", calls.Add(1))
		})}
		start(r, failing, config{Name: r.namespace + "-1", Condition: "Ready"})
		start(r, failing, config{Name: r.namespace + "-2", Condition: "BackedUp"})
		w := r.managedWidget("a")
		time.Sleep(30 * time.Second)
		if calls.Load() > 30 {
			r.t.Fatalf("%d calls", calls.Load())
		}
		r.wantContains(r.warning("a", "Contested").Note, "status.conditions.", "ctrlkit.dev/status")
		before := calls.Load()
		r.setValue(w, "corrected")
		if time.Sleep(30 * time.Millisecond); calls.Load() < before+2 {
			r.t.Error("an edit had to wait")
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
		start(r, setsValue("new"), config{Name: r.namespace})
		time.Sleep(10 * time.Second)
		if sent := len(r.Requests()) - before; sent >= 100 {
			r.t.Fatalf("%d requests", sent)
		}
		r.wantContains(r.warning("a", "Contested").Note, `"ctrlkit.dev/status"`, "status.value")
		r.stop(older)
		r.waitFor(w, func(w *widget) bool { return w.Status.Value == "new" })
		r.eventually("the fight is counted", func() bool { return r.series()["ctrlkit_damped_total"] > 0 })
	})
}

// every calls do at an interval until the result is called.
func every(interval time.Duration, do func()) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				do()
			}
		}
	})
	return func() { close(done); running.Wait() }
}

func (r *rig) patchStatusAs(owner, name, status string) {
	r.check(r.Client().Status().Patch(r.t.Context(), &widget{ObjectMeta: r.meta(name)}, mergePatch(`{"status":%s}`, status), client.FieldOwner(owner)))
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
		if r.gone(w); time.Since(began) > time.Second {
			r.t.Errorf("the delete took %s", time.Since(began))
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
			r.t.Fatalf("%d applies", applies)
		}
		r.wantContains(r.warning("a", "Contested").Note, "metadata.finalizers")
		r.waitFor(w, func(w *widget) bool { return slices.Contains(w.Finalizers, ours) })
	})
}

func TestAHeartbeatIsNoFight(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := usual()
		cfg.Name = r.namespace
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
		if time.Sleep(70 * time.Millisecond); readiness(get(r, w)).Status != "True" {
			r.t.Error("Ready is late")
		}
		if events := r.Events(r.namespace, "Contested"); len(events) > 0 || r.series()["ctrlkit_damped_total"] > 0 {
			r.t.Errorf("it was damped: %v", events)
		}
	})
}

func TestAJoinIsTerminalOnlyIfAllItsPartsAre(t *testing.T) {
	terminal, ordinary := reconcile.TerminalError(errors.New("final")), errors.New("passing")
	for name, c := range map[string]struct {
		err     error
		retried bool
	}{
		"one part":               {errors.Join(terminal, ordinary), true},
		"one part, wrapped":      {fmt.Errorf("x: %w", errors.Join(ordinary, errors.Join(terminal))), true},
		"all parts":              {errors.Join(terminal, fmt.Errorf("x: %w", terminal)), false},
		"the whole join":         {reconcile.TerminalError(errors.Join(ordinary, ordinary)), false},
		"one error with two %w ": {fmt.Errorf("%w: %w", terminal, ordinary), false},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { return c.err })}, config{})
				r.widget("a")
				if time.Sleep(time.Minute); len(r.callsOf("a")) > 1 != c.retried {
					r.t.Errorf("%d calls", len(r.callsOf("a")))
				}
			})
		})
	}
}
