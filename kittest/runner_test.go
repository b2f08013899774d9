package kittest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

type widgetPass = func(context.Context, client.Client, *testapi.Widget) (reconcile.Result, error)

func runWidgets(t testing.TB, c *kittest.Cluster, ns string, pass widgetPass) *kittest.Runner {
	return c.Run(t, kittest.Controller{
		For: &testapi.Widget{}, Owns: []client.Object{&corev1.ConfigMap{}}, Namespace: ns,
		New: func(mgr manager.Manager) reconcile.Reconciler {
			return reconcile.AsReconciler(mgr.GetClient(), widgetReconciler{mgr.GetClient(), pass})
		},
	})
}

type widgetReconciler struct {
	client client.Client
	pass   widgetPass
}

func (r widgetReconciler) Reconcile(ctx context.Context, w *testapi.Widget) (reconcile.Result, error) {
	return r.pass(ctx, r.client, w)
}

// reportSize makes the result show which version of the Widget a pass saw.
func reportSize(_ context.Context, _ client.Client, w *testapi.Widget) (reconcile.Result, error) {
	if w.Spec.Value == "panic" {
		panic("asked to")
	}
	return reconcile.Result{RequeueAfter: time.Duration(w.Spec.Size) * 24 * time.Hour}, nil
}

func sizeSeen(result reconcile.Result) int { return int(result.RequeueAfter / (24 * time.Hour)) }

func TestAHeldReconcilerPassesOnlyWhenAsked(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		r, w := runWidgets(t, c, ns, reportSize), widget(ns, "a")
		key := client.ObjectKeyFromObject(w)
		release := r.Hold(t)
		must(t, c.Client().Create(t.Context(), w))
		for size := 1; size <= 5; size++ {
			w.Spec.Size = int32(size)
			must(t, c.Client().Update(t.Context(), w))
			if result, err := r.Reconcile(t, key); err != nil || sizeSeen(result) != size {
				t.Fatalf("got %v and %v, want a pass on size %d", result, err, size)
			}
		}
		c.Settle(t)
		if passes := r.Passes(key); len(passes) != 5 {
			t.Fatalf("want the 5 passes that were asked for, got %v", passes)
		}
		held := r.Now()
		release()
		r.WaitPass(t, key, held)
		if got := len(r.Passes(key)); got < 6 {
			t.Errorf("WaitPass returned with %d passes, want one after the 5", got)
		}
		if passes := r.Passes(client.ObjectKey{Namespace: ns, Name: "other"}); len(passes) > 0 {
			t.Errorf("another key has passes %v", passes)
		}
	})
}

func TestReconcileReadsAStaleCacheUntilTheWatchExpires(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		r, w := runWidgets(t, c, ns, reportSize), widget(ns, "a")
		key := client.ObjectKeyFromObject(w)
		must(t, c.Client().Create(t.Context(), w))
		r.WaitPass(t, key, kittest.Moment{})
		release := c.HoldWatches("widgets")
		events, err := c.Client().Watch(t.Context(), &testapi.WidgetList{}, client.InNamespace(ns),
			&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: w.ResourceVersion}})
		must(t, err)
		defer events.Stop()
		w.Spec.Size = 1
		must(t, c.Client().Update(t.Context(), w))
		<-events.ResultChan() // the relist may be served from the server's watch cache, which has the update only now
		if result, _ := r.Reconcile(t, key); sizeSeen(result) != 0 {
			t.Errorf("the pass saw size %d through a held watch", sizeSeen(result))
		}
		stale := r.Now()
		c.ExpireWatches("widgets")
		release()
		if pass := r.WaitPass(t, key, stale); sizeSeen(pass.Result) != 1 {
			t.Errorf("after the relist: %v", pass)
		}
	})
}

func TestAPanicIsAFailedPassAndAnOwnedObjectWakesItsOwner(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		r, w := runWidgets(t, c, "", reportSize), widget("default", "a")
		key := client.ObjectKeyFromObject(w)
		must(t, c.Client().Create(t.Context(), w))
		c.Settle(t)
		idle := r.Now()
		wantFailure(t, func(t testing.TB) { r.WaitPass(t, key, idle) }, "for a pass for default/a", "done")

		child := configMap("default", "child")
		must(t, controllerutil.SetControllerReference(w, child, scheme))
		must(t, c.Client().Create(t.Context(), child))
		r.WaitPass(t, key, idle)

		before := r.Now()
		w.Spec.Value = "panic"
		must(t, c.Client().Update(t.Context(), w))
		wantText(t, r.WaitPass(t, key, before).String(), "error: panic: asked to")
	})
}

func TestRunRefusesWhatCouldNeverWork(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		idle := func(manager.Manager) reconcile.Reconciler { return nil }
		wantFailure(t, func(t testing.TB) { c.Run(t, kittest.Controller{New: idle}) }, "Controller.For")
		wantFailure(t, func(t testing.TB) { c.Run(t, kittest.Controller{For: &testapi.PlainWidget{}, New: idle}) }, "Options.CRDs")
	})
}

func TestSettleOutlastsTheLongestBackoff(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		failures := 17 // the last is followed by a wait of over five minutes
		runWidgets(t, c, "", func(ctx context.Context, cl client.Client, w *testapi.Widget) (reconcile.Result, error) {
			if failures--; failures >= 0 {
				return reconcile.Result{}, errors.New("not yet")
			}
			w.Status.Note = "at last"
			return reconcile.Result{RequeueAfter: time.Minute}, cl.Status().Update(ctx, w)
		})
		must(t, createWidget(t.Context(), c.Client()))
		c.Settle(t)
		if got := kittest.WaitFor(t, c, widget("default", "a"), nil); got.Status.Note == "" {
			t.Error("Settle returned during a backoff")
		}
	})
}

func countPasses(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
	w.Status.Count++
	return reconcile.Result{}, c.Status().Update(ctx, w)
}

func TestSettleFailsOnALoopThatTakesNoTime(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		wantFailure(t, func(t testing.TB) {
			runWidgets(t, c, "", countPasses)
			must(t, createWidget(t.Context(), c.Client()))
			c.Settle(t)
		}, "never settles", "× update widgets/status default/a")
	})
}
