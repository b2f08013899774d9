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

// rig is one test's view of the server. Its namespace also names its set.
type rig struct {
	*testenv.Rig
	operator client.Client
}

func newRig(t *testing.T) *rig {
	r := &rig{Rig: testenv.OnServer(t)}
	r.operator = r.clientFor(r.Server)
	return r
}

func (r *rig) clientFor(config *rest.Config) client.Client {
	c, err := client.New(config, client.Options{Scheme: testapi.Scheme()})
	r.Must(err)
	return c
}

func objects(list ...client.Object) []client.Object { return list }

func (r *rig) configMap(name, value string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: r.Meta(name), Data: map[string]string{"value": value}}
}

func (r *rig) widget(name, value string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: value}}
}

func (r *rig) service() *corev1.Service {
	return &corev1.Service{ObjectMeta: r.Meta("web"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
}

func (r *rig) deployment() *appsv1.Deployment {
	labels := map[string]string{"app": "web"}
	return &appsv1.Deployment{ObjectMeta: r.Meta("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}},
		},
	}}
}

// ensure wants exactly these changes, in which the namespace is left out.
func (r *rig) ensure(set ensure.Set, want ...string) {
	r.T.Helper()
	r.Must(r.tryEnsure(set, want...))
}

func (r *rig) tryEnsure(set ensure.Set, want ...string) error {
	r.T.Helper()
	if set.Name == "" {
		set.Name = r.Namespace
	}
	changes, err := set.Ensure(r.T.Context(), r.operator)
	var got []string
	for _, change := range changes {
		got = append(got, strings.ReplaceAll(fmt.Sprint(change), r.Namespace+"/", ""))
	}
	if !slices.Equal(got, want) {
		r.T.Errorf("changes are %q, want %q (error: %v)", got, want, err)
	}
	return err
}

// ensureQuietly wants no write at all.
func (r *rig) ensureQuietly(set ensure.Set) {
	r.T.Helper()
	before := len(r.Writes())
	r.ensure(set)
	if writes := r.Writes()[before:]; len(writes) > 0 {
		r.T.Errorf("wrote %v", writes)
	}
}

func get[T client.Object](r *rig, like T) T {
	r.T.Helper()
	obj := like.DeepCopyObject().(T)
	r.Must(r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(like), obj))
	return obj
}

func (r *rig) exists(like client.Object) bool {
	obj := like.DeepCopyObject().(client.Object)
	err := r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(like), obj)
	r.Must(client.IgnoreNotFound(err))
	return err == nil && obj.GetDeletionTimestamp() == nil
}

// edit is an administrator's merge patch. It may be called from a fault.
func (r *rig) edit(like client.Object, patch string) {
	r.T.Helper()
	if err := r.Client().Patch(r.T.Context(), like.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, []byte(patch))); err != nil {
		r.T.Error(err)
	}
}

const takeOver = `{"metadata":{"annotations":{"ctrlkit.dev/auto-update":"false"}},"data":{"value":"edited"}}`
