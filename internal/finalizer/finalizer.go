// Package finalizer adds and removes one finalizer, and never touches another.
package finalizer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Manager names a field manager for one finalizer alone. Under a shared
// one, applying a second finalizer would withdraw the first.
func Manager(finalizer string) client.FieldOwner {
	return client.FieldOwner(object.FieldManager("ctrlkit.dev/finalizer/" + finalizer))
}

// Editor sends the requests that add and remove finalizers on objects of one kind.
// Its methods report each request to the object's record, and return the object as the
// server has it afterwards, or object.ErrGone.
type Editor struct {
	Kind   object.Kind
	Writer client.Writer
	Reader client.Reader

	// noApply is set once the server has said that it has no apply for this kind.
	noApply atomic.Bool
}

// Read returns the live object.
func (f *Editor) Read(ctx context.Context, record *object.Record, obj client.Object) (client.Object, error) {
	return record.Exchange(func() (client.Object, error) {
		live := f.Kind.New()
		return live, object.Get(ctx, f.Reader, obj, live)
	})
}

func (f *Editor) patch(ctx context.Context, record *object.Record, obj client.Object, patchType types.PatchType, body any, finalizer string) (client.Object, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	reply, err := record.Exchange(func() (client.Object, error) {
		reply := f.Kind.Named(client.ObjectKeyFromObject(obj))
		return reply, f.Writer.Patch(ctx, reply, client.RawPatch(patchType, data), Manager(finalizer), object.SkipConsistency)
	})
	return reply, errkit.RedactReply(err)
}

// Add puts finalizer on obj, unless it turns out to be terminating.
func (f *Editor) Add(ctx context.Context, record *object.Record, obj client.Object, finalizer string) (reply client.Object, err error) {
	if f.noApply.Load() {
		reply, err = f.addGuarded(ctx, record, obj, finalizer)
	} else {
		reply, err = f.addByApply(ctx, record, obj, finalizer)
	}
	for races := 0; err != nil; races++ {
		if races == object.MaxRaces {
			return nil, err
		}
		// The status code does not tell a deleted, replaced or terminating object from
		// a real refusal.
		live, readErr := f.Read(ctx, record, obj)
		switch {
		case errors.Is(readErr, object.ErrGone):
			return nil, readErr
		case readErr != nil:
			return nil, err
		case object.Terminating(live) || object.HasFinalizer(live, finalizer):
			return live, nil
		case apierrors.IsUnsupportedMediaType(err): // as some aggregated APIs answer
			f.noApply.Store(true)
		case !apierrors.IsConflict(err) && !errkit.NoLongerFitsSchema(err):
			return nil, err
		}
		reply, err = f.addGuarded(ctx, record, live, finalizer)
	}
	if !object.HasFinalizer(reply, finalizer) {
		return nil, errDropped
	}
	return reply, nil
}

var errDropped = errors.New("the server accepted the write but dropped the finalizer: look for a mutating webhook")

func (f *Editor) addByApply(ctx context.Context, record *object.Record, obj client.Object, finalizer string) (client.Object, error) {
	// The UID stops the apply from re-creating a deleted object or touching a
	// namesake; a resourceVersion would not. Listing the other finalizers too would
	// make us their co-owner, and their controllers could never withdraw them.
	metadata := map[string]any{"name": obj.GetName(), "uid": obj.GetUID(), "finalizers": []string{finalizer}}
	if obj.GetNamespace() != "" {
		metadata["namespace"] = obj.GetNamespace()
	}
	body := map[string]any{"apiVersion": f.Kind.GVK.GroupVersion().String(), "kind": f.Kind.GVK.Kind, "metadata": metadata}
	return f.patch(ctx, record, obj, types.ApplyPatchType, body, finalizer)
}

func (f *Editor) addGuarded(ctx context.Context, record *object.Record, obj client.Object, finalizer string) (client.Object, error) {
	guarded := map[string]any{"resourceVersion": obj.GetResourceVersion(), "finalizers": append(slices.Clip(obj.GetFinalizers()), finalizer)}
	return f.patch(ctx, record, obj, types.MergePatchType, map[string]any{"metadata": guarded}, finalizer)
}

// Annotate changes annotations at exactly the version of obj, and with add puts finalizer on in the same write.
func (f *Editor) Annotate(ctx context.Context, record *object.Record, obj client.Object, annotations map[string]*string, finalizer string, add bool) (client.Object, error) {
	metadata := map[string]any{"resourceVersion": obj.GetResourceVersion(), "annotations": annotations}
	if add {
		metadata["finalizers"] = append(slices.Clip(obj.GetFinalizers()), finalizer)
	}
	reply, err := f.patch(ctx, record, obj, types.MergePatchType, map[string]any{"metadata": metadata}, finalizer)
	if apierrors.IsNotFound(err) { // which may be a webhook's
		if _, readErr := f.Read(ctx, record, obj); errors.Is(readErr, object.ErrGone) {
			return nil, readErr
		}
	}
	if err != nil {
		return nil, err
	}
	if add && !object.HasFinalizer(reply, finalizer) {
		return nil, errDropped
	}
	for key, want := range annotations {
		if got, has := reply.GetAnnotations()[key]; has != (want != nil) || has && got != *want {
			return nil, fmt.Errorf("the server accepted the write but undid the annotation %s: look for a mutating webhook", key)
		}
	}
	return reply, nil
}

// Remove takes every copy of the finalizers off obj. Withdrawing them by apply would leave those that
// came from a manifest or an Update. If alongside is set, it is asked about each copy of the object
// that is tried, and names annotations that go in the same write, provided that they are unchanged.
func (f *Editor) Remove(ctx context.Context, record *object.Record, obj client.Object, alongside func(client.Object) ([]string, error), finalizers ...string) (client.Object, error) {
	for races := 0; object.HasFinalizer(obj, finalizers...); races++ {
		if races == object.MaxRaces {
			return nil, errors.New("the list of finalizers keeps changing")
		}
		ops, err := removal(obj, alongside, finalizers)
		if err != nil {
			return nil, err
		}
		reply, err := f.patch(ctx, record, obj, types.JSONPatchType, ops, finalizers[0])
		if err == nil && !object.HasFinalizer(reply, finalizers...) {
			return reply, nil
		}
		if err == nil {
			// Some servers answer the removal of the last finalizer with the object as it was.
			err = errors.New("the server accepted the write but kept the finalizer: look for a mutating webhook")
		}
		// A failed test is a 422 that does not say which, and a 404 may be a webhook's.
		live, readErr := f.Read(ctx, record, obj)
		if errors.Is(readErr, object.ErrGone) {
			return nil, readErr
		}
		if readErr != nil {
			return nil, err
		}
		if again, _ := removal(live, alongside, finalizers); slices.Equal(again, ops) {
			return nil, err
		}
		obj = live
	}
	return obj, nil
}
