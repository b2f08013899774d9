package status

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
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

// Report is how a pass ended, for its status.
type Report struct {
	// Condition is the outcome. With no Type, none is kept.
	Condition metav1.Condition
	// Reconciling and Stalled say which of these conditions go with a Ready condition.
	Reconciling, Stalled bool
}

// additions is a set of the things that the kit adds to a Ready condition, and that
// a strict CRD may refuse.
type additions uint32

const (
	addGeneration additions = 1 << iota
	addReconciling
	addStalled
)

var additionNames = [...]string{GenerationKey, TypeReconciling, TypeStalled}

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
	if r.Condition.Type != TypeReady {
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
	authored, err := Of(obj)
	if err = errors.Join(err, w.loadBaseline()); err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	return w.saveWith(ctx, obj, authored, r)
}

// saveWith tries again without the additions if the server refuses the content.
func (w *Writer) saveWith(ctx context.Context, obj client.Object, authored Tree, r Report) error {
	with := r.additions() &^ additions(w.client.refused.Load())
	full, err := w.compose(authored, r, with)
	if err != nil {
		return err
	}
	refusal := w.save(ctx, obj, authored, full)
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

// Salvage follows a SaveWith that the server refused, and stores what it will take:
// r without obj's changes, which are then given up, or else those without r.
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
	unsaved := w.record.Unsaved()
	err = w.saveWith(ctx, obj, w.baseline, r)
	switch {
	case err == nil || errors.As(err, &LostError{}):
	case errkit.RefusesContent(err):
		_ = w.save(ctx, obj, authored, authored) // the first refusal is the one to report
	default:
		w.record.SetUnsaved(unsaved)
	}
}
