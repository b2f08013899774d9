package guides

import (
	"context"
	"crypto/rand"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
)

// +kubebuilder:rbac:groups=example.com,resources=apps,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=example.com,resources=apps/status,verbs=patch
// +kubebuilder:rbac:groups=example.com,resources=apps/finalizers,verbs=update
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=secrets;persistentvolumeclaims,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get

// SetUpServers gives each App a password, a disk and a Deployment.
func SetUpServers(mgr manager.Manager) error {
	set := children.Set[*App]{
		Name: "app",
		Kinds: []children.Kind{
			{Object: &corev1.Secret{}, Adopt: true}, // a new App of this name gets the old data
			{Object: &corev1.PersistentVolumeClaim{}, Adopt: true},
			{Object: &appsv1.Deployment{}},
		},
		Desired: func(_ context.Context, req *request, have observed) (objects, ctrlkit.Action, error) {
			app := req.Object
			login := &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: app.Name},
				Data:       map[string][]byte{"password": []byte(rand.Text())},
			}
			for _, existing := range children.Of[*corev1.Secret](have) {
				login.Data = existing.Data // so it is generated once
			}
			return objects{login, claim(app), server(app, dataOf(app), secretVolume(login.Name))}, ctrlkit.Done(), nil
		},
		Retain: func(app *App, child client.Object) bool {
			_, isServer := child.(*appsv1.Deployment)
			return !isServer && !app.Spec.DeleteData
		},
	}
	return ctrlkit.Register(mgr, set, ctrlkit.Config[*App]{Finalizer: "example.com/app", Condition: "Ready"})
}
