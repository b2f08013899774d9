package ctrlkit

import (
	"context"
	"errors"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/link"
)

// Reconciler is the author's part of a controller. Its methods run concurrently
// for different objects, and never for one object.
type Reconciler[T client.Object] interface {
	// CreateOrUpdate makes the world match an object that should exist.
	CreateOrUpdate(ctx context.Context, req *Request[T]) (Action, error)
	// Delete undoes it. Only Done with no error lets the object go.
	Delete(ctx context.Context, req *Request[T]) (Action, error)
}

// Funcs is a [Reconciler] made of functions. A nil function is [Done].
type Funcs[T client.Object] struct {
	OnCreateOrUpdate, OnDelete func(context.Context, *Request[T]) (Action, error)
}

// CreateOrUpdate calls OnCreateOrUpdate.
func (f Funcs[T]) CreateOrUpdate(ctx context.Context, req *Request[T]) (Action, error) {
	if f.OnCreateOrUpdate == nil {
		return Done(), nil
	}
	return f.OnCreateOrUpdate(ctx, req)
}

// Delete calls OnDelete.
func (f Funcs[T]) Delete(ctx context.Context, req *Request[T]) (Action, error) {
	if f.OnDelete == nil {
		return Done(), nil
	}
	return f.OnDelete(ctx, req)
}

// Request is one pass over one object, and is good only until that pass ends.
// A literal works in a unit test: Track is then Client.Get, and SaveStatus a
// status update.
type Request[T client.Object] struct {
	// Object is a private copy. Changes to its status are saved; others are not.
	Object T
	// Client reads from the cache and writes to the server. Writing Object
	// through it keeps Object's unsaved status.
	Client client.Client
	// Reader reads from the server.
	Reader client.Reader
	// Recorder records events, cutting a note that the server would refuse.
	Recorder events.EventRecorder
	// Attempt counts the failures in a row before this pass.
	Attempt int

	slot //nolint:unused // reached through its promoted method
}

// slot is embedded under an unexported name so that the kit's other packages can
// reach the running controller and users cannot.
type slot = link.Slot //nolint:unused // see the field

var errNoClient = errors.New("the Request has no Client: set one in the literal")

// Track reads an object into obj, and asks for another pass whenever that
// object appears, changes or goes. A missing object is a NotFound error, and is
// tracked all the same. Tracking lasts until the end of the next pass. It needs
// get, list and watch access to the kind.
func (r *Request[T]) Track(ctx context.Context, key client.ObjectKey, obj client.Object) error {
	if pass := link.PassOf(r); pass != nil {
		return pass.Track(ctx, key, obj)
	}
	if r.Client == nil {
		return errNoClient
	}
	return r.Client.Get(ctx, key, obj)
}

// SaveStatus saves the status now, such as an external ID that must survive a
// crash. It does so even if ctx has ended, under a short deadline of its own. It
// is safe in a dag step. If someone else changed one of the same fields
// meanwhile, the rest is saved and the error is a Conflict.
func (r *Request[T]) SaveStatus(ctx context.Context) error {
	if save := link.SaverOf(r); save != nil {
		return save(ctx, r.Object)
	}
	if r.Client == nil {
		return errNoClient
	}
	return r.Client.Status().Update(ctx, r.Object)
}
