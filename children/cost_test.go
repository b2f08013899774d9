package children_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// drain returns once the controller, which must have one worker, has dealt with
// every ConfigMap event so far: a watch is ordered, and so is the queue.
func (r *rig) drain(barrier *corev1.ConfigMap) {
	r.T.Helper()
	r.patch(barrier, `{"data":{"key":"drifted"}}`)
	testenv.Await(r, barrier, func(cm *corev1.ConfigMap) bool { return cm.Data["key"] == "" })
}

func TestEachChildCostsOneRequestAndOwnWritesCauseNoPass(t *testing.T) {
	r := newRig(t)
	r.start(listed(), func(cfg *config) { cfg.Workers = 1 })
	r.ready(r.parent("barrier", "barrier"))
	barrier := r.configMap("barrier")
	passes := 0
	costs := func(change func(), want ...string) {
		t.Helper()
		requests := r.since(true)
		change()
		r.drain(barrier)
		r.expectExactly(slices.DeleteFunc(requests(), func(line string) bool { return strings.Contains(line, "barrier") }), want...)
		passes++
		if got := slices.DeleteFunc(r.history(), func(p pass) bool { return p.parent.Name != "p" }); len(got) != passes {
			t.Fatalf("%d passes, want %d", len(got), passes)
		}
	}

	// The rig hides the set in a function, so its entry in the ledger cannot ride on the finalizer's write.
	var p *widget
	costs(func() { p = r.ready(r.parent("p", "a b c")) },
		"apply configmaps a", "apply configmaps b", "apply configmaps c", "apply widgets p", "patch widgets p", "patch widgets p status")
	costs(func() { r.nudge(p) })
	costs(func() { r.setValue(p, "a b=2 c"); r.ready(p) }, "apply configmaps b", "patch widgets p status")
	costs(func() { r.setValue(p, "a b=2"); r.ready(p) }, "delete configmaps c", "patch widgets p status")
	costs(func() { r.delete(p); r.Gone(p) }, "delete configmaps a", "delete configmaps b", "patch widgets p")
}

func TestASetThatIsKnownAtStartIsRecordedForFreeAndItsLedgerReachesNoPod(t *testing.T) {
	r := newRig(t)
	requests := r.since(true)
	start(r, setOf([]children.Kind{{Object: &appsv1.Deployment{}, Ready: alwaysReady}}, func(w *widget) objects {
		app := deployment("app", "app:1")
		app.Spec.Template.Annotations = w.Annotations
		return objects{app}
	}), config{Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Finalizer: finalizer, Condition: "Ready"})
	p := r.ready(r.parent("p", ""))
	r.expectExactly(slices.DeleteFunc(requests(), func(line string) bool { return !strings.HasPrefix(line, "apply") && !strings.HasPrefix(line, "patch") }),
		"apply deployments app", "patch widgets p", "patch widgets p status")
	if template := testenv.Get(r, &appsv1.Deployment{ObjectMeta: r.Meta("app")}).Spec.Template; len(p.Annotations) != 1 || len(template.Annotations) > 0 {
		t.Errorf("the parent has %v, and its Pods %v", p.Annotations, template.Annotations)
	}
}

func TestARestartCostsNoRequest(t *testing.T) {
	r := newRig(t)
	s := setOf([]children.Kind{
		{Object: &corev1.Service{}}, {Object: &corev1.Secret{}}, {Object: &corev1.ConfigMap{}},
		{Object: &appsv1.Deployment{}, Ready: alwaysReady}, {Object: &appsv1.StatefulSet{}, Ready: alwaysReady},
	}, func(*widget) objects {
		idle := deployment("idle", "app:1")
		idle.Spec.Replicas = new(int32(0))
		configured, err := children.FromApply(corev1ac.ConfigMap("configured", "").WithData(map[string]string{"a": ""}))
		if err != nil {
			panic(err)
		}
		respelled := &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "apps/v1", "kind": "Deployment", "metadata": map[string]any{"name": "respelled"},
			"spec": map[string]any{
				"replicas": 2, "paused": false,
				"selector": map[string]any{"matchLabels": map[string]string{"app": "a"}},
				"template": map[string]any{
					"metadata": map[string]any{"labels": map[string]string{"app": "a"}},
					"spec": map[string]any{"containers": []map[string]any{{
						"name": "main", "image": "app:1", "env": []any{},
						"resources": map[string]any{"limits": map[string]any{"cpu": 0.5, "memory": "1024Mi"}},
					}}},
				},
			},
		}}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "secret"}, StringData: map[string]string{"password": "hunter2", "empty": ""}}
		return objects{service("service"), secret, idle, statefulSet("store", "app:1"), configured, respelled}
	})
	requests := r.since(false)
	stop := r.start(s)
	p := r.ready(r.parent("p", ""))
	r.expect(requests(), "apply configmaps configured", "apply deployments idle", "apply deployments respelled",
		"apply secrets secret", "apply services service", "apply statefulsets store")
	if idle := testenv.Await(r, &appsv1.Deployment{ObjectMeta: r.Meta("idle")}, nil); *idle.Spec.Replicas != 0 {
		t.Errorf("the deliberate zero became %d replicas", *idle.Spec.Replicas)
	}
	if port := testenv.Await(r, &corev1.Service{ObjectMeta: r.Meta("service")}, nil).Spec.Ports[0]; port.TargetPort.IntValue() != 80 {
		t.Errorf("the target port is %v, not the default", port.TargetPort)
	}
	stop()

	requests = r.since(true)
	stop = r.start(s)
	r.nudge(p)
	stop()
	r.expectExactly(requests())
}

func TestClaimTemplatesSettleAndRealDriftIsStillRepaired(t *testing.T) {
	r := newRig(t)
	s := setOf([]children.Kind{{Object: &appsv1.StatefulSet{}, Ready: alwaysReady}}, func(*widget) objects { return objects{statefulSet("store", "app:1")} })
	stop := r.start(s)
	p := r.ready(r.parent("p", ""))
	store := testenv.Await(r, &appsv1.StatefulSet{ObjectMeta: r.Meta("store")}, nil)
	stop()

	// In a later second, a repeated apply would change the time in managedFields.
	applied := time.Now()
	r.Eventually("the clock to move on", func() bool { return time.Since(applied) > 1100*time.Millisecond })
	r.start(s)
	r.nudge(p)
	r.untouched(store)

	requests := r.since(false)
	store.Spec.Template.Spec.Containers[0].Image = "tampered"
	r.Must(r.Client().Update(t.Context(), store))
	testenv.Await(r, store, func(s *appsv1.StatefulSet) bool { return s.Spec.Template.Spec.Containers[0].Image == "app:1" })
	r.nudge(p)
	r.expect(only("apply", requests()), "apply statefulsets store")
}

func TestOnlyMarkedChildrenAreWatchedAndClientSeesTheRest(t *testing.T) {
	r := newRig(t)
	unrelated := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("unrelated")})
	s := listed()
	desired := s.Desired
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		if req.Object.Spec.Size > 0 {
			if err := req.Client.Get(ctx, client.ObjectKeyFromObject(unrelated), &corev1.ConfigMap{}); err != nil {
				return nil, ctrlkit.Done(), err
			}
		}
		return desired(ctx, req, have)
	}
	r.start(s)
	p := r.ready(r.parent("p", "a"))

	var selectors []string
	for _, req := range r.Requests() {
		if selector := wire.Behind(req).Query().Get("labelSelector"); req.Resource == "configmaps" && !req.IsWrite() && !strings.Contains(selector, "probe") {
			selectors = append(selectors, selector)
		}
	}
	r.expect(slices.Compact(selectors), "ctrlkit.dev/parent-kind=widget.test.ctrlkit.dev")
	r.patch(p, `{"spec":{"size":1}}`)
	r.ready(p)
}

func TestChildrenAreAppliedConcurrently(t *testing.T) {
	r := newRig(t)
	for _, pair := range [][2]string{{"a", "b"}, {"b", "a"}} {
		arrived := make(chan struct{})
		r.Inject(kittest.Fault{Match: writeTo("configmaps", pair[0]), Before: func() { close(arrived) }})
		r.Inject(kittest.Fault{Match: writeTo("configmaps", pair[1]), After: func() {
			select {
			case <-arrived:
			case <-t.Context().Done():
			}
		}})
	}
	r.start(listed())
	r.ready(r.parent("p", "a b"))
}

// Allocations stand in for time, which no test measures.
func TestAnIdlePassCostsTheSameHoweverManyNamespacesThereAre(t *testing.T) {
	allocations := func(namespaces int) (count float64) {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{Rig: testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[:1]}))}
			s := listed()
			r.start(ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				action, err := s.CreateOrUpdate(ctx, req)
				synctest.Wait()
				count = testing.AllocsPerRun(20, func() { _, _ = s.CreateOrUpdate(ctx, req) })
				return action, err
			}}, func(cfg *config) {
				for i := range namespaces {
					cfg.Namespaces = append(cfg.Namespaces, fmt.Sprint("tenant-", i))
				}
			})
			r.ready(r.parent("p", "a b c"))
		})
		return count
	}
	if few, many := allocations(5), allocations(50); many > few+5 {
		t.Errorf("%.0f allocations with 5 namespaces, and %.0f with 50", few, many)
	}
}

func TestASetThatIsKnownAtStartIsRecordedInTheWriteThatAddsTheFinalizer(t *testing.T) {
	r := newRig(t)
	r.run(listed())
	requests := r.since(true)
	p := r.ready(r.selected("p", "a"))
	if written := requests(); len(written) != 3 || !strings.Contains(fmt.Sprint(p.Annotations), `"sets":{"main":{"kinds":["v1/ConfigMap"]}}`) {
		t.Errorf("%q have left %v", written, p.Annotations)
	}
}
