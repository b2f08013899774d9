package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// This file lets go of what an object has used: step 4 of "Holds" in hack/models/README.md.

// dropOldClaims lets go of what the object has moved away from, once a pass with the new keys is done and its status is stored.
func (p *pass[T]) dropOldClaims(ctx context.Context, result outcome) outcome {
	if p.leaving || result.pending || result.err != nil || result.gone || len(p.inCall.Uses)+len(p.inCall.Dropped) == 0 {
		return result
	}
	needed := func(claims []ledger.Claim, copies ...client.Object) ([]ledger.Claim, error) {
		if p.used == nil {
			return nil, nil
		}
		return p.used.Needed(ctx, claims, copies...)
	}
	isForgotten := func(ref ledger.Ref) bool { return !p.engine.keeper.Counts(ref) }
	kept, err := needed(p.inCall.Uses, p.object)
	if len(kept) == len(p.inCall.Uses) && !slices.ContainsFunc(p.inCall.Dropped, isForgotten) {
		return result
	}
	if err = errors.Join(err, p.liftForgottenHolds(ctx)); err == nil {
		err = p.editLedger(ctx, p.req.Object, func(l *ledger.Ledger, newest client.Object) (err error) {
			defer errkit.Recover(ctx, &err)
			if p.isAsItBegan(newest) { // or else the next pass is on its way
				l.Dropped = slices.DeleteFunc(l.Dropped, isForgotten)
				l.Uses, err = needed(l.Uses, p.object, newest)
			}
			return err
		})
	}
	if err = object.IgnoreGone(err); err != nil {
		result.err, result.reason = fmt.Errorf("let go of what it no longer uses: %w", err), status.ReasonFailed
		result.delay, result.timed = min(result.delayOr(p.backoff()), p.backoff()), true
	}
	return result
}

// dropLastClaims follows a Delete that is done. Most claims can simply go with the ledger, since a watch finds
// their holds. For any other it is pending, until the keeper has seen to the hold.
func (p *pass[T]) dropLastClaims(ctx context.Context, deleted Action) (Action, error) {
	keeper := p.engine.keeper
	dropped := slices.DeleteFunc(p.inCall.MayHold(), func(ref ledger.Ref) bool { return !keeper.IsOutOfSight(ref) })
	left, failure := keeper.Unjudged(p.turn.UID, dropped)
	if len(left) == 0 {
		return Done(), nil
	}
	if !p.inCall.Unstarted && !p.goesOnRelease() { // no later pass will know what Delete has said
		if err := p.saveLastStatus(ctx, deleted); err != nil {
			return Done(), err
		}
	}
	ctx, cancel := object.ClosingContext(ctx) // Delete may have used up the pass's time
	defer cancel()
	if err := p.editLedger(ctx, p.request().Object, func(l *ledger.Ledger, newest client.Object) error {
		l.Uses, l.Dropped, l.Unstarted = nil, dropped, true // a second Delete might need what is about to go
		_, err := p.ledgerAtRelease(newest)
		return cmp.Or(context.Cause(p.engine.passes), err)
	}); err != nil {
		return Done(), err
	}
	message := "taking the hold off " + left[0].String()
	if failure == nil {
		return Pending(message, 0), errNotOurs // so short a wait is not worth a write of the status
	}
	return Pending(message+": "+failure.Error(), 0), nil
}

// savedOutcome returns the result of the Delete that dropLastClaims has followed, as far as the condition shows it.
func (p *pass[T]) savedOutcome() Action {
	tree, _ := status.Of(p.object) // it was decoded from JSON
	condition := tree.Condition(p.engine.cfg.Condition)
	reason, _ := condition["reason"].(string)
	message, _ := condition["message"].(string)
	if len(p.inCall.Dropped) == 0 || status.IsOwnReason(reason) || reason == reasonBadLedger {
		return Done()
	}
	return Done().WithReason(reason).WithMessage(message)
}

// liftForgottenHolds lets go of the kinds that have left Uses, whose holds no watch would find once the claim has gone.
func (p *pass[T]) liftForgottenHolds(ctx context.Context) error {
	e := p.engine
	for _, ref := range p.inCall.MayHold() {
		if e.keeper.Counts(ref) {
			continue
		}
		lifter := uses.Lifter{Client: &telemetry.Client{Client: e.mgr.GetClient()}, Reader: e.reader, Holds: uses.HoldNames(e.kind.GVK.GroupKind(), e.setting.Finalizers)}
		// Anyone can write such a claim, so a lack of access must not stop the object.
		if err := lifter.Lift(ctx, ref); apierrors.IsForbidden(err) {
			logr.FromContextOrDiscard(ctx).Error(err, "Leaving a hold on a kind that is no longer in Uses", "finalizer", lifter.Holds[0])
			uses.WarnOfHoldLeft(e.recorder, p.object, lifter.Holds[0], err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
