package children_test

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// The fixture is what released versions have stored. If this test fails, the
// change would rewrite, abandon or leak children in existing clusters.
func TestChildrenOfFormat1AreTakenUpWithNoWrite(t *testing.T) {
	r := newRig(t)
	p := r.parent("p", "")
	fixture, err := os.ReadFile("testdata/format1.yaml")
	r.Must(err)
	for document := range strings.SplitSeq(strings.NewReplacer("$UID", string(p.UID), "$NAMESPACE", r.Namespace).Replace(string(fixture)), "\n---\n") {
		child := &unstructured.Unstructured{}
		r.Must(yaml.Unmarshal([]byte(document), child))
		apply.Seal(child) // it covers the UID; internal/apply pins how it is computed
		r.Must(r.Client().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(child), client.FieldOwner("ctrlkit.dev/children/"+string(p.UID)+"/main")))
	}
	s := setOf(kinds(&corev1.Service{}, &corev1.Secret{}), func(*widget) objects {
		return objects{service("owned"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "retained"}, StringData: map[string]string{"key": "value"}}}
	})
	s.Retain = func(_ *widget, child client.Object) bool { return child.GetName() == "retained" }

	requests := r.since(false)
	r.start(s)
	r.ready(p)
	r.expect(requests())
	r.delete(p)
	r.Gone(p)
	r.expect(requests(), "delete services owned")
}
