package migration

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	testenv.Main(m)
}

type ledger struct {
	mu      sync.Mutex
	buckets sets.Set[types.UID]
	removed []types.UID
}

func (l *ledger) Ensure(_ context.Context, owner types.UID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buckets.Insert(owner)
	return nil
}

func (l *ledger) Remove(_ context.Context, owner types.UID) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buckets.Delete(owner)
	l.removed = append(l.removed, owner)
	return nil
}

func TestTheNewOperatorTakesOverWithNothingRecreatedLeakedOrStuck(t *testing.T) {
	c, namespace := testenv.New(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	run := func(setup func(ctrl.Manager) error) (stop func()) {
		return c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
			mgr, err := ctrl.NewManager(cluster, ctrl.Options{
				Scheme: testapi.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"},
				Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
				// The priority queue of controller-runtime v0.24 can deadlock as it stops.
				Controller: config.Controller{SkipNameValidation: new(true), UsePriorityQueue: new(false)},
			})
			if err == nil {
				err = setup(mgr)
			}
			if err != nil {
				return err
			}
			return mgr.Start(ctx)
		})
	}
	readyBy := func(reason string) func(*testapi.Widget) bool {
		return func(w *testapi.Widget) bool {
			ready := meta.FindStatusCondition(w.Status.Conditions, "Ready")
			return ready != nil && ready.Reason == reason
		}
	}
	childOf := func(w *testapi.Widget) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: w.Name}}
	}

	outside := &ledger{buckets: sets.New[types.UID]()}
	stopOld := run(func(mgr ctrl.Manager) error {
		return (&WidgetReconciler{Client: mgr.GetClient(), Buckets: outside}).SetupWithManager(mgr)
	})
	var widgets []*testapi.Widget
	for _, name := range []string{"live", "terminating"} {
		w := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: testapi.WidgetSpec{Value: "old"}}
		must(c.Client().Create(t.Context(), w))
		widgets = append(widgets, kittest.WaitFor(t, c, w, readyBy("Done")))
	}
	live, terminating := widgets[0], widgets[1]
	child := kittest.WaitFor(t, c, childOf(live), nil)
	stopOld()
	must(c.Client().Delete(t.Context(), terminating))

	stopNew := run(func(mgr ctrl.Manager) error { return SetupWithManager(mgr, outside) })
	kittest.WaitGone(t, c, terminating)
	kittest.WaitGone(t, c, childOf(terminating))
	live = kittest.WaitFor(t, c, live, readyBy("Reconciled"))
	if !slices.Equal(live.Finalizers, []string{"example.com/widget"}) {
		t.Errorf("finalizers: %v", live.Finalizers)
	}
	live.Spec.Value = "new"
	must(c.Client().Update(t.Context(), live))
	if now := kittest.WaitFor(t, c, child, func(m *corev1.ConfigMap) bool { return m.Data["value"] == "new" }); now.UID != child.UID || len(now.OwnerReferences) != 1 {
		t.Errorf("the child was re-created or has a second owner: %+v", now.ObjectMeta)
	}

	must(c.Client().Delete(t.Context(), live))
	kittest.WaitGone(t, c, live)
	kittest.WaitGone(t, c, child)
	stopNew()
	if outside.buckets.Len() > 0 || !slices.Equal(outside.removed, []types.UID{terminating.UID, live.UID}) {
		t.Errorf("buckets left: %v; removed: %v", outside.buckets, outside.removed)
	}
}
