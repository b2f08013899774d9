package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/examples/cloud/provider"
	"github.com/ctrlkit/ctrlkit/external"
)

// register is the whole operator. lag is how long the cloud may hide a new instance.
func register(mgr manager.Manager, cloud provider.Client, lag time.Duration) error {
	return errors.Join(
		controller[*Network]{cloud: cloud, kind: provider.Networks}.addTo(mgr),
		controller[*Subnet]{cloud: cloud, kind: provider.Subnets, parent: &Network{}}.addTo(mgr),
		controller[*Instance]{cloud: cloud, kind: provider.Instances, parent: &Subnet{}, lag: lag}.addTo(mgr),
	)
}

// controller keeps one thing in the cloud for each object of a kind.
type controller[T managed] struct {
	cloud provider.Client
	kind  string
	// parent is the kind that spec.parent names, if there is one.
	parent managed
	lag    time.Duration
}

func (c controller[T]) addTo(mgr manager.Manager) error {
	uses := []ctrlkit.Use[T]{{
		Kind: &corev1.Secret{},
		Keys: func(obj T) []client.ObjectKey { return []client.ObjectKey{{Name: obj.body().Spec.Credentials}} },
	}}
	if c.parent != nil {
		uses = append(uses, ctrlkit.Use[T]{
			Kind: c.parent, Condition: "Ready",
			Keys: func(obj T) []client.ObjectKey { return []client.ObjectKey{{Name: obj.body().Spec.Parent}} },
		})
	}
	resource := external.Resource[T, provider.Thing]{Find: c.find, Create: c.create, Update: c.update, Destroy: c.destroy, Lag: c.lag}
	return ctrlkit.Register(mgr, resource, ctrlkit.Config[T]{
		Finalizer: "cloud.ctrlkit.dev/cleanup",
		Condition: "Ready",
		Uses:      uses,
		// Not in the spec: a new generation would not be Ready, and its users would wait.
		PauseIf: func(obj T) bool { return obj.GetAnnotations()["cloud.ctrlkit.dev/paused"] == "true" },
	})
}

// signIn returns a client with the object's credentials, which Uses keeps from going first.
func (c controller[T]) signIn(ctx context.Context, req *ctrlkit.Request[T]) (provider.Client, error) {
	var secret corev1.Secret
	err := req.Track(ctx, client.ObjectKey{Namespace: req.Object.GetNamespace(), Name: req.Object.body().Spec.Credentials}, &secret)
	c.cloud.Token = string(secret.Data["token"])
	return c.cloud, err
}

func (c controller[T]) find(ctx context.Context, req *ctrlkit.Request[T]) (provider.Thing, bool, error) {
	cloud, err := c.signIn(ctx, req)
	if err != nil {
		return provider.Thing{}, false, err
	}
	obj := req.Object.body()
	if id := obj.Spec.Import; id != "" && obj.Status.ID != "" && id != obj.Status.ID {
		err := fmt.Errorf("this object stands for %s: set spec.import back, and make a new one for %s", obj.Status.ID, id)
		return provider.Thing{}, false, &ctrlkit.Failure{Err: err, Reason: "ImportChanged"}
	}
	// The tag finds what was created just before a crash, whose ID was never saved, or before a restore.
	former, _ := external.FormerUID(req)
	return cloud.Find(ctx, c.kind, cmp.Or(obj.Status.ID, obj.Spec.Import), tag(obj, obj.UID), tag(obj, former))
}

// tag has the name too, so that a forged former UID finds nothing of another object's.
func tag(obj *Resource, uid types.UID) string { return path.Join(obj.Namespace, obj.Name, string(uid)) }

func (c controller[T]) create(ctx context.Context, req *ctrlkit.Request[T]) error {
	obj, parentID := req.Object.body(), ""
	cloud, err := c.signIn(ctx, req)
	if err == nil && obj.Spec.Import != "" {
		err = &ctrlkit.Failure{Err: fmt.Errorf("there is no %s to import: correct spec.import", obj.Spec.Import), Reason: "ImportNotFound"}
	}
	if err == nil && c.parent != nil {
		parent := c.parent.DeepCopyObject().(managed)
		err = req.Track(ctx, client.ObjectKey{Namespace: obj.Namespace, Name: obj.Spec.Parent}, parent)
		parentID = parent.body().Status.ID
	}
	if err != nil {
		return external.NotCreated(err)
	}
	thing, err := cloud.Create(ctx, c.kind, parentID, tag(obj, obj.UID))
	obj.Status.ID = thing.ID
	return err
}

func (c controller[T]) update(_ context.Context, req *ctrlkit.Request[T], thing provider.Thing) (ctrlkit.Action, error) {
	req.Object.body().Status.ID = thing.ID
	if !thing.Ready {
		return ctrlkit.Pending(thing.ID+" is being created", time.Second).WithReason("Provisioning"), nil
	}
	return ctrlkit.Poll(5 * time.Minute).WithReason("Available"), nil
}

func (c controller[T]) destroy(ctx context.Context, req *ctrlkit.Request[T], thing provider.Thing) (ctrlkit.Action, error) {
	switch policy := req.Object.body().Spec.DeletionPolicy; policy {
	case "", "Delete":
	case "Keep":
		return ctrlkit.Done(), nil
	default: // such as "keep": a typing error must not cost anyone a machine
		return ctrlkit.Pending(fmt.Sprintf("spec.deletionPolicy is %q: set it to Delete or Keep", policy), 0).WithReason("UnknownPolicy"), nil
	}
	cloud, err := c.signIn(ctx, req)
	if err != nil {
		return ctrlkit.Done(), err
	}
	return ctrlkit.Done(), cloud.Delete(ctx, thing)
}
