package status

import (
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
	// PausedBy begins the message of this controller's Paused condition, and Pause is the
	// rest of it, or empty if the object is not paused.
	PausedBy, Pause string
}

// IsPausedBy reports whether t has the Paused condition of one controller.
func (t Tree) IsPausedBy(prefix string) bool {
	message, _ := t.Condition(TypePaused)["message"].(string)
	return prefix != "" && strings.HasPrefix(message, prefix)
}

// additions is a set of the things that the kit adds to a Ready condition, and that
// a strict CRD may refuse.
type additions uint32

const (
	addGeneration additions = 1 << iota
	addReconciling
	addStalled
	addPaused
)

var additionNames = [...]string{GenerationKey, TypeReconciling, TypeStalled, TypePaused}

func (a additions) String() string {
	var names []string
	for i, name := range additionNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// additions returns those that r calls for.
func (r Report) additions() (a additions) {
	if r.Pause != "" {
		return addPaused
	}
	if r.Condition.Type != TypeReady || r.KeepOutcome {
		return 0
	}
	for i, wanted := range [...]bool{r.Condition.ObservedGeneration > 0, r.Reconciling, r.Stalled} {
		if wanted {
			a |= 1 << i
		}
	}
	return a
}

// writeTo puts r in tree, with the given additions.
func (r Report) writeTo(tree Tree, with additions) {
	if r.Condition.Type == "" {
		return
	}
	switch ours := tree.IsPausedBy(r.PausedBy); {
	case with&addPaused != 0 && (ours || tree.Condition(TypePaused)["status"] != string(metav1.ConditionTrue)): // another's says the same
		tree.SetCondition(metav1.Condition{Type: TypePaused, Status: metav1.ConditionTrue, Reason: ReasonPaused, Message: r.PausedBy + r.Pause})
	case ours:
		tree.RemoveCondition(TypePaused)
	}
	if r.KeepOutcome {
		return
	}
	tree.SetCondition(r.Condition)
	if r.Condition.Type != TypeReady {
		return
	}
	if with&addGeneration != 0 {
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
	keep(TypeReconciling, with&addReconciling != 0)
	keep(TypeStalled, with&addStalled != 0)
}

// SaveWith is Save with r added to the status that is stored. obj is left without it.
func (w *Writer) SaveWith(ctx context.Context, obj client.Object, r Report) error {
	if r.Condition.Type == "" {
		return w.Save(ctx, obj)
	}
	w.acquire()
	defer w.release()
	if w.baseline == nil && r.isShownBy(obj) && Identical(w.start, obj) {
		w.record.SetUnsaved(nil)
		return nil
	}
	authored, err := Of(obj)
	if err = errors.Join(err, w.loadBaseline()); err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	return w.saveWith(ctx, obj, authored, r)
}

// saveWith tries again without the additions if the server refuses the content.
func (w *Writer) saveWith(ctx context.Context, obj client.Object, authored Tree, r Report) error {
	if _, refused := w.client.refusedReasons.Load(r.Condition.Reason); refused {
		r.Condition.Reason = r.OwnReason
	}
	with := r.additions() &^ additions(w.client.refused.Load())
	full, err := w.compose(authored, r, with)
	if err != nil {
		return err
	}
	refusal := w.save(ctx, obj, authored, full)
	if reason := r.Condition.Reason; reason != r.OwnReason && errkit.RefusesContent(refusal) && strings.Contains(refusal.Error(), ".reason") {
		r.Condition.Reason = r.OwnReason
		if err := w.saveWith(ctx, obj, authored, r); err != nil {
			return err
		}
		w.client.refusedReasons.Store(reason, true)
		logr.FromContextOrDiscard(ctx).Info("The server refuses a reason; using the kit's own from now on", "reason", reason)
		return nil
	}
	if with == 0 || !errkit.RefusesContent(refusal) {
		return refusal
	}
	bare, err := w.compose(authored, r, 0)
	if err != nil || len(Diff(bare, full)) == 0 {
		return refusal
	}
	if err := w.save(ctx, obj, authored, bare); err != nil {
		return err
	}
	if len(schemaCauses(refusal)) == 0 {
		return nil // only a schema is sure to answer the same for every object, and next time
	}
	refused := blame(refusal, with)
	if before := additions(w.client.refused.Or(uint32(refused))); refused&^before != 0 {
		logr.FromContextOrDiscard(ctx).Info("The server refuses what the kit adds to a status; leaving it out from now on",
			"refused", refused.String(), "reason", refusal.Error())
	}
	return nil
}

// blame picks the additions that an error names, or else the conditions, which a
// schema refuses more often. If that was wrong, the next refusal corrects it.
func blame(refusal error, sent additions) (blamed additions) {
	for i, name := range additionNames {
		if strings.Contains(refusal.Error(), name) {
			blamed |= sent & (1 << i)
		}
	}
	switch {
	case blamed != 0:
		return blamed
	case sent != addGeneration:
		return sent &^ addGeneration
	}
	return sent
}

// compose returns authored with r in it, less what the Go type cannot hold.
func (w *Writer) compose(authored Tree, r Report, with additions) (Tree, error) {
	tree, scratch := authored.Clone(), w.client.Kind.New()
	r.writeTo(tree, with)
	if err := Set(scratch, tree); err != nil {
		return nil, fmt.Errorf("set the condition: %w", err)
	}
	return Of(scratch)
}

// Salvage follows a SaveWith that the server refused, and stores what it will take. It
// gives up obj's changes only if they are what is refused. r tells of the refusal.
func (w *Writer) Salvage(ctx context.Context, obj client.Object, r Report, refusal error) {
	w.acquire()
	defer w.release()
	contentRefused := errkit.RefusesContent(refusal)
	if r.Condition.Type == "" {
		if contentRefused {
			w.record.SetUnsaved(nil)
		}
		return
	}
	// A plain 403 is about access, unless it meets the same changes again and again.
	authored, err := Of(obj)
	if err != nil || !contentRefused && !w.replayed {
		return
	}
	stored := func(err error) bool { return err == nil || errors.As(err, &LostError{}) }
	changes := Diff(w.baseline, authored)
	if contentRefused && len(changes) > 0 && mayBeAboutConditions(refusal) &&
		(stored(w.saveWith(ctx, obj, authored, r)) || stored(w.save(ctx, obj, authored, authored))) {
		return
	}
	unsaved := w.record.Unsaved()
	switch {
	case !stored(w.saveWith(ctx, obj, w.baseline, r)):
		w.record.SetUnsaved(unsaved)
	case !contentRefused:
		// Access has just worked. If the changes are refused even now, it is because of them.
		retry := w.baseline.Clone()
		retry.Apply(changes...)
		if apierrors.IsForbidden(w.save(ctx, obj, retry, retry)) {
			w.record.SetUnsaved(nil)
		}
	}
}

// schemaCauses returns the fields that a CRD's schema objects to. A webhook's refusal has none.
func schemaCauses(refusal error) (fields []string) {
	var status apierrors.APIStatus
	if apierrors.IsInvalid(refusal) && errors.As(refusal, &status) && status.Status().Details != nil {
		for _, cause := range status.Status().Details.Causes {
			if cause.Type != "" && cause.Field != "<nil>" {
				fields = append(fields, cause.Field)
			}
		}
	}
	return fields
}

func mayBeAboutConditions(refusal error) bool {
	return !slices.ContainsFunc(schemaCauses(refusal), func(field string) bool {
		return strings.HasPrefix(field, "status.") && !strings.HasPrefix(field, "status."+conditionsKey) && field != "status."+GenerationKey
	})
}
