package dag

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// report hands the outcome of all steps to the graph's own request.
func (w *walk[T]) report(ctx context.Context) (ctrlkit.Action, error) {
	tree, generation := w.ledger.whole(), w.req.Object.GetGeneration()
	var actions []ctrlkit.Action
	var errs []error
	for step, s := range w.states {
		n := &w.nodes[step]
		switch {
		case s.result == nil:
			w.states[step].heldInPassing = w.onlyTransientsHoldBack(step)
			w.setHeldBack(tree, step, generation)
		case s.result.err != nil:
			w.setCondition(ctx, tree, s.tornDown, generation, s.result)
			err := fmt.Errorf("step %q: %w", n.Name, s.result.err)
			if s.tornDown && !w.deleting {
				err = errkit.Retried(err) // a failed Delete is always retried
			}
			errs = append(errs, err)
			if errors.As(err, &errkit.Partial{}) {
				actions = append(actions, named(s.result.action, n.Name))
			}
		case !isDone(s.result.action):
			if s.result.unstarted {
				w.setCondition(ctx, tree, false, generation, s.result)
			}
			actions = append(actions, named(s.result.action, n.Name))
		}
	}
	for _, c := range w.ledger.allClashes() {
		errs = append(errs, c.err)
		for _, t := range []turn{c.first, c.second} {
			step := min(t, 2*len(w.nodes)-1-t)
			w.setCondition(ctx, tree, w.states[step].tornDown, generation, &result{step: step, err: c.err})
		}
	}
	if newest := *w.newest.Load(); newest.GetResourceVersion() != w.req.Object.GetResourceVersion() {
		// In place: the caller may hold the same pointer.
		reflect.ValueOf(w.req.Object).Elem().Set(reflect.ValueOf(newest).Elem())
	}
	action, err := ctrlkit.Merge(actions...), errkit.Join(append(errs, status.Set(w.req.Object, tree))...)
	if err != nil && action != ctrlkit.Done() {
		err = errkit.Partial{Err: err}
	}
	return action, err
}

// setCondition reports the outcome of a step that had its turn.
func (w *walk[T]) setCondition(ctx context.Context, tree status.Tree, tornDown bool, generation int64, r *result) {
	n, err := &w.nodes[r.step], r.err
	message, pending := r.action.Pending()
	condition := metav1.Condition{Status: metav1.ConditionFalse, Message: message, ObservedGeneration: generation}
	switch {
	case err != nil && tornDown:
		condition.Reason, condition.Message = status.ReasonDeleteFailed, err.Error()
	case err != nil:
		condition.Reason, condition.Message = status.ReasonFailed, err.Error()
	case pending && tornDown:
		condition.Reason = status.ReasonDeleting
	case pending:
		condition.Reason = status.ReasonPending
	case w.deleting:
		condition.Reason = status.ReasonDeleted
	case tornDown:
		// Removed, or it would outlive a retired step for good.
		for _, conditionType := range n.conditions {
			tree.RemoveCondition(conditionType)
		}
		return
	default:
		condition.Status, condition.Reason = metav1.ConditionTrue, status.ReasonReconciled
	}
	condition.Reason = status.ReasonOr(ctx, reasonOf(r), condition.Reason)
	tolerated := !tornDown && w.tolerates(err)
	for _, condition.Type = range n.conditions {
		// A nested graph that ran has set its own.
		if (r.unstarted || condition.Type == n.Condition) && (!tolerated || !tree.IsTrueOn(condition.Type, generation)) {
			tree.SetCondition(condition)
		}
	}
}

// setHeldBack reports which step another is waiting for.
func (w *walk[T]) setHeldBack(tree status.Tree, step int, generation int64) {
	n := &w.nodes[step]
	if len(n.conditions) == 0 {
		return
	}
	reason, format, awaited := status.ReasonPending, "waiting for step %q", n.dependencies
	if w.states[step].tornDown {
		reason, format, awaited = status.ReasonDeleting, "waiting for step %q to be deleted", n.dependents
	}
	blocker := awaited[slices.IndexFunc(awaited, func(i int) bool { return !w.states[i].result.finished() })]
	tolerated := w.states[step].heldInPassing
	for _, conditionType := range n.conditions {
		if tolerated && tree.IsTrueOn(conditionType, generation) {
			continue
		}
		tree.SetCondition(metav1.Condition{
			Type: conditionType, Status: metav1.ConditionFalse, ObservedGeneration: generation,
			Reason: reason, Message: fmt.Sprintf(format, w.nodes[blocker].Name),
		})
	}
}

// named says in a pending action's message which step it came from.
func named(action ctrlkit.Action, step string) ctrlkit.Action {
	message, pending := action.Pending()
	if !pending {
		return action
	}
	if message == "" {
		message = "pending"
	}
	return action.WithMessage(step + ": " + message)
}

// isDone is a comparison with Done that overlooks a reason and a message.
func isDone(action ctrlkit.Action) bool {
	return action.WithReason("").WithMessage("") == ctrlkit.Done()
}

// asPending makes a RequeueAfter of a Delete pending, with the same timing.
func asPending(action ctrlkit.Action) ctrlkit.Action {
	message, _ := action.Pending()
	return ctrlkit.Merge(action, ctrlkit.Pending(cmp.Or(message, "not deleted yet"), math.MaxInt64).WithReason(action.Reason()))
}

// reasonOf returns the reason that a step has named, if any.
func reasonOf(r *result) (reason string) {
	if r.err == nil {
		return r.action.Reason()
	}
	for _, failure := range errkit.FindAll[*ctrlkit.Failure](r.err) {
		reason = cmp.Or(reason, failure.Reason)
	}
	return reason
}

// tolerates reports whether err leaves a condition that is True alone.
func (w *walk[T]) tolerates(err error) bool {
	if pass := link.PassOf(w.req); pass != nil && err != nil {
		return pass.Tolerates(err)
	}
	failure, ok := errors.AsType[*ctrlkit.Failure](err)
	return ok && failure.Transient
}

// onlyTransientsHoldBack reports whether a step waits for nothing but failures that are tolerated.
func (w *walk[T]) onlyTransientsHoldBack(step int) bool {
	return !w.states[step].tornDown && !slices.ContainsFunc(w.nodes[step].dependencies, func(i int) bool {
		before := &w.states[i]
		return !before.result.finished() && !before.heldInPassing && (before.result == nil || !w.tolerates(before.result.err))
	})
}
