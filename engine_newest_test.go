//go:build newest

package ctrlkit_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// controller-runtime has this option from v0.25, so `make newest` runs the test.
func TestReadYourWritesConsistencyChangesNothingForTheKit(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Manager = func(o *manager.Options) { o.Client.Cache.EnableReadYourWritesConsistency = new(true) }
	cfg.Setup = func(ctx context.Context, mgr manager.Manager) error {
		ctx, cancel := context.WithTimeout(ctx, patience/3)
		defer cancel()
		_, err := ensure.Set{Name: "defaults", Mandatory: []client.Object{&corev1.ConfigMap{ObjectMeta: r.Meta("default")}}}.Ensure(ctx, mgr.GetClient())
		return err
	}
	start(r, children.Set[*widget]{
		Name: "secrets", Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{&corev1.Secret{ObjectMeta: r.Meta("child" + req.Object.Spec.Value)}}, ctrlkit.Done(), nil
		},
	}, cfg)
	w := r.ready(r.widget("a"))
	r.setValue(w, "2")
	r.ready(w)
	for _, q := range r.Requests() {
		if q.Verb == "watch" && q.Resource != "widgets" && wire.Behind(q).Query().Get("labelSelector") == "" {
			t.Errorf("a whole kind is cached: %v", q)
		}
	}
}
