package migration

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	examplev1 "github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

type request = ctrlkit.Request[*examplev1.Widget]

// SetupWithManager adds the controller to mgr.
func SetupWithManager(mgr ctrl.Manager, buckets Buckets) error {
	bucket := ctrlkit.Funcs[*examplev1.Widget]{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), buckets.Ensure(ctx, req.Object.UID)
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), buckets.Remove(ctx, req.Object.UID)
		},
	}
	settings := children.Set[*examplev1.Widget]{
		Name:  "settings",
		Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: req.Object.Name},
				Data:       map[string]string{"value": req.Object.Spec.Value},
			}}, ctrlkit.Done(), nil
		},
	}
	graph, err := dag.New([]dag.Step[*examplev1.Widget]{
		{Name: "bucket", Run: bucket},
		{Name: "settings", Run: settings, After: []string{"bucket"}},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Register(mgr, graph, ctrlkit.Config[*examplev1.Widget]{
		Finalizer:        "example.com/widget",
		FormerFinalizers: []string{"widget-finalizer"},
		Condition:        "Ready",
	})
}
