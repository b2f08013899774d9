package guides

import (
	"context"
	"crypto/sha256"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
)

func secretOf(app *App) []client.ObjectKey {
	return []client.ObjectKey{{Namespace: app.Namespace, Name: app.Spec.Secret}}
}

// SetUpLogins runs each App with the Secret that it names.
func SetUpLogins(mgr manager.Manager) error {
	serve := children.Set[*App]{
		Name:  "serve",
		Kinds: []children.Kind{{Object: &appsv1.Deployment{}}},
		Desired: func(ctx context.Context, req *request, _ observed) (objects, ctrlkit.Action, error) {
			login := &corev1.Secret{}
			if err := req.Track(ctx, secretOf(req.Object)[0], login); err != nil {
				return nil, ctrlkit.Done(), err
			}
			// The UID salts the hash, against guesses by those who may read the Deployment alone.
			hash := sha256.Sum256(fmt.Append(nil, login.UID, login.Data))
			pods := server(req.Object, secretVolume(login.Name))
			pods.Spec.Template.Annotations = map[string]string{"example.com/login": fmt.Sprintf("%x", hash[:8])}
			return objects{pods}, ctrlkit.Done(), nil
		},
	}
	return ctrlkit.Register(mgr, serve, ctrlkit.Config[*App]{
		Finalizer: "example.com/app", Condition: "Ready",
		Uses: []ctrlkit.Use[*App]{{Kind: &corev1.Secret{}, Keys: secretOf}},
	})
}
