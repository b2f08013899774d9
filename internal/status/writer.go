package status

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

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
	// raw is the status of base as the server has it. It is nil until a read.
	raw map[string]any
	// covered is the version up to which every change is the pass's input or the kit's own write.
	covered string
	// baseline is the status that the pass's changes are measured against, and mine
	// the one that its last write left. Both are nil until they are needed.
	baseline, mine Tree
	// unanswered are the statuses that were sent since, with no word on whether they landed.
	unanswered []map[string]any
	// replayed is set if the pass began with changes that an earlier one could not save.
	replayed bool
	written  []Change
	cameUpon []Change
	// writtenAs is the version in the reply to the last write.
	writtenAs string
	lost      bool
	// writtenBySteps are the changes that steps have stored through their own client.
	writtenBySteps []Change
	// inCall is set while the author's function waits for a save.
	inCall bool
}

// NewWriter returns the writer for a pass that works from start.
func NewWriter(c *Client, record *object.Record, start client.Object) *Writer {
	return &Writer{client: c, record: record, start: start, base: start, covered: start.GetResourceVersion(), lock: make(chan struct{}, 1)}
}

func (w *Writer) acquire() { w.lock <- struct{}{} }
func (w *Writer) release() { <-w.lock }

// Progress is how far a writer has got.
type Progress struct {
	// Last is the last copy that the writer has read or written.
	Last client.Object
	// Covered is the version up to which no change needs another pass.
	Covered string
	// Written lists the changes that it has stored.
	Written []Change
	// WrittenAs is the version that its last write has made.
	WrittenAs string
	// CameUpon names the fields that it has found changed by others, without their values.
	CameUpon []Change
	// Lost is set if it had to leave any out.
	Lost bool
}

// Progress reports on the writer's requests so far.
func (w *Writer) Progress() Progress {
	w.acquire()
	defer w.release()
	return Progress{Last: w.base, Covered: w.covered, WrittenAs: w.writtenAs, Written: slices.Clip(w.written), CameUpon: slices.Clip(w.cameUpon), Lost: w.lost}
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
// has changed those fields since.
func (w *Writer) Replay(obj client.Object) {
	unsaved := w.record.Unsaved()
	if unsaved == nil {
		return
	}
	w.replayed, w.unanswered = true, unsaved.Unanswered
	// This cannot fail: both obj and the changes were decoded into this Go type before.
	_ = Edit(obj, func(tree Tree) {
		for _, change := range Diff(unsaved.Before, unsaved.After) {
			if change.Agree(tree, unsaved.Before) || change.agreesWithAny(tree, unsaved.Unanswered) {
				tree.Apply(change)
			}
		}
	})
}

// LostError is the Conflict that a save returns when it had to leave changes out,
// because someone else changed the same fields meanwhile.
type LostError struct{ *apierrors.StatusError }

// Unwrap returns the Conflict.
func (l LostError) Unwrap() error { return l.StatusError }

// Save stores obj's status, if it has changed. What it cannot store stays in the
// record for the next pass, unless the server has found it invalid.
func (w *Writer) Save(ctx context.Context, obj client.Object) error {
	w.acquire()
	defer w.release()
	return w.saveIfChanged(ctx, obj)
}

// SaveInCall is Save for the author's function. It gives up once the lease is lost, or a
// server that does not answer would keep that function running beside the next leader's.
// The save that follows the call tries again.
func (w *Writer) SaveInCall(ctx context.Context, obj client.Object) error {
	w.acquire()
	defer w.release()
	w.inCall = true
	defer func() { w.inCall = false }()
	return w.saveIfChanged(ctx, obj)
}

func (w *Writer) saveIfChanged(ctx context.Context, obj client.Object) error {
	if w.baseline == nil && Identical(w.start, obj) {
		w.record.SetUnsaved(nil)
		return nil
	}
	wanted, err := Of(obj)
	if err = errors.Join(err, w.loadBaseline()); err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	return w.save(ctx, obj, wanted, wanted)
}

// save stores wanted. authored is the part of it that a later pass could not work out again.
func (w *Writer) save(ctx context.Context, obj client.Object, authored, wanted Tree) error {
	changes := Diff(w.baseline, wanted)
	if len(changes) == 0 {
		w.record.SetUnsaved(nil)
		return nil
	}
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	if w.inCall {
		defer context.AfterFunc(w.client.Deposed, cancel)()
	}
	ctx, span := telemetry.Start(ctx, telemetry.SaveStatusSpan)
	lost, err := w.store(ctx, obj, changes)
	telemetry.End(span, object.IgnoreGone(err))

	var unsaved *object.Unsaved
	invalid := errkit.RefusesContent(err) && !apierrors.IsForbidden(err)
	if err != nil && !invalid && len(Diff(w.baseline, authored)) > 0 {
		unsaved = &object.Unsaved{Before: w.baseline, After: authored, Unanswered: slices.Clip(w.unanswered)}
	}
	w.record.SetUnsaved(unsaved)
	if err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	w.baseline = wanted.Clone()
	if len(lost) > 0 {
		w.lost = true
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
	// IsStepObject is set if it is the Request.Object of a step.
	IsStepObject bool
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
	if err := send(); err != nil || obj.GetUID() != w.start.GetUID() {
		return err
	}
	stored := !write.DryRun && !object.Covers(w.base.GetResourceVersion(), obj.GetResourceVersion())
	if stored {
		w.base, w.raw = w.client.Kind.Copy(obj), nil
	}
	if stored && (write.ToSubresource || !w.client.hasSubresource.Load()) {
		if w.mine, err = Of(obj); err != nil {
			return err
		}
		changes := Diff(w.baseline, unsaved)
		unsaved = w.mine.Clone()
		unsaved.Apply(changes...)
		if write.IsRequestObject {
			w.baseline = w.mine.Clone() // or setting a field back would be no change
		} else if write.IsStepObject {
			w.writtenBySteps = append(w.writtenBySteps, Diff(w.baseline, w.mine)...)
		}
	}
	if !wasCopy {
		return nil
	}
	return Set(obj, unsaved)
}

// EndSteps counts what steps have stored by themselves as saved, so that setting such a field back
// is a change. That must wait until all have ended: before then, another step's save would undo it.
func (w *Writer) EndSteps() {
	w.acquire()
	defer w.release()
	if len(w.writtenBySteps) > 0 {
		w.baseline = w.baseline.Clone()
		w.baseline.Apply(w.writtenBySteps...)
	}
}
