package ctrlkit

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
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
	callCtx, settled := ctx, (*atomic.Bool)(nil)
	if p.engine.setting.IsGraph {
		settled = &atomic.Bool{}
		callCtx = link.WithStep(ctx, link.Step{Settled: settled})
	}
	action, err := p.call(callCtx, "CreateOrUpdate", p.engine.reconciler.CreateOrUpdate)
	err = p.endCall(ctx, action, err)
	isSettled := err == nil && !action.pending || settled != nil && settled.Load()

	// As in a deletion, a later step goes first: it may need what an earlier one is about to prune. Teardowns have come in that order.
	var due, ofStaying []link.Pruning
	for _, pruning := range p.prunings {
		if pruning.Lingering != "" {
			action = Merge(action, Pending(pruning.Lingering, 0))
		}
		if !pruning.OfTeardown {
			ofStaying = append(ofStaying, pruning)
		} else if isSettled {
			due = append(due, pruning)
		}
	}
	isDone := err == nil && !action.pending
	if slices.Reverse(ofStaying); isDone {
		due = append(due, ofStaying...)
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
