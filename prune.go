package ctrlkit

import (
	"context"
	"slices"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file decides when sets may prune what cannot be made again: only once every set has had the chance to take it over.

// PruneLast implements link.Pass.
func (p *pass[T]) PruneLast(pruning link.Pruning) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.prunings = append(p.prunings, pruning)
}

// callAndPrune calls CreateOrUpdate, and then runs the prunings that its outcome allows.
func (p *pass[T]) callAndPrune(ctx context.Context) (Action, error) {
	callCtx, unfinished := ctx, (*link.Unfinished)(nil)
	if p.engine.setting.IsGraph {
		unfinished = &link.Unfinished{}
		callCtx = link.WithStep(ctx, link.Step{Unfinished: unfinished})
	}
	action, err := p.call(callCtx, "CreateOrUpdate", p.engine.reconciler.CreateOrUpdate)
	err = p.endCall(ctx, action, err)
	onlyLingers := err == nil && !action.pending
	if lingering := object.Recall[link.Lingering[Action]](&p.scratch); len(lingering) > 0 {
		action = Merge(append(lingering, action)...)
	}
	isDone := err == nil && !action.pending

	// As in a deletion, a later step goes first: it may need what an earlier one is about to prune.
	var due []link.Pruning
	for _, pruning := range slices.Backward(p.prunings) {
		isAwaited := pruning.Kept != "" && unfinished != nil && unfinished.ComeBefore != nil && unfinished.ComeBefore(pruning.Step)
		switch {
		case isDone && pruning.Kept == "", onlyLingers && pruning.Lingers:
			due = append(due, pruning)
		case isDone, isAwaited:
			due = slices.Insert(due, 0, pruning) // teardowns have been called backwards already
		case pruning.Kept != "" && !pruning.Lingers && action.pending:
			action = Merge(action, Pending(pruning.Kept, 0))
		}
	}
	for _, pruning := range due {
		again, pruneErr := pruning.Run(ctx)
		if again {
			action = Merge(action, RequeueAfter(0))
		}
		if pruneErr != nil {
			err = errkit.Join(err, pruneErr)
		}
		if again || pruneErr != nil {
			break
		}
	}
	if !isDone {
		return action, err
	}
	return action, errkit.Join(err, p.forgetEmptySets(ctx))
}
