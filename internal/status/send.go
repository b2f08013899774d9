package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

const (
	// Manager is the field manager of every status that the kit saves.
	Manager = client.FieldOwner("ctrlkit.dev/status")

	// A hiccup of the server is ridden out within the pass. After a longer outage the
	// next pass gets the changes.
	hiccupRetries = 2
	hiccupDelay   = 100 * time.Millisecond

	// A read follows each write that got no answer, so only the last few can still be in doubt.
	maxUnanswered = 4
)

// Client reaches the status of one kind, and remembers what the server has told of
// it. The writers of a controller share one.
type Client struct {
	Kind   object.Kind
	Writer client.Client
	// Reader reads from the server.
	Reader client.Reader
	// HasSubresource asks the server whether the kind has a status subresource.
	HasSubresource func(context.Context) (bool, error)
	// CacheIsTransformed is set if cached copies are known to have passed a transform.
	CacheIsTransformed bool
	// Stopping reports that there will be no next pass to leave anything to.
	Stopping func() bool
	// Deposed ends when this process has lost its lease.
	Deposed context.Context

	hasSubresource atomic.Bool
	// refused holds the additions that the server does not take.
	refused atomic.Uint32
	// refusedReasons holds the author's reasons that it does not take.
	refusedReasons sync.Map
}

// Discover finds out where the status is written, which would otherwise take a wasted write.
func (c *Client) Discover(ctx context.Context) error {
	has, err := c.HasSubresource(ctx)
	if err == nil {
		c.hasSubresource.Store(has)
	}
	return err
}

// errUnsure says that a patch has to be made from the status as the server has it.
var errUnsure = errors.New("the status holds more than its copy shows")

// hidesFields is the key in an object's memory that says that the last patch that was made
// from a read differed from the one that its copy would have given.
type hidesFields struct{}

// store writes changes on top of whatever the server has, until that works.
func (w *Writer) store(ctx context.Context, obj client.Object, changes []Change) (lost []Change, err error) {
	mustRead := false
	for races, hiccups := 0, 0; races < object.MaxRaces; {
		err = w.refresh(ctx, mustRead)
		if err == nil {
			lost, err = w.write(ctx, obj, changes)
		}
		mustRead = errors.Is(err, errUnsure)
		switch {
		case err == nil:
			return lost, nil
		case errors.Is(err, object.ErrGone), errkit.IsRefusal(err):
			return nil, err
		case mustRead, apierrors.IsConflict(err):
			races++
		case apierrors.IsNotFound(err):
			races++
			// Either the object is gone or its CRD has lost its status subresource.
			if again := w.refresh(ctx, true); again != nil {
				return nil, again
			}
			if again := w.client.Discover(ctx); again != nil {
				return nil, again
			}
		default:
			hiccups++
			if hiccups > hiccupRetries && !w.client.Stopping() {
				return nil, err
			}
			select {
			case <-ctx.Done():
				return nil, err
			case <-time.After(time.Duration(hiccups) * hiccupDelay):
			}
		}
	}
	return nil, err
}

// refresh brings base up to date, with a read if it must or if the record is stale.
func (w *Writer) refresh(ctx context.Context, mustRead bool) error {
	newest, stale := w.record.Newest()
	if !stale && !mustRead {
		if newest.GetResourceVersion() != w.base.GetResourceVersion() {
			w.base, w.raw = newest, nil
		}
		return nil
	}
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(w.client.Kind.GVK)
	var whole client.Object
	_, err := w.record.Exchange(func() (client.Object, error) {
		if err := object.Get(ctx, w.client.Reader, w.start, raw); err != nil {
			return nil, err
		}
		if whole, _ = w.client.Kind.Decode(raw.Object); whole != nil {
			return whole, nil
		}
		return raw, nil
	})
	if err != nil {
		return err
	}
	if whole == nil {
		// An edit to the spec that does not decode must not cost the status.
		whole, err = w.client.Kind.Decode(map[string]any{
			"apiVersion": raw.GetAPIVersion(), "kind": raw.GetKind(), "metadata": raw.Object["metadata"], "status": raw.Object["status"],
		})
		if err != nil {
			return fmt.Errorf("the stored status does not decode: %s", errkit.BlankQuotes(err.Error()))
		}
	}
	// At the same version the pass's own copy stays the base, since the changes were made to
	// what that shows, which the cache's transform may have trimmed.
	if whole.GetResourceVersion() != w.base.GetResourceVersion() {
		w.base = whole
	}
	if w.raw, _ = raw.Object["status"].(map[string]any); w.raw == nil {
		w.raw = map[string]any{}
	}
	return nil
}

// write sends one patch with the changes whose fields nobody else has touched, and
// returns the others.
func (w *Writer) write(ctx context.Context, obj client.Object, changes []Change) (lost []Change, err error) {
	seen, err := Of(w.base)
	if err != nil {
		return nil, err
	}
	wanted := seen.Clone()
	for _, change := range changes {
		switch {
		case change.Agree(seen, w.baseline):
			wanted.Apply(change)
		case change.Agree(seen, w.mine):
			wanted.Apply(change.onto(w.baseline, seen))
		case change.agreesWithAny(seen, w.unanswered):
			wanted.Apply(change)
		case !change.Holds(seen):
			lost = append(lost, change)
		}
	}
	version, generation := w.base.GetResourceVersion(), w.base.GetGeneration()
	subresource, undisturbed := w.client.hasSubresource.Load(), version == w.covered
	if !undisturbed {
		w.noteOthers(seen)
	}
	// Without a subresource each status write raises the generation, and an
	// observedGeneration that did not allow for that would never catch up.
	raisesGeneration := !subresource && undisturbed && generation > 0
	if raisesGeneration {
		wanted.Restamp(w.start.GetGeneration(), generation)
	}
	effective := Diff(seen, wanted)
	if len(effective) == 0 {
		return lost, nil
	}
	if raisesGeneration {
		wanted.Restamp(w.start.GetGeneration(), generation+1)
	}
	patch, err := w.patchFor(seen, wanted)
	if err != nil || patch == nil {
		return lost, err
	}
	reply, err := w.send(ctx, patch, subresource)
	if err != nil {
		w.noteUnanswered(effective, err)
		return nil, err
	}
	if !subresource && reply.GetResourceVersion() == version && w.client.Discover(ctx) == nil && w.client.hasSubresource.Load() {
		return w.write(ctx, obj, changes) // the CRD has gained a subresource, so that write was ignored
	}

	w.base, w.raw, w.unanswered, w.written = reply, nil, nil, append(w.written, effective...)
	w.writtenAs = reply.GetResourceVersion()
	if undisturbed {
		w.covered = reply.GetResourceVersion()
	}
	if obj.GetResourceVersion() == version {
		obj.SetResourceVersion(reply.GetResourceVersion()) // so that the author can still update it
	}
	w.mine, err = Of(reply)
	return lost, err
}

// noteUnanswered remembers changes whose write may have landed, so that a later save does not
// take them for someone else's.
func (w *Writer) noteUnanswered(changes []Change, err error) {
	if errkit.IsRefusal(err) || apierrors.IsConflict(err) || errors.Is(err, errUnsure) {
		return
	}
	sent := w.baseline.Clone() // which has nothing that others have written meanwhile
	sent.Apply(changes...)
	if last := len(w.unanswered) - 1; last < 0 || len(Diff(w.unanswered[last], sent)) > 0 {
		w.unanswered = append(w.unanswered[max(0, last+2-maxUnanswered):], sent)
	}
}

// noteOthers remembers in which fields seen differs from all that this pass has written.
func (w *Writer) noteOthers(seen Tree) {
	for _, change := range Diff(w.mine, seen) {
		if !change.agreesWithAny(seen, w.unanswered) && !slices.ContainsFunc(w.cameUpon, change.Overlaps) {
			change.Value = nil
			w.cameUpon = append(w.cameUpon, change)
		}
	}
}

// patchFor returns the patch that turns seen, the status of base, into wanted, and
// keeps what seen leaves out. It is nil if the server needs none.
func (w *Writer) patchFor(seen, wanted map[string]any) (client.Patch, error) {
	version := w.base.GetResourceVersion()
	_, hidBefore := object.Recall[bool](w.record, hidesFields{})
	if w.raw != nil {
		result := rebaseObject(seen, wanted, w.raw)
		if !reflect.DeepEqual(mergeDelta(w.raw, result), mergeDelta(seen, wanted)) {
			w.record.Memory().Store(hidesFields{}, true)
		} else if hidBefore {
			w.record.Memory().Delete(hidesFields{})
		}
		if reflect.DeepEqual(result, w.raw) {
			return nil, nil
		}
		return mergePatch(version, w.raw, result), nil
	}
	if owners := ownershipOf(w.base); owners != nil {
		safe := !w.client.CacheIsTransformed && owners.hidesNothing(seen, wanted)
		seen = owners.surelyStored(seen, wanted)
		if safe {
			return mergePatch(version, seen, wanted), nil
		}
	}
	if hidBefore {
		return nil, errUnsure // the test in the patch would only fail again
	}
	return testedPatch(version, seen, wanted), nil
}

func (w *Writer) send(ctx context.Context, patch client.Patch, subresource bool) (client.Object, error) {
	reply, err := w.record.Exchange(func() (client.Object, error) {
		reply := w.client.Kind.Named(client.ObjectKeyFromObject(w.start))
		if subresource {
			return reply, w.client.Writer.Status().Patch(ctx, reply, patch, Manager, watches.SkipConsistency)
		}
		return reply, w.client.Writer.Patch(ctx, reply, patch, Manager, watches.SkipConsistency)
	})
	// A failed test is a 422 that does not say which.
	if patch.Type() == types.JSONPatchType && (apierrors.IsInvalid(err) || apierrors.IsUnsupportedMediaType(err)) {
		return nil, errUnsure
	}
	return reply, errkit.RedactReply(err)
}

// Preview returns the object as the server would store it with obj's status. It stores nothing.
func (w *Writer) Preview(ctx context.Context, obj client.Object) (client.Object, error) {
	stored, err := Of(w.Progress().Last)
	wanted, wantedErr := Of(obj)
	if err = errors.Join(err, wantedErr); err != nil {
		return nil, err
	}
	data, _ := json.Marshal(map[string]any{"status": wanted.MergePatch(stored)}) // all of it came from JSON
	patch, reply := client.RawPatch(types.MergePatchType, data), w.client.Kind.Named(client.ObjectKeyFromObject(w.start))
	if w.client.hasSubresource.Load() {
		err = w.client.Writer.Status().Patch(ctx, reply, patch, Manager, client.DryRunAll, watches.SkipConsistency)
	} else {
		err = w.client.Writer.Patch(ctx, reply, patch, Manager, client.DryRunAll, watches.SkipConsistency)
	}
	if apierrors.IsNotFound(err) {
		_ = w.client.Discover(ctx) // the CRD may have lost its subresource, and the retry should know
	}
	return reply, errkit.RedactReply(err)
}
