package ctrlkit

import (
	"context"
	"slices"

	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
)

// This file decides when sets may prune what cannot be made again: only once every set has had the chance to take it over.

// Prunings implements link.Pass.
func (p *pass[T]) Prunings() *link.Prunings { return &p.prunings }

// callAndPrune calls CreateOrUpdate, and runs the prunings if that is done.
func (p *pass[T]) callAndPrune(ctx context.Context) (Action, error) {
	action, err := p.call(ctx, "CreateOrUpdate", p.engine.reconciler.CreateOrUpdate)
	if err = p.endCall(ctx, action, err); err != nil || action.pending {
		p.tellWhatIsKept(ctx)
		return action, err
	}
	for _, pruning := range p.prunings.InOrder() {
		var again bool
		if again, err = pruning.Run(ctx); again {
			action = Merge(action, RequeueAfter(0))
		}
		if again || err != nil {
			break
		}
	}
	return action, errkit.Join(err, p.forgetEmptySets(ctx))
}

// tellWhatIsKept names what teardowns have left, since their steps count as done and no condition shows it.
func (p *pass[T]) tellWhatIsKept(ctx context.Context) {
	var kept []string
	for _, pruning := range p.prunings.InOrder() {
		if pruning.IsTeardown {
			kept = append(kept, pruning.Names...)
		}
	}
	if slices.Sort(kept); len(kept) > 0 {
		p.Warn(ctx, "ChildrenWait", "A teardown keeps these until every step is done, since another set may take them over: "+child.Few(kept))
	}
}
