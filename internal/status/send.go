package status

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

const (
	// Manager is the field manager of every status that the kit saves.
	Manager = client.FieldOwner("ctrlkit.dev/status")

	// A hiccup of the server is ridden out within the pass. After a longer outage the
	// next pass gets the changes.
	hiccupRetries = 2

	// A read follows each write that got no answer, so only the last few can still be in doubt.
	maxUnanswered = 4
)

var hiccups = backoff.Range{Min: 100 * time.Millisecond, Max: time.Second}

// Client reaches the status of one kind. The writers of a controller share one.
type Client struct {
	Kind   object.Kind
	Writer client.Client
	// Reader reads from the server.
	Reader client.Reader
	// HasSubresource asks the server whether the kind has a status subresource.
	HasSubresource func(context.Context) (bool, error)
	// Stopping reports that there will be no next pass to leave anything to.
	Stopping func() bool

	hasSubresource atomic.Bool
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

// store writes changes on top of whatever the server has, until that works.
func (w *Writer) store(ctx context.Context, obj client.Object, changes []Change) (lost []Change, err error) {
	mustRead := object.Recall[trouble](w.record).hides
	for races, failures := 0, 0; races < object.MaxRaces; {
		var raw Tree
		if raw, err = w.refresh(ctx, mustRead); err == nil {
			lost, err = w.write(ctx, obj, changes, raw)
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
			// Either the object is gone, which the read will tell, or its CRD has lost its status subresource.
			races, mustRead = races+1, true
			if again := w.client.Discover(ctx); again != nil {
				_, gone := w.refresh(ctx, true)
				return nil, cmp.Or(gone, again)
			}
		case failures >= hiccupRetries && !w.client.Stopping(), !backoff.Sleep(ctx, hiccups.After(failures)):
			return nil, err
		default:
			failures++
		}
	}
	return nil, err
}

// refresh brings base up to date, with a read if it must or if the record is stale. After a read it
// returns the status as the server has it.
func (w *Writer) refresh(ctx context.Context, mustRead bool) (Tree, error) {
	newest, stale := w.record.Newest()
	if !stale && !mustRead {
		w.moveTo(newest)
		return nil, nil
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
		return nil, err
	}
	if whole == nil {
		// An edit to the spec that does not decode must not cost the status.
		whole, err = w.client.Kind.Decode(map[string]any{
			"apiVersion": raw.GetAPIVersion(), "kind": raw.GetKind(), "metadata": raw.Object["metadata"], "status": raw.Object["status"],
		})
		if err != nil {
			return nil, fmt.Errorf("the stored status does not decode: %s", errkit.BlankQuotes(err.Error()))
		}
	}
	w.moveTo(whole)
	stored, _ := raw.Object["status"].(map[string]any)
	return Tree(stored).Clone(), nil
}

// moveTo makes a newer copy the base. At the same version the pass's own copy stays, since the
// changes were made to what that shows, which the cache's transform may have trimmed.
func (w *Writer) moveTo(obj client.Object) {
	if obj.GetResourceVersion() != w.base.GetResourceVersion() {
		w.base, w.baseIsOurs = obj, false
	}
}

// write sends one patch with the changes whose fields nobody else has touched, and
// returns the others. raw is the status of base as the server has it, if that is known.
func (w *Writer) write(ctx context.Context, obj client.Object, changes []Change, raw Tree) (lost []Change, err error) {
	seen, err := Of(w.base)
	if err != nil {
		return nil, err
	}
	wanted, unanswered := seen.Clone(), object.Recall[trouble](w.record).unanswered
	for _, change := range changes {
		switch {
		case change.Agree(seen, w.baseline):
			wanted.Apply(change)
		case change.Agree(seen, w.mine):
			wanted.Apply(change.onto(w.baseline, seen))
		case change.agreesWithAny(seen, unanswered):
			wanted.Apply(change)
		case !change.Holds(seen):
			lost = append(lost, change)
		}
	}
	version, generation := w.base.GetResourceVersion(), w.base.GetGeneration()
	subresource, undisturbed := w.client.hasSubresource.Load(), version == w.covered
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
	ops, err := w.operationsFor(seen, wanted, raw)
	if err != nil || len(ops) == 0 {
		return lost, err
	}
	reply, err := w.record.Exchange(func() (client.Object, error) { return w.send(ctx, patchOf(version, ops)) })
	if raw == nil && mayBeAFailedTest(err) {
		return nil, errUnsure
	}
	if err != nil {
		w.noteUnanswered(effective, err)
		return nil, errkit.RedactReply(err)
	}
	if !subresource && reply.GetResourceVersion() == version && w.client.Discover(ctx) == nil && w.client.hasSubresource.Load() {
		return w.write(ctx, obj, changes, raw) // the CRD has gained a subresource, so that write was ignored
	}

	w.base, w.baseIsOurs = reply, true
	if unanswered != nil {
		object.Remember(w.record, func(t *trouble) { t.unanswered = nil })
	}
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
	if errkit.IsRefusal(err) || apierrors.IsConflict(err) {
		return
	}
	sent := w.baseline.Clone() // which has nothing that others have written meanwhile
	sent.Apply(changes...)
	object.Remember(w.record, func(t *trouble) {
		if last := len(t.unanswered) - 1; last < 0 || len(Diff(t.unanswered[last], sent)) > 0 {
			t.unanswered = append(t.unanswered[max(0, last+2-maxUnanswered):], sent)
		}
	})
}

// operationsFor turns seen, the status of base, into wanted, and keeps what seen leaves out.
func (w *Writer) operationsFor(seen, wanted, raw Tree) ([]operation, error) {
	tested := testedOperations(presumed(w.base, seen), wanted)
	if raw == nil && len(tested) >= maxOperations {
		return nil, errUnsure
	}
	if raw == nil {
		return tested, nil
	}
	// If a test would fail, the next save need not try it.
	hides := slices.ContainsFunc(tested, func(op operation) bool {
		return op.Op == "test" && len(op.field) > 0 && !reflect.DeepEqual(op.Value, raw.at(op.field))
	})
	object.Remember(w.record, func(t *trouble) { t.hides = hides })
	if result := rebaseObject(seen, wanted, raw); !reflect.DeepEqual(Tree(result), raw) {
		return []operation{operationOn("add", nil, result)}, nil
	}
	return nil, nil
}

// mayBeAFailedTest reports whether a patch may have been refused for presuming too much. A test that
// fails is a 422 that names no field, and a zero value that the server lacks may be a required one.
func mayBeAFailedTest(err error) bool {
	causes := schemaCauses(err)
	return apierrors.IsInvalid(err) && (len(causes) == 0 || slices.ContainsFunc(causes, func(c metav1.StatusCause) bool { return c.Type == metav1.CauseTypeFieldValueRequired }))
}

func (w *Writer) send(ctx context.Context, patch client.Patch, opts ...client.PatchOption) (client.Object, error) {
	reply := w.client.Kind.Named(client.ObjectKeyFromObject(w.start))
	options := (&client.PatchOptions{}).ApplyOptions(append(opts, Manager, object.SkipConsistency))
	if w.client.hasSubresource.Load() {
		return reply, w.client.Writer.Status().Patch(ctx, reply, patch, &client.SubResourcePatchOptions{PatchOptions: *options}, object.SkipConsistency)
	}
	return reply, w.client.Writer.Patch(ctx, reply, patch, options, object.SkipConsistency)
}

// Preview returns the object as the server would store it with obj's status. It stores nothing.
func (w *Writer) Preview(ctx context.Context, obj client.Object) (client.Object, error) {
	stored, err := Of(w.Progress().Last)
	wanted, wantedErr := Of(obj)
	if err = errors.Join(err, wantedErr); err != nil {
		return nil, err
	}
	data, _ := json.Marshal(map[string]any{"status": wanted.MergePatch(stored)}) // all of it came from JSON
	reply, err := w.send(ctx, client.RawPatch(types.MergePatchType, data), client.DryRunAll)
	if apierrors.IsNotFound(err) {
		_ = w.client.Discover(ctx) // the CRD may have lost its subresource, and the retry should know
	}
	return reply, errkit.RedactReply(err)
}
