package ensure_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const autoUpdate = "ctrlkit.dev/auto-update"

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// rig is one test's view of the server. Its namespace also names its set.
type rig struct {
	*testenv.Rig
	t        *testing.T
	ns       string
	operator client.Client
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	c, namespace := testenv.New(t)
	r := &rig{Rig: testenv.NewRig(t, c), t: t, ns: namespace}
	r.operator = r.clientFor(c.Config())
	return r
}

func (r *rig) clientFor(config *rest.Config) client.Client {
	c, err := client.New(config, client.Options{Scheme: testapi.Scheme()})
	r.must(err)
	return c
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func objects(list ...client.Object) []client.Object { return list }

func (r *rig) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.ns, Name: name}
}

func (r *rig) configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: r.meta(name), Data: map[string]string{"value": value}}
}

func (r *rig) widget(name, value string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: r.meta(name), Spec: testapi.WidgetSpec{Value: value}}
}

func (r *rig) service() *corev1.Service {
	return &corev1.Service{ObjectMeta: r.meta("web"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
}

func (r *rig) deployment() *appsv1.Deployment {
	labels := map[string]string{"app": "web"}
	return &appsv1.Deployment{ObjectMeta: r.meta("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}},
		},
	}}
}

// ensure wants exactly these changes, in which the namespace is left out.
func (r *rig) ensure(set ensure.Set, want ...string) {
	r.t.Helper()
	r.must(r.tryEnsure(set, want...))
}

func (r *rig) tryEnsure(set ensure.Set, want ...string) error {
	r.t.Helper()
	if set.Name == "" {
		set.Name = r.ns
	}
	changes, err := set.Ensure(r.t.Context(), r.operator)
	var got []string
	for _, change := range changes {
		got = append(got, strings.ReplaceAll(fmt.Sprint(change), r.ns+"/", ""))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("changes are %q, want %q (error: %v)", got, want, err)
	}
	return err
}

// ensureQuietly wants no write at all.
func (r *rig) ensureQuietly(set ensure.Set) {
	r.t.Helper()
	before := len(r.Writes())
	r.ensure(set)
	if writes := r.Writes()[before:]; len(writes) > 0 {
		r.t.Errorf("wrote %v", writes)
	}
}

func get[T client.Object](r *rig, like T) T {
	r.t.Helper()
	obj := like.DeepCopyObject().(T)
	r.must(r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(like), obj))
	return obj
}

func (r *rig) exists(like client.Object) bool {
	obj := like.DeepCopyObject().(client.Object)
	err := r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(like), obj)
	r.must(client.IgnoreNotFound(err))
	return err == nil && obj.GetDeletionTimestamp() == nil
}

// edit is an administrator's merge patch. It may be called from a fault.
func (r *rig) edit(like client.Object, patch string) {
	r.t.Helper()
	if err := r.Client().Patch(r.t.Context(), like.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, []byte(patch))); err != nil {
		r.t.Error(err)
	}
}

const takeOver = `{"metadata":{"annotations":{"ctrlkit.dev/auto-update":"false"}},"data":{"value":"edited"}}`
