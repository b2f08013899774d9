package children_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAChildIsNotReadyBeforeItServes(t *testing.T) {
	const condition = `{"conditions":[{"type":"Available","status":%q,"reason":"Why","message":"","lastTransitionTime":"2026-01-01T00:00:00Z"}]}`
	balancer, database, typed := service("a"), statefulSet("a", "image"), &testapi.PlainWidget{}
	balancer.Spec.Type, database.Spec.UpdateStrategy.Type, typed.Name = corev1.ServiceTypeLoadBalancer, appsv1.OnDeleteStatefulSetStrategyType, "a"
	untyped := custom(testapi.CRDs()[0], "v1", "a", nil)
	for name, c := range map[string]struct {
		child               client.Object
		early, says, serves string
	}{
		"a Pod that has ended":     {pod("a", "image"), `{"phase":"Succeeded"}`, "meant to keep running", ""},
		"a LoadBalancer":           {balancer, "", "address", `{"loadBalancer":{"ingress":[{"hostname":"a.example.com"}]}}`},
		"an OnDelete StatefulSet":  {database, `{"observedGeneration":1,"replicas":1}`, "Ready: 0/1", `{"readyReplicas":1}`},
		"a typed custom kind":      {typed, "", "give it a status", ""},
		"an untyped custom kind":   {untyped, "", "give it a status", fmt.Sprintf(condition, "True")},
		"one that isn't Available": {untyped, fmt.Sprintf(condition, "False"), "Available is False", fmt.Sprintf(condition, "True")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(setOf(kinds(c.child), func(w *widget) objects {
				if w.Name != "p" {
					return nil
				}
				return objects{c.child}
			}), func(cfg *config) {
				// A child that is a Widget would otherwise get this controller's Ready, which outranks the status under test.
				cfg.TearDownIf = func(w *widget) bool { return w.Name != "p" }
			})
			p := r.parent("p", "")
			child := live(r, c.child.DeepCopyObject().(client.Object))
			if c.early != "" {
				r.setStatus(child, "%s", c.early)
			}
			if r.blocked(p, c.says, "Kind.Ready overrides"); c.serves != "" {
				r.setStatus(child, "%s", c.serves)
				r.ready(p)
			}
		})
	}
}

func TestAKindWithoutConditionsIsReadyWithoutAStatus(t *testing.T) {
	r := newRig(t)
	crd := plainCRD(r.Namespace + ".example.com")
	testenv.InstallCRD(t, crd)
	s := setOf(kinds(custom(crd, "v1", "", nil)), func(*widget) objects { return objects{custom(crd, "v1", "a", nil)} })
	stop := r.start(s)
	p := r.ready(r.parent("p", ""))
	stop()
	if message, pending := r.literal(s.CreateOrUpdate, p).Pending(); pending {
		t.Errorf("on a literal: %s", message)
	}
	typed := custom(testapi.CRDs()[2], "v1", "a", nil)
	if _, pending := r.literal(setOf(kinds(typed), func(*widget) objects { return objects{typed} }).CreateOrUpdate, p).Pending(); !pending {
		t.Error("on a literal, a kind with conditions is ready too")
	}
}
