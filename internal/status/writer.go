package status

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Writer stores the changes that one pass makes to the status of its object, and
// nothing else. It is safe for concurrent use.
type Writer struct {
	client *Client
	record *object.Record
	// start is the copy that the pass works from.
	start client.Object

	// lock guards the rest. It is held across requests, where a contended mutex would
	// stop the clock of testing/synctest.
	lock chan struct{}
	// base is the copy that the last request was made from or returned. If it came
	// from a read and its spec does not decode, it has only metadata and status.
	base client.Object
	// baseIsOurs is set while base is the reply to a save.
	baseIsOurs bool
	// covered is the version up to which every change is the pass's input or the kit's own write.
	covered string
	// baseline is the status that the pass's changes are measured against, and mine
	// the one that its last write left. Both are nil until they are needed.
	baseline, mine Tree
	// bySteps are the changes that steps have stored through their own client.
	bySteps []Change
}

// trouble is what the saves of one object have taught. Nothing is learned across objects.
type trouble struct {
	// unanswered are the statuses that were sent since the last reply, with no word on whether they landed.
	unanswered []Tree
	// hides is set if the last read has shown more in a list than our copy does.
	hides bool
	// omitted is what the object's schema has refused of a [Report].
	omitted omission
}

// NewWriter returns the writer for a pass that works from start.
func NewWriter(c *Client, record *object.Record, start client.Object) *Writer {
	return &Writer{client: c, record: record, start: start, base: start, covered: start.GetResourceVersion(), lock: make(chan struct{}, 1)}
}

func (w *Writer) acquire() { w.lock <- struct{}{} }
func (w *Writer) release() { <-w.lock }

// Progress is how far a writer has got.
type Progress struct {
	// Last is the last copy that the writer has read or written, and IsOurs is set if it has written it.
	Last   client.Object
	IsOurs bool
	// Covered is the version up to which no change needs another pass.
	Covered string
	// Meant is the status as the pass has saved it, without what others have changed meanwhile. It is
	// nil if the pass has not got that far, and must not be modified.
	Meant Tree
}

// Progress reports on the writer's requests so far.
func (w *Writer) Progress() Progress {
	w.acquire()
	defer w.release()
	return Progress{Last: w.base, IsOurs: w.baseIsOurs, Covered: w.covered, Meant: w.baseline}
}

func (w *Writer) loadBaseline() error {
	if w.baseline != nil {
		return nil
	}
	tree, err := Of(w.start)
	if err != nil {
		return err
	}
	if tree == nil {
		tree = Tree{}
	}
	w.baseline, w.mine = tree, tree
	return nil
}

// Replay makes in obj the changes that earlier passes could not save, where nobody
// has changed those fields since. It reports whether there were any.
func (w *Writer) Replay(obj client.Object) bool {
	unsaved, owed := w.record.Unsaved()
	if !owed {
		return false
	}
	ours := append([]Tree{unsaved.Before}, object.Recall[trouble](w.record).unanswered...)
	// This cannot fail: both obj and the changes were decoded into this Go type before.
	_ = Edit(obj, func(tree Tree) {
		for _, change := range Diff(unsaved.Before, unsaved.After) {
			if change.agreesWithAny(tree, ours) {
				tree.Apply(change)
			}
		}
	})
	return true
}

// LostError is the Conflict that a save returns when it had to leave changes out,
// because someone else changed the same fields meanwhile.
type LostError struct{ *apierrors.StatusError }

// Unwrap returns the Conflict.
func (l LostError) Unwrap() error { return l.StatusError }

// IsLost reports whether a save has stored all but such changes.
func IsLost(err error) bool { return err != nil && errors.As(err, &LostError{}) }

// Save stores obj's status with r in it, if that is a change, even if ctx has ended. obj is left without r.
// What it cannot store stays in the record for the next pass, unless the server has found it invalid.
func (w *Writer) Save(ctx context.Context, obj client.Object, r Report) error {
	w.acquire()
	defer w.release()
	if w.baseline == nil && r.isShownBy(obj) && Identical(w.start, obj) {
		w.record.SetUnsaved(object.Unsaved{})
		return nil
	}
	authored, err := Of(obj)
	if err = errors.Join(err, w.loadBaseline()); err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	return w.saveWith(ctx, obj, authored, r)
}

type abortKey struct{}

// AbortingWith returns a context for a save that gives up once abort ends, which the end of ctx does not bring about.
func AbortingWith(ctx, abort context.Context) context.Context {
	return context.WithValue(ctx, abortKey{}, abort)
}

// save stores wanted. authored is the part of it that a later pass could not work out again.
func (w *Writer) save(ctx context.Context, obj client.Object, authored, wanted Tree) error {
	changes := Diff(w.baseline, wanted)
	if len(changes) == 0 {
		w.record.SetUnsaved(object.Unsaved{})
		return nil
	}
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	if abort, ok := ctx.Value(abortKey{}).(context.Context); ok {
		defer context.AfterFunc(abort, cancel)()
	}
	ctx, span := telemetry.Start(ctx, telemetry.SaveStatusSpan)
	lost, err := w.store(ctx, obj, changes)
	telemetry.End(span, object.IgnoreGone(err))

	var unsaved object.Unsaved
	invalid := errkit.RefusesContent(err) && !apierrors.IsForbidden(err)
	if err != nil && !invalid && len(Diff(w.baseline, authored)) > 0 {
		unsaved = object.Unsaved{Before: w.baseline, After: authored.Clone()}
	}
	w.record.SetUnsaved(unsaved)
	if err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	w.baseline = wanted.Clone()
	if len(lost) > 0 {
		return LostError{&apierrors.StatusError{ErrStatus: metav1.Status{
			Reason: metav1.StatusReasonConflict, Code: http.StatusConflict,
			Message: fmt.Sprintf("save status: someone else changed %v meanwhile", lost),
		}}}
	}
	return nil
}

// AuthorWrite is a write that the author sends to the pass's own object.
type AuthorWrite struct {
	// Object is what the reply overwrites.
	Object client.Object
	// IsRequestObject is set if that is Request.Object itself.
	IsRequestObject bool
	// ShownToStep is the status that Object began with, if it is the Request.Object of a step.
	ShownToStep Tree
	// Replaces is set for an update, which removes whatever Object lacks.
	Replaces bool
	// ToSubresource is set for a write to the status subresource.
	ToSubresource bool
	DryRun        bool
}

// Around runs send, which reports to the record, and keeps the status changes that
// the object has not saved yet, which the reply would overwrite.
func (w *Writer) Around(write AuthorWrite, send func() error) error {
	w.acquire()
	defer w.release()
	obj := write.Object
	wasCopy := obj.GetUID() == w.start.GetUID()
	unsaved, err := Of(obj)
	if err = errors.Join(err, w.loadBaseline()); err != nil {
		return err
	}
	toStatus := write.ToSubresource || !w.client.hasSubresource.Load()
	if toStatus && write.Replaces {
		if err := w.complete(write, unsaved); err != nil {
			return err
		}
	}
	if err := send(); err != nil && wasCopy {
		_ = Set(obj, unsaved) // it was made from obj
		return err
	} else if err != nil || obj.GetUID() != w.start.GetUID() {
		return err
	}
	stored := !write.DryRun && !object.Covers(w.base.GetResourceVersion(), obj.GetResourceVersion())
	if stored {
		w.base, w.baseIsOurs = w.client.Kind.Copy(obj), false
	}
	if stored && toStatus {
		if w.mine, err = Of(obj); err != nil {
			return err
		}
		changes := Diff(w.baseline, unsaved)
		unsaved = w.mine.Clone()
		unsaved.Apply(changes...)
		if write.IsRequestObject {
			w.baseline = w.mine.Clone() // or setting a field back would be no change
		} else if write.ShownToStep != nil {
			w.bySteps = append(w.bySteps, Diff(w.baseline, w.mine)...)
		}
	}
	if !wasCopy {
		return nil
	}
	return Set(obj, unsaved)
}

// complete gives an object that is about to replace the status what others have stored since it got its own.
// A pass keeps the version of its objects current and their status as it was, so no conflict would protect that.
func (w *Writer) complete(write AuthorWrite, has Tree) error {
	shown := write.ShownToStep
	if write.IsRequestObject {
		shown = w.baseline
	}
	if shown == nil || write.Object.GetResourceVersion() != w.base.GetResourceVersion() {
		return nil
	}
	stored, err := Of(w.base)
	if err != nil || len(Diff(shown, stored)) == 0 {
		return err
	}
	stored = stored.Clone()
	stored.Apply(Diff(shown, has)...)
	return Set(write.Object, stored)
}

// EndSteps counts what steps have stored by themselves as saved, so that setting such a field back
// is a change. That must wait until all have ended: before then, another step's save would undo it.
func (w *Writer) EndSteps() {
	w.acquire()
	defer w.release()
	if len(w.bySteps) > 0 {
		w.baseline = w.baseline.Clone()
		w.baseline.Apply(w.bySteps...)
	}
}

// Beside runs a write of the kit's own to the object's metadata, between two saves. write returns the copy
// whose version it has tested, and the reply; or neither, if nothing was written.
func (w *Writer) Beside(write func() (from, reply client.Object, err error)) error {
	w.acquire()
	defer w.release()
	from, reply, err := write()
	if reply == nil {
		return err
	}
	if from.GetResourceVersion() == w.covered {
		w.covered = reply.GetResourceVersion()
	}
	w.base, w.baseIsOurs = reply, true
	return err
}
