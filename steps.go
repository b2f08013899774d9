package ctrlkit

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file gives a step of a graph what a whole reconciler gets from its pass.

// stepRest is a rest that one step has asked for with Failure.RetryAfter.
type stepRest struct {
	failure errkit.Resting
	// object is the copy of the pass in which the rest began.
	object client.Object
}

// stepRests holds the rests of one object's steps, by their paths.
type stepRests map[string]stepRest

// RunStep implements link.Pass.
func (p *pass[T]) RunStep(ctx context.Context, before, obj client.Object, call func() (done bool, err error)) error {
	path := link.StepOf(ctx).Path
	setRest := func(rest stepRest) {
		object.Remember(p.record, func(rests *stepRests) { *rests = object.With(*rests, path, rest) })
	}
	if rest, resting := object.Recall[stepRests](p.record)[path]; resting {
		if time.Now().Before(rest.failure.Until) && !endsRest(rest.object, p.object) {
			return rest.failure
		}
		setRest(stepRest{})
	}
	p.stepObjects.Store(obj, true)
	done, err := call()
	if err == nil && !p.isLastWord(done) {
		return p.checkMetadataSaved(ctx, before, obj)
	}
	if length := restOf(err); length > 0 {
		failure := errkit.Resting{Err: err, Until: time.Now().Add(length)}
		setRest(stepRest{failure: failure, object: p.object})
		return failure
	}
	return err
}

// isLastWord reports whether a function that is done, or not, lets the object go for good. What it
// has left unsaved then matters to nobody, and is no reason to keep the object.
func (p *pass[T]) isLastWord(done bool) bool { return done && object.Terminating(p.object) }

// endsRest reports whether a change is one that cuts a Failure.RetryAfter short.
func endsRest(before, after client.Object) bool {
	return object.Terminating(before) != object.Terminating(after) || object.SpecChanged(before, after) ||
		!ledger.SameButForBookkeeping(before.GetAnnotations(), after.GetAnnotations())
}
