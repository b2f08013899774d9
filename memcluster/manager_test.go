package memcluster_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// mirror is a plain controller-runtime operator: it copies a Widget's value to a ConfigMap and to its status.
func mirror(mgr ctrl.Manager) reconcile.Reconciler {
	const finalizer = "test.ctrlkit.dev/mirror"
	c, recorder := mgr.GetClient(), mgr.GetEventRecorder("mirror")
	return reconcile.AsReconciler(c, reconcilerFunc(func(ctx context.Context, w *testapi.Widget) error {
		if !w.DeletionTimestamp.IsZero() {
			controllerutil.RemoveFinalizer(w, finalizer)
			return client.IgnoreNotFound(c.Update(ctx, w))
		}
		if controllerutil.AddFinalizer(w, finalizer) {
			return c.Update(ctx, w)
		}
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}}
		_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error {
			child.Data = map[string]string{"value": w.Spec.Value}
			return ctrl.SetControllerReference(w, child, c.Scheme())
		})
		if err != nil || w.Status.Value == w.Spec.Value {
			return err
		}
		recorder.Eventf(w, nil, corev1.EventTypeNormal, "Mirrored", "Mirror", "copied the value")
		w.Status.Value = w.Spec.Value
		return c.Status().Update(ctx, w)
	}))
}

type reconcilerFunc func(context.Context, *testapi.Widget) error

func (f reconcilerFunc) Reconcile(ctx context.Context, w *testapi.Widget) (reconcile.Result, error) {
	return reconcile.Result{}, f(ctx, w)
}

// runMirror starts the operator and returns what stops it.
func runMirror(t testing.TB, cluster *rest.Config, scheme *runtime.Scheme, elect bool) (stop func()) {
	mgr, err := ctrl.NewManager(cluster, ctrl.Options{
		Scheme: scheme, Metrics: metrics.Options{BindAddress: "0"},
		// The priority queue of controller-runtime v0.24 can deadlock as it stops.
		Controller:     config.Controller{SkipNameValidation: new(true), UsePriorityQueue: new(false)},
		LeaderElection: elect, LeaderElectionID: "mirror", LeaderElectionNamespace: "default",
	})
	expect.NoError(t, err)
	expect.NoError(t, ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{}).Owns(&corev1.ConfigMap{}).Complete(mirror(mgr)))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- mgr.Start(ctx) }()
	return func() {
		cancel()
		expect.NoError(t, <-ended)
	}
}

// lifecycle creates, updates and deletes a Widget, and checks after each step that the operator followed.
func lifecycle(t testing.TB, c client.Client, await func(done func() bool)) {
	ctx, key := context.Background(), client.ObjectKey{Namespace: "default", Name: "w"}
	w, child := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}, &corev1.ConfigMap{}
	mirrored := func() bool {
		return errors.Join(c.Get(ctx, key, w), c.Get(ctx, key, child)) == nil && w.Status.Value == w.Spec.Value && child.Data["value"] == w.Spec.Value
	}
	w.Spec.Value = "first"
	expect.NoError(t, c.Create(ctx, w))
	await(mirrored)
	expect.NoError(t, c.Patch(ctx, w, client.RawPatch(mergePatch, []byte(`{"spec":{"value":"second"}}`))))
	await(mirrored)
	expect.NoError(t, c.Delete(ctx, w))
	await(func() bool {
		return apierrors.IsNotFound(c.Get(ctx, key, w)) && apierrors.IsNotFound(c.Get(ctx, key, child))
	})
}

func TestAnUnmodifiedManagerRunsInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, scheme := memoryCluster(t), testapi.Scheme()
		c, err := client.New(cluster, client.Options{Scheme: scheme})
		expect.NoError(t, err)
		defer synctest.Wait() // for the last event, which is sent after the manager has stopped
		defer runMirror(t, cluster, scheme, true)()

		lifecycle(t, c, func(done func() bool) {
			time.Sleep(11 * time.Minute) // longer than any watch lasts
			synctest.Wait()
			if !done() {
				t.Fatal("the operator did not follow")
			}
		})

		var lease coordinationv1.Lease
		expect.NoError(t, c.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "mirror"}, &lease))
		if age := time.Since(lease.Spec.RenewTime.Time); age > 10*time.Second {
			t.Errorf("the lease was last renewed %v ago", age)
		}
		for _, reason := range []string{"Mirrored", "LeaderElection"} {
			var events corev1.EventList
			expect.NoError(t, c.List(t.Context(), &events, client.MatchingFields{"reason": reason}))
			if len(events.Items) == 0 {
				t.Errorf("no event with reason %s", reason)
			}
		}
	})
}

// BenchmarkLifecycle is create, update and delete under a running manager, on the real clock.
func BenchmarkLifecycle(b *testing.B) {
	cluster, scheme := memoryCluster(b), testapi.Scheme()
	c, err := client.New(cluster, client.Options{Scheme: scheme})
	expect.NoError(b, err)
	defer runMirror(b, cluster, scheme, false)()
	await := func(done func() bool) {
		expect.NoError(b, wait.PollUntilContextTimeout(b.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }))
	}
	lifecycle(b, c, await) // waits for the manager to start
	for b.Loop() {
		lifecycle(b, c, await)
	}
}

func BenchmarkNew(b *testing.B) {
	opts := memcluster.Options{CRDs: testapi.CRDs()[:1]}
	for b.Loop() {
		cluster, err := memcluster.New(opts)
		expect.NoError(b, err)
		cluster.Close()
	}
}
