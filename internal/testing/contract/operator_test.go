package contract

import (
	"context"
	"errors"
	"testing"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/observe"
)

// This operator stores every mark that the kit has. It made the fixtures, so it
// must stay as it is.

type (
	widget  = testapi.Widget
	request = ctrlkit.Request[*widget]
)

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func defaults(namespace string) ensure.Set {
	return ensure.Set{
		Name:      namespace,
		Mandatory: []client.Object{&corev1.ConfigMap{ObjectMeta: named(namespace, "mandatory"), Data: map[string]string{"level": "1"}}},
		Suggested: []client.Object{&corev1.ConfigMap{ObjectMeta: named(namespace, "suggested"), Data: map[string]string{"level": "2"}}},
	}
}

func desiredChildren(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
	name, labels := req.Object.Name, map[string]string{"app": req.Object.Name}
	return []client.Object{
		&corev1.ConfigMap{ObjectMeta: named("", name+"-retained"), Data: map[string]string{"kept": "yes"}},
		&corev1.Secret{ObjectMeta: named("", name), StringData: map[string]string{"key": "example"}},
		&rbacv1.ClusterRole{ObjectMeta: named("", req.Object.Namespace+"-"+name)},
		&appsv1.Deployment{ObjectMeta: named("", name), Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app:1"}}},
			},
		}},
	}, ctrlkit.Done(), nil
}

func startOperator(t *testing.T, c *kittest.Cluster, namespace string, traces trace.TracerProvider) (stop func()) {
	graph, err := dag.New([]dag.Step[*widget]{
		{Name: "check", Condition: "Checked", Run: ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			switch req.Object.Name {
			case "pending":
				return ctrlkit.Pending("not yet", 0), nil
			case "stalled":
				return ctrlkit.Done(), reconcile.TerminalError(errors.New("never"))
			}
			return ctrlkit.Done(), client.IgnoreNotFound(req.Reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "absent"}, &corev1.Secret{}))
		}}},
		{Name: "observe", After: []string{"check"}, Run: observe.Set[*widget]{Field: "status.observedConfig", Observers: map[string]observe.Func[*widget]{
			"level": func(ctx context.Context, req *request, _ map[string]any) (map[string]any, error) {
				var source corev1.ConfigMap
				err := req.Track(ctx, client.ObjectKey{Namespace: namespace, Name: "mandatory"}, &source)
				return map[string]any{"level": source.Data["level"]}, err
			},
		}}},
		{Name: "observe-spec", After: []string{"observe"}, Run: observe.Set[*widget]{Field: "spec.observedConfig", Observers: map[string]observe.Func[*widget]{
			"fixed": func(context.Context, *request, map[string]any) (map[string]any, error) {
				return map[string]any{"fixed": true}, nil
			},
		}}},
		{Name: "children", After: []string{"observe-spec"}, Condition: "ChildrenReady", Run: children.Set[*widget]{
			Name: "parts",
			Kinds: []children.Kind{
				{Object: &corev1.ConfigMap{}}, {Object: &corev1.Secret{}}, {Object: &rbacv1.ClusterRole{}},
				{Object: &appsv1.Deployment{}, Ready: func(client.Object) (bool, error) { return true, nil }},
			},
			Desired: desiredChildren,
			Retain:  func(parent *widget, child client.Object) bool { return child.GetName() == parent.Name+"-retained" },
		}},
	})
	expect.NoError(t, err)
	controller, err := ctrlkit.Start(logr.NewContext(t.Context(), logr.Discard()), c.Config(), graph, ctrlkit.Config[*widget]{
		Finalizer: "test.ctrlkit.dev/cleanup", Condition: "Ready",
		Scheme: testapi.Scheme(), Namespaces: []string{namespace}, TracerProvider: traces,
	})
	expect.NoError(t, err)
	stop = func() { expect.NoError(t, controller.Stop(context.Background())) }
	t.Cleanup(stop)
	return stop
}

// populate has the operator make one of everything.
func populate(t *testing.T, c *kittest.Cluster, namespace string, traces trace.TracerProvider) (stop func()) {
	_, err := defaults(namespace).Ensure(t.Context(), c.Client())
	expect.NoError(t, err)
	stop = startOperator(t, c, namespace, traces)
	for _, name := range widgetNames {
		w := &widget{ObjectMeta: named(namespace, name)}
		expect.NoError(t, c.Client().Create(t.Context(), w))
		kittest.WaitFor(t, c, w, func(w *widget) bool {
			return w.Status.ObservedGeneration == w.Generation && (name != "ready" || meta.IsStatusConditionTrue(w.Status.Conditions, "Ready"))
		})
	}
	return stop
}

var widgetNames = []string{"ready", "pending", "stalled"}
