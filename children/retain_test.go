package children_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/children"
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
