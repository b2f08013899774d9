package children_test

import (
	"context"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func labelledKeep(_ *widget, child client.Object) bool { return child.GetLabels()["keep"] == "true" }

func TestAChildRetainedByHandIsNeitherRecreatedNorLeftToTheCollector(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Kinds[0].Update, s.Retain = children.Recreate, labelledKeep
	p := r.parent("p", "a=1")
	r.literal(s.CreateOrUpdate, p)
	a := r.configMap("a")

	r.patch(a, `{"metadata":{"labels":{"keep":"true"}}}`)
	r.literal(s.CreateOrUpdate, p)
	if owners := r.configMap("a").OwnerReferences; len(owners) > 0 {
		t.Errorf("the garbage collector would delete it with %v", owners)
	}
	p.Spec.Value = "a=2"
	r.literal(s.CreateOrUpdate, p)
	r.survives(a)
	a = testenv.Await(r, a, func(cm *corev1.ConfigMap) bool { return cm.Data["key"] == "2" })
	r.literal(s.CreateOrUpdate, p)
	r.untouched(a)
}

func TestAChildThatAnApplyStopsRetainingGetsItsOwnerInThatPass(t *testing.T) {
	r := newRig(t)
	s := setOf(kinds(&corev1.ConfigMap{}), func(w *widget) objects {
		child := configMap("a")
		child.Labels = map[string]string{"keep": w.Spec.Value}
		return objects{child}
	})
	s.Retain = labelledKeep
	p := r.parent("p", "true")
	r.literal(s.CreateOrUpdate, p)
	p.Spec.Value = "false"
	r.literal(s.CreateOrUpdate, p)
	if owners := r.configMap("a").OwnerReferences; len(owners) != 1 {
		t.Errorf("it has the owners %v, want the parent", owners)
	}
}

func TestAKindThatHoldsDataNeedsARetain(t *testing.T) {
	r := newRig(t)
	for _, example := range (objects{testapi.Claim("", "a"), &corev1.PersistentVolume{}, namespace("a"), plainCRD("example.com")}) {
		_, err := ctrlkit.Start(t.Context(), r.Server, setOf(kinds(example), func(*widget) objects { return nil }), config{Scheme: testapi.Scheme()})
		expect.Error(t, err, "holds data", "no Retain")
	}
	r.run(setOf(nil, func(*widget) objects { return objects{configMap("a"), testapi.Claim("", "a")} }))
	if r.blocked(r.selected("p", ""), "PersistentVolumeClaim", "no Retain"); r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("a")}) {
		t.Error("something was applied")
	}
}

func TestWithNoRetainToAskDataAndWhatWasRetainedStay(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	first := named("main", claim, configMap("kept"))
	first.Retain = func(_ *widget, obj client.Object) bool { return obj.GetName() == "kept" }
	stop := r.run(first)
	p := r.ready(r.selected("p", ""))
	stop()
	r.run(setOf(nil, func(*widget) objects { return nil }))
	expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenKept").Note, "/kept", "/data", "no Retain")
	r.touch(p)
	r.delete(p)
	r.Gone(p)
	if claim = testenv.Get(r, claim); claim.DeletionTimestamp != nil || len(claim.OwnerReferences) > 0 || r.isDoomed(r.configMap("kept")) {
		t.Errorf("the claim is %+v", claim.ObjectMeta)
	}
}

func TestARetainThatGoesByTypeKeepsAClaimWhoseKindHasLeftKinds(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	s := named("main", claim)
	s.Retain = func(_ *widget, obj client.Object) bool {
		_, isClaim := obj.(*corev1.PersistentVolumeClaim)
		return isClaim
	}
	stop := r.run(s)
	p := r.ready(r.selected("p", ""))
	stop()
	s.Kinds, s.Desired = nil, named("main").Desired
	r.run(s)
	if r.touch(p); r.isDoomed(claim) {
		t.Error("it was pruned")
	}
}

func TestDataIsPrunedOnlyByAPassThatIsOtherwiseDone(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	stop := r.run(named("main", claim, configMap("a")))
	p := r.ready(r.selected("p", ""))
	stop()
	r.run(r.graph(step{Name: "main", Run: named("main", service("a"))}, step{Name: "other", Run: ctrlkit.Funcs[*widget]{
		OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			if req.Object.Spec.Value == "" {
				return ctrlkit.Pending("not yet", 0), nil
			}
			return ctrlkit.Done(), nil
		},
	}}))
	if r.blocked(p, "not yet"); r.isDoomed(claim) || r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("a")}) {
		t.Error("the claim has gone, or the ConfigMap has not")
	}
	if r.roll(p, "go"); !r.isDoomed(claim) {
		t.Error("the claim is still there")
	}
}

func TestANamespaceOrACRDStaysForARetainedChildInIt(t *testing.T) {
	for _, arrangement := range []string{"one set", "two sets", "pruned"} {
		t.Run(arrangement, func(t *testing.T) {
			r := newRig(t)
			home, crd := namespace(r.Namespace+"-data"), plainCRD(r.Namespace+".example.com")
			claim, gadget := testapi.Claim(home.Name, "data"), custom(crd, "v1", "data", nil)
			sets := []set{named("all", home, crd, claim, gadget)}
			if arrangement == "two sets" {
				sets = []set{named("outer", home, crd), named("inner", claim, gadget)}
			}
			for i := range sets {
				sets[i].Retain = func(_ *widget, obj client.Object) bool { return obj.GetName() == "data" }
			}
			stop := r.run(r.inOrder(sets...))
			p := r.ready(r.selected("p", ""))
			if arrangement == "pruned" {
				stop()
				sets[0].Desired = named("").Desired
				r.run(r.inOrder(sets...))
				r.touch(p)
			}
			r.delete(p)
			r.Gone(p)
			if r.isDoomed(home) || r.isDoomed(crd) || r.isDoomed(claim) {
				t.Error("something has gone")
			}
		})
	}
}

func TestParentsThatRetainACRDShareItAndTheFirstKeepsItUpToDate(t *testing.T) {
	r := newRig(t)
	crd := plainCRD(r.Namespace + ".example.com")
	s := named("main", crd, custom(crd, "v1", "", nil))
	s.Retain = func(w *widget, obj client.Object) bool { return obj.GetName() == crd.Name && w.Spec.Size == 0 }
	s.Desired = setOf(nil, func(w *widget) objects {
		labelled := crd.DeepCopy()
		labelled.Labels = map[string]string{"by": w.Spec.Value}
		return objects{labelled, custom(crd, "v1", w.Name, nil)}
	}).Desired
	// Each write to the CRD wakes the second parent, which takes it over as soon as the first has gone.
	var secondWaits atomic.Bool
	desired := s.Desired
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		if req.Object.Name == "second" && secondWaits.Load() {
			return nil, ctrlkit.Pending("held back", 0), nil
		}
		return desired(ctx, req, have)
	}
	keptBy := func(want string) {
		t.Helper()
		if got := testenv.Get(r, crd); got.Labels["by"] != want || got.DeletionTimestamp != nil {
			t.Fatalf("the CRD is %+v, want that of %s", got.ObjectMeta, want)
		}
	}
	stop := r.run(s)
	first := r.ready(r.selected("first", "1"))
	requests := r.since(false)
	second := r.ready(r.selected("second", "2"))
	stop()
	r.run(s)
	r.touch(second)
	r.expect(requests(), "apply gadgets second")
	r.roll(first, "3")
	keptBy("3")

	// It would take the second's resource along.
	secondWaits.Store(true)
	r.patch(first, `{"spec":{"size":1}}`)
	r.delete(r.ready(first))
	r.Gone(first)
	keptBy("3")
	secondWaits.Store(false)
	r.touch(second)
	keptBy("2")
}
