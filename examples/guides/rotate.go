package guides

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/external"
)

// Key is one that was asked for. It has no Value until it is issued.
type Key struct {
	ID       string
	Rotation int64
	Value    []byte
}

// Keys is your provider's client.
type Keys interface {
	Order(ctx context.Context, tag string, rotation int64) error
	List(ctx context.Context, tags ...string) ([]Key, error)
	Revoke(ctx context.Context, id string) error
}

// SetUpKeys gives each App a key, and a new one whenever spec.rotation changes.
func SetUpKeys(mgr manager.Manager, api Keys) error {
	list := func(ctx context.Context, req *request) ([]Key, error) {
		former, _ := external.FormerUID(req) // set after a restore
		return api.List(ctx, tag(req.Object, req.Object.UID), tag(req.Object, former))
	}
	find := func(ctx context.Context, req *request) (Key, bool, error) {
		keys, err := list(ctx, req)
		if i := slices.IndexFunc(keys, func(k Key) bool { return k.Rotation == req.Object.Spec.Rotation }); i >= 0 {
			return keys[i], true, err
		}
		return Key{}, false, err
	}
	revokeAllBut := func(ctx context.Context, req *request, keep string) error {
		keys, err := list(ctx, req)
		for _, k := range keys {
			if k.ID != keep {
				err = errors.Join(err, api.Revoke(ctx, k.ID))
			}
		}
		return err
	}

	sweep := ctrlkit.Funcs[*App]{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		return ctrlkit.Done(), revokeAllBut(ctx, req, "")
	}}
	key := external.Resource[*App, Key]{
		Find: find,
		Create: func(ctx context.Context, req *request) error {
			return api.Order(ctx, tag(req.Object, req.Object.UID), req.Object.Spec.Rotation)
		},
		Update: func(_ context.Context, req *request, k Key) (ctrlkit.Action, error) {
			if k.Value == nil {
				return ctrlkit.Pending("the key is being issued", 5*time.Second), nil
			}
			req.Object.Status.ID = k.ID // later steps see it
			return ctrlkit.Done(), nil
		},
		Destroy: func(ctx context.Context, _ *request, k Key) (ctrlkit.Action, error) {
			return ctrlkit.Pending("revoking", time.Second), api.Revoke(ctx, k.ID) // until Find misses
		},
	}
	serve := children.Set[*App]{
		Name:  "serve",
		Kinds: []children.Kind{{Object: &corev1.Secret{}}, {Object: &appsv1.Deployment{}}},
		Desired: func(ctx context.Context, req *request, _ observed) (objects, ctrlkit.Action, error) {
			k, _, err := find(ctx, req)
			if err != nil || k.Value == nil {
				return nil, ctrlkit.Pending("the key is not listed", 5*time.Second), err // which prunes nothing
			}
			login := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: req.Object.Name}, Data: map[string][]byte{"key": k.Value}}
			pods := server(req.Object, secretVolume(login.Name))
			pods.Spec.Template.Annotations = map[string]string{"example.com/key": k.ID} // rolls the Pods
			return objects{login, pods}, ctrlkit.Done(), nil
		},
	}
	retire := ctrlkit.Funcs[*App]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		return ctrlkit.Poll(10 * time.Minute), revokeAllBut(ctx, req, req.Object.Status.ID)
	}}

	graph, err := dag.New([]dag.Step[*App]{
		{Name: "sweep", Run: sweep},
		{Name: "key", Run: key, After: []string{"sweep"}},
		{Name: "serve", Run: serve, After: []string{"key"}},
		{Name: "retire", Run: retire, After: []string{"serve"}},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Register(mgr, graph, ctrlkit.Config[*App]{Finalizer: "example.com/keys", Condition: "Ready"})
}
