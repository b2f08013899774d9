package ctrlkit

import (
	"context"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/traced"
	"github.com/ctrlkit/ctrlkit/internal/version"
)

// passClient is Request.Client. It differs from the manager's in how it treats
// objects of the controller's own kind.
type passClient[T client.Object] struct {
	*traced.Client
	pass *pass[T]
}

func newPassClient[T client.Object](p *pass[T]) client.Client {
	return passClient[T]{Client: &traced.Client{Client: p.mgr.GetClient(), Around: p.aroundWrite}, pass: p}
}

// Get never returns the pass's object older than the pass knows it: read into
// Request.Object, what it lacks would look like a change to the status.
func (c passClient[T]) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, opts...)
	if err != nil || obj.GetUID() != c.pass.object.GetUID() {
		return err
	}
	latest := c.pass.saver.latest()
	if version.Covers(obj.GetResourceVersion(), latest.GetResourceVersion()) {
		return nil
	}
	// A copy that the saver has read again lacks its spec; those that the turn keeps do not.
	if kept := c.pass.turn.Newest(); reflect.TypeOf(kept) == reflect.TypeOf(obj) && version.Covers(kept.GetResourceVersion(), latest.GetResourceVersion()) {
		reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(c.pass.kind.copy(kept)).Elem())
		return nil
	}
	return c.pass.reader.Get(ctx, key, obj, opts...)
}

// aroundWrite follows the author's writes to objects of the controller's kind, so
// that no later pass starts from an older copy.
func (p *pass[T]) aroundWrite(write traced.Write, send func() error) error {
	gvk, err := apiutil.GVKForObject(write.Object, p.mgr.GetScheme())
	if err != nil || gvk.GroupKind() != p.kind.GroupKind() {
		return send()
	}
	key := client.ObjectKeyFromObject(write.Object)
	if !p.namespaced {
		key.Namespace = ""
	}
	if key == p.key {
		err = p.saver.aroundWrite(write, send)
	} else {
		err = send()
	}
	if err == nil && write.Refills {
		p.schedule.Reached(key, write.Object.GetResourceVersion())
	} else if !apierrors.IsAlreadyExists(err) {
		p.schedule.Reached(key, "")
	}
	return err
}

// aroundWrite lets the author write the pass's object without losing its unsaved
// status, which the reply would overwrite.
func (s *statusSaver[T]) aroundWrite(write traced.Write, send func() error) error {
	defer s.acquire()()
	obj, typed := write.Object.(T)
	if !typed || !write.Refills {
		s.outdated = true
		return send()
	}
	wasCopy := obj.GetUID() == s.object.GetUID()
	unsaved, err := status.Of(obj)
	if err != nil {
		return err
	}
	if err := send(); err != nil || obj.GetUID() != s.object.GetUID() {
		s.outdated = true
		return err
	}
	stored := !version.Covers(s.live.GetResourceVersion(), obj.GetResourceVersion())
	if stored {
		s.live, s.outdated = s.kind.copy(obj), false
	}
	if stored && (write.Subresource != "" || !s.statusSubresource.Load()) {
		if s.mine, err = status.Of(obj); err != nil {
			return err
		}
		changes := status.Diff(s.baseline, unsaved)
		unsaved = s.mine.Clone()
		unsaved.Apply(changes...)
		if write.Object == client.Object(s.req.Object) {
			s.baseline = s.mine // or setting a field back would be no change
		}
	}
	if !wasCopy {
		return nil
	}
	return status.Set(obj, unsaved)
}
