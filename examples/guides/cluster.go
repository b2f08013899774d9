package guides

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
)

// SetUpSpokes places each App's settings in the cluster whose kubeconfig is in the Secret
// that it names. Outside tests, connect is children.Kubeconfig.
func SetUpSpokes(mgr manager.Manager, connect func([]byte) (*rest.Config, error)) error {
	settings := children.Set[*App]{
		Name: "settings",
		Cluster: func(ctx context.Context, req *request) (*rest.Config, error) {
			secret := &corev1.Secret{}
			if err := req.Track(ctx, secretOf(req.Object)[0], secret); err != nil {
				return nil, err
			}
			return connect(secret.Data["kubeconfig"])
		},
		Desired: func(_ context.Context, req *request, _ observed) (objects, ctrlkit.Action, error) {
			return objects{&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: req.Object.Name},
				Data:       map[string]string{"version": req.Object.Spec.Version},
			}}, ctrlkit.Done(), nil
		},
	}
	return ctrlkit.Register(mgr, settings, ctrlkit.Config[*App]{
		Finalizer: "example.com/app", Condition: "Ready",
		Uses: []ctrlkit.Use[*App]{{Kind: &corev1.Secret{}, Keys: secretOf}},
	})
}
