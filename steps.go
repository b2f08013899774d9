package ctrlkit

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// This file gives a step of a graph what a whole reconciler gets from its pass.

// stepRest is a rest that one step has asked for with Failure.RetryAfter.
type stepRest struct {
	failure errkit.Resting
	// object is the copy of the pass in which the rest began.
	object client.Object
	// deleting is set if it was Delete that asked. A step that turns round does not wait.
	deleting bool
}

// stepRests holds the rests of one object's steps, by their paths.
type stepRests map[string]stepRest

// RunStep implements link.Pass.
func (p *pass[T]) RunStep(ctx context.Context, before, obj client.Object, shown status.Tree, deleting bool, call func() (done bool, err error)) error {
	path := link.StepOf(ctx).Path
	setRest := func(rest stepRest) {
		object.Remember(p.record, func(rests *stepRests) { *rests = object.With(*rests, path, rest) })
	}
	if rest, resting := object.Recall[stepRests](p.record)[path]; resting {
		if time.Now().Before(rest.failure.Until) && rest.deleting == deleting && !p.engine.endsRest(rest.object, p.object) {
			return rest.failure
		}
		setRest(stepRest{})
	}
	if shown == nil {
		shown = status.Tree{}
	}
	p.stepObjects.Store(obj, shown)
	done, err := call()
	if err == nil {
		return p.checkMetadataSaved(ctx, before, obj, done)
	}
	if length := restOf(err); length > 0 {
		failure := errkit.Resting{Err: err, Until: time.Now().Add(length)}
		setRest(stepRest{failure: failure, object: p.object, deleting: deleting})
		return failure
	}
	return err
}

// endsRest reports whether a change is one that cuts a Failure.RetryAfter short.
func (e *engine[T]) endsRest(before, after client.Object) (ends bool) {
	ends = true // which stands after a panic; the pass then reports it
	var raisedAgainInThePass error
	defer errkit.Recover(context.Background(), &raisedAgainInThePass)
	return object.Terminating(before) != object.Terminating(after) || object.SpecChanged(before, after) ||
		!ledger.SameButForBookkeeping(before.GetAnnotations(), after.GetAnnotations()) || e.leaving(before) != e.leaving(after)
}
