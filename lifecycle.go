package ctrlkit

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// This file picks what a pass does, and has the two steps that call the author.

// step is one thing that a pass can do.
type step[T client.Object] func(*pass[T], context.Context) (Action, error)

// nextStep is the lifecycle. It picks what to do from the object's state, never from
// the event, and returns nil if there is nothing.
func (p *pass[T]) nextStep() step[T] {
	cfg := &p.engine.cfg
	p.leaving = p.engine.leaving(p.object)
	configured := cfg.Finalizer != ""
	current, former := object.HasFinalizer(p.object, cfg.Finalizer), object.HasFinalizer(p.object, cfg.FormerFinalizers...)
	// kubectl replace can strip the finalizer in the write that begins a teardown.
	stripped := p.leaving && !current && !former && !object.Terminating(p.object) && p.wasStripped()
	ours := !p.leaving || current || former || stripped

	switch {
	case !ours && !object.Terminating(p.object) && len(p.engine.book.KeysOn(p.object)) > 0:
		return (*pass[T]).closeLedger
	case !ours && p.history.releaseRefused:
		return (*pass[T]).endRelease
	case !ours && p.showsPause():
		return (*pass[T]).endPause
	case !ours:
		return nil
	case p.engine.asks(cfg.PauseIf, p.object):
		return (*pass[T]).pause
	case !p.leaving && configured && !current, stripped:
		return (*pass[T]).addFinalizer
	case !p.leaving && configured && former:
		return (*pass[T]).dropFormerFinalizers
	case !p.leaving:
		return (*pass[T]).createOrUpdate
	default:
		return (*pass[T]).delete
	}
}

func (p *pass[T]) createOrUpdate(ctx context.Context) (Action, error) {
	l, from, err := p.openLedger(ctx)
	if err != nil {
		return Done(), err
	}
	verdict := uses.Verdict{Claims: l.Uses}
	if from != erased { // whose claims must first be stored again
		verdict = p.passGate(ctx, l.Uses)
	}
	if l.Teardown != "" {
		l.RepeatBeforeDelete("")
	}
	l.Uses, l.Teardown, l.Unstarted = verdict.Claims, "", l.Unstarted && !verdict.Admits()
	l.Dropped, _ = p.engine.keeper.Unjudged(p.turn.UID, l.Dropped)
	if object.HasFinalizer(p.object, p.engine.setting.Finalizers...) {
		p.recordSets(&l)
	}
	switch changes, err := p.changesFor(p.object, l); {
	case err != nil:
		return Done(), err
	case len(changes) > 0:
		return p.storeAndDecide(ctx, changes)
	case verdict.WaitsFor != "" || verdict.Err != nil:
		return p.waitAtGate(verdict)
	}
	p.inCall = l
	return p.callAndPrune(ctx)
}

// delete is step 9 of "Holds" in hack/models/README.md. A terminating object can get no new hold, and nor can
// one whose teardown is recorded. So if the same copy has none, nothing will use the object again.
func (p *pass[T]) delete(ctx context.Context) (Action, error) {
	l, from, err := p.openLedger(ctx)
	if err != nil {
		return Done(), err
	}
	searched := (from == begun || from == blank) && len(p.engine.setting.Sets) > 0
	if searched {
		if err := p.findSets(ctx, &l); err != nil {
			return Done(), err
		}
	}
	if p.awaitsDeletionEvent(l) {
		return Pending("waiting for the watch to show how the object was deleted", 0), errNotOurs
	}
	mustStore := p.recordDeletion(&l) || searched || from == erased || !object.Terminating(p.object) // otherwise a remover understands it as it is
	if from == stored && !l.Unstarted {
		// Delete waits for nothing, but what it has come to name is held if that can be done.
		before := l.Uses
		l.Uses = p.passGate(ctx, before).Claims
		mustStore = mustStore || !sets.New(before...).Equal(sets.New(l.Uses...))
	}
	if !object.Terminating(p.object) {
		l.Teardown = cmp.Or(l.Teardown, p.object.GetResourceVersion())
	}
	switch changes, err := p.changesFor(p.object, l); {
	case !mustStore:
	case err != nil:
		return Done(), err
	case len(changes) > 0:
		return p.storeAndDecide(ctx, changes)
	}
	if users := uses.UsersOf(p.object); users != "" {
		return Pending(users, 0).WithReason(status.ReasonInUse), nil
	}
	if p.inCall = l; l.Unstarted {
		return p.release(ctx, p.savedOutcome()) // what it names is not held, and Delete might wait for that in vain
	}
	action, err := p.call(ctx, "Delete", p.engine.reconciler.Delete)
	action.pending = action.pending || action.timed
	if err = p.endCall(ctx, action, err); err != nil || action.pending {
		return action, err
	}
	if sweeping, err := p.sweepFormerSets(ctx); err != nil || sweeping.pending {
		return sweeping, err
	}
	return p.release(ctx, action)
}

// call runs one of the author's functions, which the page names meanwhile.
func (p *pass[T]) call(ctx context.Context, name string, function func(context.Context, *Request[T]) (Action, error)) (Action, error) {
	p.turn.Enter(name)
	defer p.turn.Enter("")
	return function(ctx, p.request())
}

// endCall follows a call of the reconciler, and returns its error with any that it finds itself.
func (p *pass[T]) endCall(ctx context.Context, action Action, err error) error {
	if err == nil {
		err = p.checkMetadataSaved(ctx, p.object, p.req.Object, !action.pending)
	}
	for _, edit := range p.afterCall {
		if editErr := edit(p.req.Object); editErr != nil {
			err = errkit.Join(err, editErr)
		}
	}
	p.writer.EndSteps()
	return err
}
