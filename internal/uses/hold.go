package uses

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file has what is stored on a used object, and every request to one.

// The annotation that has the name of the hold is a mark, the names of the users, or else a
// resourceVersion, which is only there to make a write change something.
const (
	markPrefix  = "removing "
	usersPrefix = "used by "
)

// HoldNames returns the finalizers that users of a kind put on what they use, one for each of their
// own. They are stored in clusters and can never change.
func HoldNames(user schema.GroupKind, finalizers []string) (holds []string) {
	kind := strings.ToLower(user.Kind)
	for _, name := range finalizers {
		holds = append(holds, fmt.Sprintf("%s%s-%.5x", ledger.HoldPrefix, kind[:min(len(kind), 52)], sha256.Sum256([]byte(user.Group+"/"+name))))
	}
	return holds
}

// HoldsOn returns the holds of any controller that obj has.
func HoldsOn(obj client.Object) (holds []string) {
	for _, name := range obj.GetFinalizers() {
		if strings.HasPrefix(name, ledger.HoldPrefix) {
			holds = append(holds, name)
		}
	}
	return holds
}

// UsersOf says who holds obj, as far as the holders have written that down. It is empty if nobody does.
func UsersOf(obj client.Object) string {
	var parts []string
	for _, hold := range HoldsOn(obj) {
		users, named := strings.CutPrefix(obj.GetAnnotations()[hold], usersPrefix)
		if kind := strings.TrimPrefix(hold, ledger.HoldPrefix); !named {
			users = "objects of the kind " + kind[:max(strings.LastIndex(kind, "-"), 0)]
		}
		parts = append(parts, users)
	}
	if len(parts) == 0 {
		return ""
	}
	return usersPrefix + strings.Join(parts, "; ")
}

// errChanged says that a used object is no longer as it was judged. The view then has it as it is.
var errChanged = errors.New("it keeps changing")

// blank returns an object for a request to fill, with a status only if that is needed.
func (k *Keeper) blank(ref ledger.Ref) client.Object {
	var obj client.Object = &metav1.PartialObjectMetadata{}
	if k.kinds[ref.Kind].hasConditions {
		obj = &unstructured.Unstructured{}
	}
	obj.GetObjectKind().SetGroupVersionKind(k.kinds[ref.Kind].gvk)
	obj.SetNamespace(ref.Namespace)
	obj.SetName(ref.Name)
	return obj
}

// read asks the server. A 404 stays an error: a version that is not served for a moment gives one
// too, so only the watch can say that an object has gone.
func (k *Keeper) read(ctx context.Context, ref ledger.Ref) (*summary, error) {
	live := k.blank(ref)
	if err := k.opts.Reader.Get(ctx, ref.Key(), live); err != nil {
		return nil, err
	}
	return k.learn(ctx, ref, live), nil
}

// edit is a change to our hold and its annotation.
type edit struct {
	// hold, unless it is nil, says whether the hold is to be on.
	hold *bool
	// note is the annotation, and empty to remove it.
	note string
}

// writeByVersion makes an edit at exactly the version that was judged.
func (k *Keeper) writeByVersion(ctx context.Context, ref ledger.Ref, judged *summary, e edit) (*summary, error) {
	annotations := map[string]*string{}
	for _, hold := range k.holds {
		annotations[hold] = nil
	}
	if e.note != "" {
		annotations[k.holds[0]] = &e.note
	}
	metadata := map[string]any{"resourceVersion": judged.ResourceVersion, "annotations": annotations}
	if e.hold != nil {
		finalizers := slices.DeleteFunc(slices.Clone(judged.Finalizers), func(f string) bool { return slices.Contains(k.holds, f) })
		if *e.hold {
			finalizers = append(finalizers, k.holds[0])
		}
		metadata["finalizers"] = finalizers
	}
	return k.send(ctx, ref, judged, types.MergePatchType, map[string]any{"metadata": metadata}, e.hold)
}

// mark is step 5. It has no version, or an object that is written often could never lose its hold.
func (k *Keeper) mark(ctx context.Context, ref ledger.Ref, judged *summary) (*summary, error) {
	metadata := map[string]any{"uid": judged.UID, "annotations": map[string]string{k.holds[0]: markPrefix + rand.Text()}}
	reply, err := k.send(ctx, ref, judged, types.MergePatchType, map[string]any{"metadata": metadata}, nil)
	if err == nil && !reply.isMarked() {
		err = errChanged
	}
	return reply, err
}

// unmark removes the mark that was judged, and with release the hold too. It tests both.
func (k *Keeper) unmark(ctx context.Context, ref ledger.Ref, judged *summary, release bool) (*summary, error) {
	ops := slices.Concat([]finalizer.Op{finalizer.TestUID(judged)}, finalizer.RemoveAnnotation(k.holds[0], judged.note))
	for _, op := range finalizer.RemoveFinalizers(judged, k.holds) {
		if release || op.Op == "test" {
			ops = append(ops, op)
		}
	}
	return k.send(ctx, ref, judged, types.JSONPatchType, ops, new(judged.held && !release))
}

// send returns the object after a patch, or errChanged if its guard has failed.
func (k *Keeper) send(ctx context.Context, ref ledger.Ref, judged *summary, patchType types.PatchType, body any, wantHold *bool) (*summary, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	reply := k.blank(ref)
	if err = k.opts.Writer.Patch(ctx, reply, client.RawPatch(patchType, data), finalizer.Manager(k.holds[0]), object.SkipConsistency); err == nil {
		after := k.learn(ctx, ref, reply)
		if wantHold != nil && object.HasFinalizer(reply, k.holds...) != *wantHold {
			return nil, errors.New("the server accepted the write but undid it: look for a mutating webhook")
		}
		return after, nil
	}
	// A failed test is a 422 that does not say which, and a write with no answer may have landed.
	if !apierrors.IsForbidden(err) && !apierrors.IsTooManyRequests(err) {
		if live, readErr := k.read(ctx, ref); readErr == nil && live.ResourceVersion != judged.ResourceVersion {
			return nil, errChanged
		}
	}
	return nil, errkit.Redact(err)
}

func (t *target) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case t.writing <- struct{}{}:
		return func() { <-t.writing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
