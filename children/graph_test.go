package children_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

type step = dag.Step[*widget]

func (r *rig) graph(steps ...step) reconciler {
	r.T.Helper()
	g, err := dag.New(steps)
	r.Must(err)
	return g
}

// one returns a step whose set has that one child.
func one(name string, child client.Object, after ...string) step {
	child = child.DeepCopyObject().(client.Object) // the test may decode replies into its own
	s := setOf(kinds(child), func(*widget) objects { return objects{child} })
	if s.Name = name; child.GetObjectKind().GroupVersionKind().Kind == "Gadget" {
		s.Kinds[0].Ready = alwaysReady // nothing gives it a status
	}
	return step{Name: name, After: after, Run: s}
}

func gadgetOf(group string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": group + "/v1", "kind": "Gadget", "metadata": map[string]any{"name": "g"}}}
}

func TestAParentGoesThoughItsFirstStepAlwaysFails(t *testing.T) {
	for says, child := range map[string]client.Object{"metadata.name": configMap("Refused"), "CustomResourceDefinition": gadgetOf("absent.example.com")} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t)
			r.start(r.graph(one("first", child), one("second", configMap("b"), "first"), one("third", service("c"), "second")))
			p := r.blocked(r.parent("p", ""), "first", says)
			r.delete(p)
			r.Gone(p)
			if writes := r.Writes(); slices.ContainsFunc(writes, writeTo("configmaps", "b")) || slices.ContainsFunc(writes, writeTo("services", "c")) {
				t.Errorf("later steps wrote: %v", writes)
			}
		})
	}
}

func TestDependentsWaitWhileAChangedChildsStatusLags(t *testing.T) {
	r := newRig(t)
	workload := setOf(kinds(&appsv1.Deployment{}), func(w *widget) objects { return objects{deployment("app", w.Spec.Value)} })
	workload.Name = "workload"
	r.start(r.graph(step{Name: "workload", Run: workload}, step{Name: "after", After: []string{"workload"}, Run: listed()}))
	rollOut := func(generation int64) {
		app := testenv.Await(r, &appsv1.Deployment{ObjectMeta: r.Meta("app")}, func(d *appsv1.Deployment) bool { return d.Generation == generation })
		r.setStatus(app, `{"observedGeneration":%d,"replicas":1,"updatedReplicas":1,"readyReplicas":1,"availableReplicas":1,"conditions":[`+
			`{"type":"Available","status":"True"},{"type":"Progressing","status":"True","reason":"NewReplicaSetAvailable"}]}`, generation)
	}
	p := r.blocked(r.parent("p", "one"), "Deployment "+r.Namespace+"/app is not ready")
	rollOut(1)
	r.ready(p)
	old := r.configMap("one")

	release := r.HoldWatches("deployments") // the cache still shows the ready one
	r.setValue(p, "two")
	r.blocked(p, "earlier generation")
	r.nudge(p)
	r.untouched(old)
	if r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("two")}) {
		t.Error("the dependent step ran")
	}
	release()
	rollOut(2)
	r.ready(p)
	r.Gone(old)
}

func TestConcurrentSetsOfOneKindKeepToTheirOwnAndGoInReverse(t *testing.T) {
	r := newRig(t)
	optional := one("right", configMap("right"), "base")
	optional.TearDownIf = func(w *widget) bool { return w.Spec.Value == "left only" }
	r.start(r.graph(one("base", configMap("base")), one("left", configMap("left"), "base"), optional))
	requests := r.since(false)
	p := r.ready(r.parent("p", ""))
	r.nudge(p)
	r.expect(only("apply", requests()), "apply configmaps base", "apply configmaps left", "apply configmaps right")
	base, left, right := r.configMap("base"), r.configMap("left"), r.configMap("right")

	r.setValue(p, "left only")
	r.Gone(right)
	r.untouched(left)

	r.touch(p)
	passes := len(r.history())
	r.patch(left, `{"metadata":{"finalizers":[%q]}}`, hold)
	r.Eventually("a pass has seen the finalizer", func() bool { return len(r.history()) > passes })
	r.delete(p)
	r.blocked(p, hold)
	r.untouched(base)
	r.patch(left, `{"metadata":{"finalizers":null}}`)
	r.Gone(p)
	r.expect(only("delete", requests()), "delete configmaps base", "delete configmaps left", "delete configmaps right")
}

func TestTwoSetsThatWantOneNameDoNotFight(t *testing.T) {
	r := newRig(t)
	second := one("second", configMap("shared", "by", "second"), "first")
	second.Run = adopting(second.Run.(set))
	r.start(r.graph(one("first", configMap("shared", "by", "first")), second))
	requests := r.since(false)
	r.nudge(r.blocked(r.parent("p", ""), `belongs to set "first"`))
	if shared := r.configMap("shared"); shared.Data["by"] != "first" {
		t.Errorf("got %v after %v", shared.Data, requests())
	}
}

func TestTwoSetsOfOneNameAreStoppedBeforeTheyPruneEachOther(t *testing.T) {
	r := newRig(t)
	twin := one("main", configMap("b"), "main")
	twin.Name = "twin"
	hidden := twin.Run
	twin.Run = ctrlkit.Funcs[*widget]{OnCreateOrUpdate: hidden.CreateOrUpdate, OnDelete: hidden.Delete}
	r.start(r.graph(one("main", configMap("a")), twin))
	requests := r.since(false)
	p := r.blocked(r.parent("p", ""), `two sets are named "main"`)
	r.nudge(p)
	r.expect(requests(), "apply configmaps a")
	r.delete(p)
	r.Gone(p)
}
