package children_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about what a set must not remove, although that would let it go on.

func TestOthersDataIsNotRemovedToMakeRoom(t *testing.T) {
	r, half := newRig(t), strings.Repeat("x", 600_000)
	r.start(single(children.Kind{}, func(value string) *corev1.ConfigMap { return configMap("a", "ours", strings.Repeat(half, len(value))) }))
	p := r.ready(r.parent("p", ""))
	r.patch(r.configMap("a"), `{"data":{"theirs":%q}}`, half)
	r.setValue(p, "1")
	r.blocked(p, "Too long")
	if r.configMap("a").Data["theirs"] != half {
		t.Error("their key has gone")
	}
}

func TestALabelThatLocksAChildStays(t *testing.T) {
	r := newRig(t)
	testenv.Webhook(t, r.Cluster, r.Namespace, "configmaps", func(_ admission.Request, obj *unstructured.Unstructured) error {
		if value, _, _ := unstructured.NestedString(obj.Object, "data", "key"); value != "1" && obj.GetLabels()["frozen"] != "" {
			return errors.New("it is frozen")
		}
		return nil
	})
	r.start(listed())
	p := r.ready(r.parent("p", "a=1"))
	r.patch(r.configMap("a"), `{"metadata":{"labels":{"frozen":"true"}}}`)
	r.setValue(p, "a=2")
	r.blocked(p, "it is frozen")
	if r.configMap("a").Labels["frozen"] == "" {
		t.Error("the lock has gone")
	}
}

func immutableMap(value string) *corev1.ConfigMap {
	m := configMap("a", "key", value)
	m.Immutable = new(true)
	return m
}

func TestAChildThatIsInUseIsNotDeletedToBeReplaced(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{Update: children.RecreateIfImmutable}, immutableMap))
	p := r.ready(r.parent("p", "1"))
	child := r.configMap("a")
	r.patch(child, `{"metadata":{"finalizers":["in-use.ctrlkit.dev/gadget-0123456789"]}}`)
	r.setValue(p, "2")
	r.blocked(p, "in-use.ctrlkit.dev/gadget", "another name")
	r.survives(child)
}

func TestARefusalDoesNotCondemnANamesake(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.start(single(children.Kind{Update: children.RecreateIfImmutable}, func(value string) *corev1.ConfigMap { return configMap("a", "key", value) }))
		p := r.ready(r.parent("p", "1"))
		namesake := r.configMap("a")
		r.patch(namesake, `{"immutable":true}`)
		time.Sleep(time.Second)
		r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Verb == "delete" }, Before: func() {
			r.delete(namesake)
			namesake.Immutable, namesake.UID, namesake.ResourceVersion = nil, "", ""
			testenv.Create(r, namesake)
		}})
		r.setValue(p, "2")
		r.ready(p)
		r.survives(namesake)
	})
}

func TestAChildWithNoOwnerReferenceDoesNotHoldItsParent(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		type child = *testapi.ClusterWidget
		start(r, ctrlkit.Funcs[child]{}, ctrlkit.Config[child]{Scheme: testapi.Scheme(), Finalizer: finalizer, Condition: "Ready", Uses: []ctrlkit.Use[child]{{
			Kind: &widget{}, Keys: func(child) []client.ObjectKey { return []client.ObjectKey{{Namespace: r.Namespace, Name: "p"}} },
		}}})
		r.start(single(children.Kind{}, func(string) child {
			c := &testapi.ClusterWidget{}
			c.Name = "a"
			return c
		}))
		p := r.ready(r.parent("p", ""))
		time.Sleep(time.Minute)
		r.delete(p)
		r.Gone(p)
	})
}
