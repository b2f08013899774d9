package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// The condition types that kstatus reads.
const (
	TypeReady       = "Ready"
	TypeReconciling = "Reconciling"
	TypeStalled     = "Stalled"
)

// TypePaused is present while a controller has paused an object.
const TypePaused = "Paused"

// Report is how a pass ended, for its status.
type Report struct {
	// Condition is the outcome. With no Type, none is kept.
	Condition metav1.Condition
	// Reconciling and Stalled say which of these conditions go with a Ready condition.
	Reconciling, Stalled bool
	// OwnReason takes the place of the condition's reason if the server refuses that.
	OwnReason string
	// KeepOutcome leaves the condition, and all that goes with it, as it is.
	KeepOutcome bool
	// Controller is the name that goes into the message of a Paused condition.
	Controller string
	// Pause is one of its [PauseMessages] while the object is paused.
	Pause string
}

// PauseMessages returns the two messages that a controller's Paused condition can have. They are
// stored in clusters, and tell it from another controller's.
func PauseMessages(controller string) (paused, holdingUpDeletion string) {
	paused = "controller " + controller + " has paused this object"
	return paused, paused + ", and the pause holds up its deletion"
}

// IsPausedBy reports whether t has the Paused condition of one controller.
func (t Tree) IsPausedBy(controller string) bool {
	message := t.Condition(TypePaused)["message"]
	paused, holding := PauseMessages(controller)
	return message == paused || message == holding
}

// omission is a set of the parts of a report that a strict CRD may refuse, and that can be done without.
type omission uint8

const (
	omitReason omission = 1 << iota
	omitConditions
	omitGeneration
)

// omissions are the ways to give in, the mildest first.
var omissions = []omission{0, omitReason, omitConditions, omitReason | omitConditions, omitReason | omitConditions | omitGeneration}

// optional returns the parts that r has.
func (r Report) optional() omission {
	parts := omitGeneration
	if r.Condition.Reason != r.OwnReason {
		parts |= omitReason
	}
	if r.Reconciling || r.Stalled || r.Pause != "" {
		parts |= omitConditions
	}
	return parts
}

// writeTo puts r in tree.
func (r Report) writeTo(tree Tree, without omission) {
	further := without&omitConditions == 0
	switch ours := tree.IsPausedBy(r.Controller); {
	case further && r.Pause != "" && (ours || tree.Condition(TypePaused)["status"] != string(metav1.ConditionTrue)): // another's says the same
		tree.SetCondition(metav1.Condition{Type: TypePaused, Status: metav1.ConditionTrue, Reason: ReasonPaused, Message: r.Pause})
	case ours:
		tree.RemoveCondition(TypePaused)
	}
	if r.KeepOutcome {
		return
	}
	if without&omitReason != 0 {
		r.Condition.Reason = r.OwnReason
	}
	tree.SetCondition(r.Condition)
	if r.Condition.Type != TypeReady {
		return
	}
	if without&omitGeneration == 0 && r.Condition.ObservedGeneration > 0 {
		tree[GenerationKey] = r.Condition.ObservedGeneration
	}
	// These two are present only while they are true.
	keep := func(conditionType string, present bool) {
		if !present {
			tree.RemoveCondition(conditionType)
			return
		}
		condition := r.Condition
		condition.Type, condition.Status = conditionType, metav1.ConditionTrue
		tree.SetCondition(condition)
	}
	keep(TypeReconciling, further && r.Reconciling)
	keep(TypeStalled, further && r.Stalled)
}

// saveWith stores authored with as much of r as the server takes.
func (w *Writer) saveWith(ctx context.Context, obj client.Object, authored Tree, r Report) (refusal error) {
	if r.Condition.Type == "" {
		return w.save(ctx, obj, authored, authored)
	}
	before := object.Recall[trouble](w.record).omitted
	var tried []Tree
	for _, more := range omissions {
		// What is no longer asked for is forgotten, so it gets another try when it is.
		without := (before | more) & r.optional()
		full, err := w.compose(authored, r, without)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(tried, func(t Tree) bool { return len(Diff(t, full)) == 0 }) {
			continue
		}
		if err = w.save(ctx, obj, authored, full); mayBeAboutTheReport(err) {
			tried, refusal = append(tried, full), cmp.Or(refusal, err)
			continue
		}
		// Only a schema is sure to answer the same next time.
		bySchema := len(schemaCauses(refusal)) > 0
		if err == nil && without != before && (refusal == nil || bySchema) {
			object.Remember(w.record, func(t *trouble) { t.omitted = without })
		}
		if err == nil && bySchema {
			logr.FromContextOrDiscard(ctx).Info("The server refuses the reason, or what the kit adds to the status, such as Reconciling; leaving it out", "reason", refusal.Error())
		}
		return err
	}
	return refusal
}

// compose returns authored with r in it, less what the Go type cannot hold.
func (w *Writer) compose(authored Tree, r Report, without omission) (Tree, error) {
	tree, scratch := authored.Clone(), w.client.Kind.New()
	r.writeTo(tree, without)
	if err := Set(scratch, tree); err != nil {
		return nil, fmt.Errorf("set the condition: %w", err)
	}
	return Of(scratch)
}

// Salvage follows a save that failed, and stores what the server will take, so that r can tell of the failure.
// It gives up obj's changes only if they are what is refused. A plain 403 or a 500 says nothing about them, unless
// it has met the same changes before: replayed says so.
func (w *Writer) Salvage(ctx context.Context, obj client.Object, r Report, failure error, replayed bool) {
	w.acquire()
	defer w.release()
	contentRefused := errkit.RefusesContent(failure)
	authored, err := Of(obj)
	switch {
	case r.Condition.Type == "" && contentRefused:
		w.record.SetUnsaved(object.Unsaved{})
		return
	case r.Condition.Type == "" || err != nil:
		return
	case !contentRefused && (!replayed || !apierrors.IsForbidden(failure) && !apierrors.IsInternalError(failure)):
		return
	}
	stored := func(err error) bool { return err == nil || IsLost(err) }
	changes := Diff(w.baseline, authored)
	if len(changes) > 0 && mayBeAboutTheReport(failure) && (stored(w.saveWith(ctx, obj, authored, r)) || stored(w.save(ctx, obj, authored, authored))) {
		return
	}
	unsaved, _ := w.record.Unsaved()
	if !stored(w.saveWith(ctx, obj, w.baseline, r)) {
		w.record.SetUnsaved(unsaved)
	} else if !contentRefused {
		// Access has just worked. If the changes are forbidden even now, it is because of them.
		retry := w.baseline.Clone()
		retry.Apply(changes...)
		if apierrors.IsForbidden(w.save(ctx, obj, retry, retry)) {
			w.record.SetUnsaved(object.Unsaved{})
		}
	}
}

// schemaCauses returns what a CRD's schema objects to. A webhook's refusal has no cause.
func schemaCauses(refusal error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(refusal) || !errors.As(refusal, &status) || status.Status().Details == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(status.Status().Details.Causes), func(c metav1.StatusCause) bool { return c.Type == "" || c.Field == "<nil>" })
}

func mayBeAboutTheReport(err error) bool {
	return errkit.RefusesContent(err) && !errkit.IsTooLarge(err) && !slices.ContainsFunc(schemaCauses(err), func(c metav1.StatusCause) bool {
		return strings.HasPrefix(c.Field, "status.") && !strings.HasPrefix(c.Field, "status."+conditionsKey) && c.Field != "status."+GenerationKey
	})
}
