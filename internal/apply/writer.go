package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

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
}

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
	if err == nil || !Raced(err) && !refusesVersion(err) {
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

func refusesVersion(err error) bool {
	var refusal apierrors.APIStatus
	return errors.As(err, &refusal) && strings.Contains(refusal.Status().Message, "resourceVersion")
}

// Update applies body to exactly that version of live, taking back fields that
// others changed. If live has changed, gone or been replaced, nothing is written
// and [Raced] holds for the error: Get it and decide again.
//
// The first time that Manager applies to an object made by others, one more
// request takes the body's fields from their earlier managers, so that they go
// when they are dropped from a later body.
//
// If the server refuses the result although body is valid, Update leaves alone what
// a webhook rewrote, and removes the fields of others that are in the way.
func (w Writer) Update(ctx context.Context, body, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if entries := takeOver(body, live, w.Manager); entries != nil {
		var err error
		if live, err = w.PatchMetadata(ctx, live, map[string]any{"managedFields": entries}); err != nil {
			return nil, err
		}
	}
	reply, refusal := w.applyWithout(ctx, body, live, aliases(nil, body.Object, live.Object, ownersOf(live, w.Manager)))
	if !refusesResult(refusal) {
		return reply, refusal
	}
	if reply != nil {
		live = reply
	}
	adapted, err := w.AsAdmitted(ctx, body, live)
	if sharesACause(refusal, err) {
		return nil, refusal // body itself is at fault
	}
	if adapted != nil {
		body = adapted
		reply, refusal = w.applyWithout(ctx, body, live, nil)
	}
	if !refusesResult(refusal) || LooksImmutable(refusal) || isAboutSize(refusal) {
		return reply, refusal
	}
	return w.makeWay(ctx, body, live, refusal)
}

func (w Writer) makeWay(ctx context.Context, body, live *unstructured.Unstructured, refusal error) (*unstructured.Unstructured, error) {
	if live.GetAPIVersion() != body.GetAPIVersion() {
		version := live.GetResourceVersion()
		live, _ = w.Get(ctx, body)
		if live == nil || live.GetResourceVersion() != version {
			return nil, refusal
		}
	}
	obstacles, err := w.findObstacles(ctx, body, live)
	if err != nil || len(obstacles) == 0 {
		return nil, cmp.Or(err, refusal)
	}
	var paths [][]string
	var names []string
	for _, obstacle := range obstacles {
		paths, names = append(paths, obstacle.steps()), append(names, obstacle.String())
	}
	reply, err := w.applyWithout(ctx, body, live, paths)
	if err != nil {
		return nil, err
	}
	if w.OnRemoved != nil {
		w.OnRemoved(reply, names)
	}
	return reply, nil
}

// applyWithout applies body, and removes the fields at paths in the same write. Beside an
// error it returns live, if the preparation for that has changed it.
func (w Writer) applyWithout(ctx context.Context, body, live *unstructured.Unstructured, paths [][]string) (claimed *unstructured.Unstructured, err error) {
	if len(paths) > 0 {
		claimed, err = w.PatchMetadata(ctx, live, map[string]any{"managedFields": claim(live, w.Manager, paths)})
		if err != nil {
			return nil, err
		}
		live = claimed
	}
	// Without the UID, an object that was just deleted would be created again.
	reply, err := w.apply(ctx, body, guardOf(live), client.ForceOwnership)
	return cmp.Or(reply, claimed), err
}

// Preview returns, by a dry run, what Update would make of live.
func (w Writer) Preview(ctx context.Context, body, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return w.apply(ctx, body, guardOf(live), client.ForceOwnership, client.DryRunAll)
}

// PatchMetadata merges fields into the metadata of exactly that version of live,
// with the errors of Update. A nil value removes its key.
func (w Writer) PatchMetadata(ctx context.Context, live *unstructured.Unstructured, fields map[string]any) (*unstructured.Unstructured, error) {
	metadata := guardOf(live)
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

// Delete deletes exactly that version of live, and what it owns as propagation says, by
// default in the background. If it is gone, the error is a NotFound. If it has changed or been replaced,
// [Raced] holds for the error.
func (w Writer) Delete(ctx context.Context, live *unstructured.Unstructured, propagation metav1.DeletionPropagation) error {
	uid, version := live.GetUID(), live.GetResourceVersion()
	return w.Client.Delete(ctx, Named(live.GroupVersionKind(), client.ObjectKeyFromObject(live)), object.SkipConsistency,
		client.Preconditions{UID: &uid, ResourceVersion: &version},
		client.PropagationPolicy(cmp.Or(propagation, metav1.DeletePropagationBackground)))
}

// Raced reports whether a write was refused because the object was not as the
// caller last saw it.
func Raced(err error) bool {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return true
	}
	var refusal apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &refusal) || refusal.Status().Details == nil {
		return false
	}
	for _, cause := range refusal.Status().Details.Causes {
		if cause.Field == "metadata.uid" {
			return true
		}
	}
	return false
}

// Named returns an object that has only a kind and a name.
func Named(kind schema.GroupVersionKind, key client.ObjectKey) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(kind)
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

func guardOf(live *unstructured.Unstructured) map[string]any {
	guard := map[string]any{"resourceVersion": live.GetResourceVersion()}
	if uid := live.GetUID(); uid != "" {
		guard["uid"] = uid
	}
	return guard
}

func (w Writer) apply(ctx context.Context, body *unstructured.Unstructured, guard map[string]any, opts ...client.PatchOption) (*unstructured.Unstructured, error) {
	content := maps.Clone(body.Object)
	maps.Copy(guard, content["metadata"].(map[string]any))
	content["metadata"] = guard
	reply, err := w.patch(ctx, body, types.ApplyPatchType, content, opts...)
	if err == nil {
		return reply, nil
	}
	if apierrors.IsForbidden(err) && strings.HasSuffix(err.Error(), "is forbidden: ") {
		return nil, fmt.Errorf("%wthe role cannot create it", err) // older servers give no reason
	}
	// A plain create accepts a variable that is listed twice, and the last one counts.
	if single := withoutRepeats(content, err); single != nil && w.CheckCreate(ctx, body) == nil {
		return w.patch(ctx, body, types.ApplyPatchType, single, opts...)
	}
	return nil, err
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
