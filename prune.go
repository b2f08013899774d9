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
	action, err := p.call(ctx, "CreateOrUpdate", p.engine.reconciler.CreateOrUpdate)
	err = p.endCall(ctx, action, err)
	othersAreDone := err == nil && !action.pending
	lingering := object.Recall[link.Lingering[Action]](&p.scratch)
	if len(lingering) > 0 {
		action = Merge(append(lingering, action)...)
	}
	if !othersAreDone {
		for _, pruning := range p.prunings {
			if action.pending && pruning.Kept != "" && !pruning.Lingers {
				action = Merge(action, Pending(pruning.Kept, 0))
			}
		}
		return action, err
	}
	for _, pruning := range duePrunings(p.prunings) {
		var again bool
		if again, err = pruning.Run(ctx); again {
			action = Merge(action, RequeueAfter(0))
		}
		if again || err != nil {
			break
		}
	}
	if len(lingering) > 0 {
		return action, err
	}
	return action, errkit.Join(err, p.forgetEmptySets(ctx))
}

// duePrunings orders prunings as a deletion would: a later step goes first, since it may need what an earlier one is about
// to prune. While the teardown of a step is held back, only those are due that hold it back: it may be a backup of the rest.
func duePrunings(all []link.Pruning) []link.Pruning {
	var holding, ofTeardowns, others []link.Pruning
	for _, pruning := range slices.Backward(all) {
		switch {
		case pruning.HoldsBack:
			holding = append(holding, pruning)
		case pruning.Kept != "":
			ofTeardowns = append(ofTeardowns, pruning)
		default:
			others = append(others, pruning)
		}
	}
	if len(holding) > 0 {
		return holding
	}
	slices.Reverse(ofTeardowns) // which have been called backwards already
	return append(ofTeardowns, others...)
}
