package ctrlkit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/redact"
)

// maxRaces bounds the tries of a write that keeps losing to other writers.
const maxRaces = 10

// finalizerManager names a field manager for one finalizer alone. Under a shared
// one, applying a second finalizer would withdraw the first.
func finalizerManager(finalizer string) client.FieldOwner {
	return client.FieldOwner(apply.Manager("ctrlkit.dev/finalizer/" + finalizer))
}

func holdsAny(obj client.Object, finalizers ...string) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return slices.Contains(finalizers, f) })
}

func terminating(obj client.Object) bool { return obj.GetDeletionTimestamp() != nil }

// finalizerEditor adds and removes finalizers on objects of one kind. Its methods
// return the object as the server has it afterwards, or errGone.
type finalizerEditor[T client.Object] struct {
	kind   kind[T]
	writer client.Writer
	reader client.Reader
}

// reread returns the live object, or errGone if there is none of that UID.
func (f finalizerEditor[T]) reread(ctx context.Context, obj client.Object) (T, error) {
	live := f.kind.new()
	return live, readSame(ctx, f.reader, obj, live)
}

func readSame(ctx context.Context, reader client.Reader, obj, into client.Object) error {
	err := reader.Get(ctx, client.ObjectKeyFromObject(obj), into)
	if apierrors.IsNotFound(err) || err == nil && into.GetUID() != obj.GetUID() {
		return errGone
	}
	return redact.Reply(err)
}

func (f finalizerEditor[T]) patch(ctx context.Context, obj T, patchType types.PatchType, body any, owner client.FieldOwner) (T, error) {
	reply := f.kind.named(client.ObjectKeyFromObject(obj))
	data, err := json.Marshal(body)
	if err != nil {
		return reply, err
	}
	return reply, redact.Reply(f.writer.Patch(ctx, reply, client.RawPatch(patchType, data), owner))
}

// add puts finalizer on obj, unless it turns out to be terminating.
func (f finalizerEditor[T]) add(ctx context.Context, obj T, finalizer string) (T, error) {
	// The UID stops the apply from re-creating a deleted object or touching a
	// namesake; a resourceVersion would not. Listing the other finalizers too would
	// make us their co-owner, and their controllers could never withdraw them.
	metadata := map[string]any{"name": obj.GetName(), "uid": obj.GetUID(), "finalizers": []string{finalizer}}
	if obj.GetNamespace() != "" {
		metadata["namespace"] = obj.GetNamespace()
	}
	body := map[string]any{"apiVersion": f.kind.GroupVersion().String(), "kind": f.kind.Kind, "metadata": metadata}
	reply, err := f.patch(ctx, obj, types.ApplyPatchType, body, finalizerManager(finalizer))
	for range maxRaces {
		if err == nil {
			if !holdsAny(reply, finalizer) {
				return obj, errors.New("the server accepted the write but dropped the finalizer: look for a mutating webhook")
			}
			return reply, nil
		}
		// The status code does not tell a deleted, replaced or terminating object from
		// a real refusal.
		live, readErr := f.reread(ctx, obj)
		switch {
		case errors.Is(readErr, errGone):
			return obj, errGone
		case readErr != nil:
			return obj, err
		case terminating(live) || holdsAny(live, finalizer):
			return live, nil
		case !apierrors.IsConflict(err) && !strings.Contains(err.Error(), "failed to create typed live object"):
			return obj, err
		}
		// No apply works on a stored object that no longer fits its CRD.
		guarded := map[string]any{"resourceVersion": live.GetResourceVersion(), "finalizers": append(live.GetFinalizers(), finalizer)}
		reply, err = f.patch(ctx, obj, types.MergePatchType, map[string]any{"metadata": guarded}, finalizerManager(finalizer))
	}
	return obj, err
}

type patchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value,omitempty"`
}

// remove takes every copy of the finalizers off obj. Withdrawing them by apply
// would leave those that came from a manifest or an Update.
func (f finalizerEditor[T]) remove(ctx context.Context, obj T, finalizers ...string) (T, error) {
	for races := 0; holdsAny(obj, finalizers...); races++ {
		if races == maxRaces {
			return obj, errors.New("the list of finalizers keeps changing")
		}
		ops := []patchOp{{"test", "/metadata/uid", string(obj.GetUID())}}
		for i, name := range slices.Backward(obj.GetFinalizers()) {
			if slices.Contains(finalizers, name) {
				path := fmt.Sprintf("/metadata/finalizers/%d", i)
				ops = append(ops, patchOp{"test", path, name}, patchOp{"remove", path, ""})
			}
		}
		reply, err := f.patch(ctx, obj, types.JSONPatchType, ops, finalizerManager(finalizers[0]))
		if err == nil && terminating(reply) {
			// The removal of the last finalizer is answered with the old version.
			return reply, nil
		}
		if err != nil {
			// A failed test is a 422 that does not say which, and a 404 may be a webhook's.
			var readErr error
			if reply, readErr = f.reread(ctx, obj); errors.Is(readErr, errGone) {
				return obj, errGone
			}
			if readErr != nil || slices.Equal(reply.GetFinalizers(), obj.GetFinalizers()) {
				return obj, err
			}
		}
		obj = reply
	}
	return obj, nil
}
