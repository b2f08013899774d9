package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// neverVersion is a resourceVersion that no object has.
const neverVersion = "9223372036854775807"

// Writer writes sealed bodies. It changes none of its arguments. Its errors are
// redacted, unwrap to the server's, and leave naming the object to the caller.
type Writer struct {
	Client client.Writer
	// Reader should read from the server.
	Reader client.Reader
	// Manager is the field manager; see [Manager].
	Manager string
	// OnRemoved, if set, is told of the fields that an Update has removed because they
	// were in the way.
	OnRemoved func(live *unstructured.Unstructured, fields []string)
	// Guard says which changes of others make a write fail.
	Guard Guard
}

// Guard is how much of a live object must be as the caller saw it. An object that is written more often
// than a request takes is never at the version that was read, so a caller relaxes its guard once it has
// lost races to changes that made no difference to its decision.
type Guard int

const (
	// ByVersion lets nothing change.
	ByVersion Guard = iota
	// ByFields fails an apply only if another manager has one of the body's fields. For other writes it is ByUID.
	ByFields
	// ByUID only keeps a write from a namesake.
	ByUID
)

// GuardAfter returns the guard for a write that has lost so many races of that sort. One is common, and no sign of a busy object.
func GuardAfter(lost int) Guard { return Guard(min(max(lost-1, 0), int(ByUID))) }

// Get reads the object that like names, at like's version. It returns nil if
// there is none.
func (w Writer) Get(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live := Named(like.GroupVersionKind(), client.ObjectKeyFromObject(like))
	switch err := w.Reader.Get(ctx, client.ObjectKeyFromObject(like), live); {
	case lacksPath(err):
		return nil, fmt.Errorf("the server does not serve %s at %s: %w", like.GetKind(), like.GetAPIVersion(), err)
	case err != nil:
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// lacksPath recognizes a 404 that names no object. The object may still exist, at another version.
func lacksPath(err error) bool {
	reply, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) &&
		(apierrors.IsUnexpectedServerError(err) || reply.ErrStatus.Details == nil || reply.ErrStatus.Details.Name == "")
}

// Create makes the object in one request, and never touches one that exists: it
// reads that one and returns it, with created false. An error for which [Raced]
// holds means that an object of that name came and went meanwhile.
func (w Writer) Create(ctx context.Context, body *unstructured.Unstructured) (live *unstructured.Unstructured, created bool, err error) {
	// The server checks a resourceVersion only against an object that exists.
	live, err = w.apply(ctx, body, map[string]any{"resourceVersion": neverVersion})
	if err == nil || !Raced(err) && !errkit.RefusesVersion(err) {
		return live, err == nil, err
	}
	if live, err = w.Get(ctx, body); live != nil || err != nil {
		return live, false, err
	}
	// That behaviour is undocumented, so a server may lack it.
	live = body.DeepCopy()
	err = w.Client.Create(ctx, live, object.SkipConsistency, client.FieldOwner(w.Manager), client.FieldValidation(metav1.FieldValidationStrict))
	if err == nil {
		return live, true, nil
	}
	if apierrors.IsAlreadyExists(err) {
		if winner, getErr := w.Get(ctx, body); winner != nil || getErr != nil {
			return winner, false, getErr
		}
	}
	return nil, false, errkit.Redact(err)
}

// Update applies body to live, taking back fields that others changed. If live has changed
// by more than Guard allows, nothing is written and [Raced] holds for the error: Get it and decide again.
//
// One more request comes first where managedFields need it: see [takeOver] and [releaseReplicas].
//
// If the server refuses the result although body is valid, Update leaves alone what
// a webhook rewrote, and removes what is in the way, as far as [Writer.makeWay] may.
func (w Writer) Update(ctx context.Context, body, live *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
	// The server drops all entries if one is of a version that has gone, and the second takeOver then begins anew.
	for _, change := range []func(body, live *unstructured.Unstructured, manager string) []entry{takeOver, takeOver, releaseReplicas} {
		if entries := change(body, live, w.Manager); entries != nil {
			if live, err = w.PatchMetadata(ctx, live, map[string]any{"managedFields": entries}); err != nil {
				return nil, err
			}
		}
	}
	live, refusal := w.applyWithout(ctx, body, live, aliases(nil, body.Object, live.Object, ownersOf(live, w.Manager)))
	if refusesResult(refusal) {
		adapted, err := w.AsAdmitted(ctx, body, live)
		if sharesACause(refusal, err) {
			return nil, refusal // body itself is at fault
		}
		if adapted != nil {
			body = adapted
			live, refusal = w.applyWithout(ctx, body, live, nil)
		}
	}
	if byValidation(refusal) && !errkit.LooksImmutable(refusal) && !isAboutSize(refusal) {
		live, refusal = w.makeWay(ctx, body, live, refusal)
	}
	if refusal != nil {
		return nil, refusal
	}
	return live, nil
}

// applyWithout applies body, and removes the fields at paths in the same write. Beside an
// error it returns the newest copy of live.
func (w Writer) applyWithout(ctx context.Context, body, live *unstructured.Unstructured, paths [][]string, opts ...client.PatchOption) (*unstructured.Unstructured, error) {
	if err := checkHeadless(body, live, w.Manager); err != nil {
		return live, err
	}
	if w.Guard != ByFields {
		opts = append(opts, client.ForceOwnership)
	}
	var entries []entry
	if len(paths) > 0 {
		entries = assign(live, w.Manager, paths, true)
	}
	for {
		if entries != nil {
			prepared, err := w.PatchMetadata(ctx, live, map[string]any{"managedFields": entries})
			if err != nil {
				return live, err
			}
			live = prepared
		}
		// Without the UID, an object that was just deleted would be created again.
		reply, err := w.apply(ctx, body, w.guardOf(live), opts...)
		if entries = withoutRemovedVersion(live, err); entries == nil {
			return cmp.Or(reply, live), err
		}
	}
}

// Preview returns, by a dry run, what Update would make of live.
func (w Writer) Preview(ctx context.Context, body, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if releaseReplicas(body, live, w.Manager) != nil {
		replicas, _, _ := unstructured.NestedFieldNoCopy(live.Object, "spec", "replicas")
		body = body.DeepCopy()
		_ = unstructured.SetNestedField(body.Object, replicas, "spec", "replicas") // a spec that is no object is the server's to refuse
	}
	return w.applyWithout(ctx, body, live, nil, client.DryRunAll)
}

// PatchMetadata merges fields into the metadata of live,
// with the errors of Update. A nil value removes its key.
func (w Writer) PatchMetadata(ctx context.Context, live *unstructured.Unstructured, fields map[string]any) (*unstructured.Unstructured, error) {
	metadata := w.guardOf(live)
	maps.Copy(metadata, fields)
	reply, err := w.patch(ctx, live, types.MergePatchType, map[string]any{"metadata": metadata})
	if apierrors.IsNotFound(err) {
		err = apierrors.NewConflict(schema.GroupResource{Resource: live.GetKind()}, live.GetName(), errors.New("the object is gone"))
	}
	return reply, err
}

// CheckCreate asks, by a dry run, whether the server would create body if no
// object had its name.
func (w Writer) CheckCreate(ctx context.Context, body *unstructured.Unstructured) error {
	// Validation and admission come before the name is found to be taken.
	err := w.Client.Create(ctx, body.DeepCopy(), client.DryRunAll, object.SkipConsistency, client.FieldOwner(w.Manager), client.FieldValidation(metav1.FieldValidationStrict))
	return errkit.Redact(client.IgnoreAlreadyExists(err))
}

// Delete deletes live, and what it owns as propagation says, by default in the background. If it is gone, the
// error is a NotFound. If it has changed by more than Guard allows, [Raced] holds for the error.
func (w Writer) Delete(ctx context.Context, live *unstructured.Unstructured, propagation metav1.DeletionPropagation) error {
	guard := client.Preconditions{UID: new(live.GetUID())}
	if w.Guard == ByVersion {
		guard.ResourceVersion = new(live.GetResourceVersion())
	}
	return w.Client.Delete(ctx, Named(live.GroupVersionKind(), client.ObjectKeyFromObject(live)), object.SkipConsistency,
		guard, client.PropagationPolicy(cmp.Or(propagation, metav1.DeletePropagationBackground)))
}

// Raced reports whether a write was refused because the object was not as the
// caller last saw it.
func Raced(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.IsInvalid(err) && slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool { return cause.Field == "metadata.uid" })
}

// Named returns an object that has only a kind and a name.
func Named(kind schema.GroupVersionKind, key client.ObjectKey) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

func (w Writer) guardOf(live *unstructured.Unstructured) map[string]any {
	guard := map[string]any{}
	if uid := live.GetUID(); uid != "" {
		guard["uid"] = uid
	}
	if w.Guard == ByVersion || len(guard) == 0 {
		guard["resourceVersion"] = live.GetResourceVersion()
	}
	return guard
}

func (w Writer) apply(ctx context.Context, body *unstructured.Unstructured, guard map[string]any, opts ...client.PatchOption) (*unstructured.Unstructured, error) {
	content := maps.Clone(body.Object)
	maps.Copy(guard, content["metadata"].(map[string]any))
	content["metadata"] = guard
	reply, err := w.patch(ctx, body, types.ApplyPatchType, content, opts...)
	if lists := errkit.ListsWithRepeats(err); len(lists) > 0 {
		reply, err = w.patch(ctx, body, types.ApplyPatchType, withoutVoidItems(content, "", lists).(map[string]any), opts...)
	}
	switch {
	case errkit.GivesNoReason(err):
		return nil, fmt.Errorf("%wthe role cannot create it", err)
	case len(errkit.ListsWithRepeats(err)) > 0:
		return nil, fmt.Errorf("%w: the server can apply only one of these items, and each has an effect: remove one, or give it another key", err)
	}
	return reply, err
}

func (w Writer) patch(ctx context.Context, target *unstructured.Unstructured, kind types.PatchType, content map[string]any, opts ...client.PatchOption) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	reply := Named(target.GroupVersionKind(), client.ObjectKeyFromObject(target))
	if err := w.Client.Patch(ctx, reply, client.RawPatch(kind, data), append(opts, object.SkipConsistency, client.FieldOwner(w.Manager))...); err != nil {
		return nil, errkit.Redact(err)
	}
	return reply, nil
}
