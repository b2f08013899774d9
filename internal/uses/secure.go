package uses

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// refusal says why a user has to wait for an object. The zero value lets it go on.
type refusal struct {
	// why completes "which ...".
	why string
	// recheck is set where no event need follow.
	recheck time.Duration
}

// missingRecheck is for an object that the server denies and the watch still shows.
const missingRecheck = 5 * time.Second

// refuse judges a used object for a claim in some state, which is empty if there is no claim yet.
func refuse(used *summary, condition string, state ledger.State) refusal {
	switch established := state == ledger.Held || state == ledger.Carried; {
	case used == nil || used.isGone():
		return refusal{why: "does not exist"}
	case used.leaving && established && used.held:
		return refusal{} // its users go on, or they could never move away
	case used.leaving:
		return refusal{why: "is being deleted"}
	case condition != "" && !used.meets(condition):
		return refusal{why: "is not " + condition}
	}
	return refusal{}
}

// secure makes sure of the hold for a claim that is stored, so that no removal can take it from then on.
func (k *Keeper) secure(ctx context.Context, t *target, n need, state ledger.State) (*summary, refusal, error) {
	k.mu.Lock()
	seesAll := k.seesEveryUser()
	k.mu.Unlock()
	var read *summary
	var err error
	if !seesAll {
		read, err = k.read(ctx, n.ref) // step 2
	}
	for races := 0; err == nil || errors.Is(err, errChanged) && races < object.MaxRaces; races++ {
		var used *summary
		var refused refusal
		if used, refused, err = k.secureOnce(ctx, t, n, state, read); err == nil {
			return used, refused, nil
		}
	}
	if apierrors.IsNotFound(err) {
		return nil, refusal{why: "does not exist", recheck: missingRecheck}, nil
	}
	return nil, refusal{}, fmt.Errorf("hold %s: %w", n.ref, err)
}

// secureOnce sends at most one write. read is nil in a process that sees every user.
func (k *Keeper) secureOnce(ctx context.Context, t *target, n need, state ledger.State, read *summary) (*summary, refusal, error) {
	unlock, err := t.lock(ctx)
	if err != nil {
		return nil, refusal{}, err
	}
	defer unlock()
	used, err := k.current(ctx, n.ref)
	if err != nil {
		return nil, refusal{}, err
	}
	if read != nil && (used == nil || !object.Covers(used.ResourceVersion, read.ResourceVersion)) {
		used = read
	}
	if refused := refuse(used, n.condition, state); refused.why != "" {
		return used, refused, nil
	}
	k.mu.Lock()
	sure := t.sure
	k.mu.Unlock()
	switch {
	case !used.held && state == ledger.Held:
		var wait time.Duration
		if used, wait, err = k.putBack(ctx, n.ref, used); wait > 0 {
			return used, refusal{why: "keeps losing its hold to another writer", recheck: wait}, nil
		}
	case !used.held: // steps 2 and 11
		used, err = k.writeByVersion(ctx, n.ref, used, edit{hold: new(true)})
	case used.isMarked(): // step 2
		used, err = k.unmark(ctx, n.ref, used, false)
	case read == nil && !sure: // step 11
		used, err = k.writeByVersion(ctx, n.ref, used, edit{note: used.ResourceVersion})
	default:
		return used, refusal{}, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	t.sure = err == nil
	return used, refusal{}, err
}

// putBack adds a hold that someone has removed, unless the limiter asks for a wait.
func (k *Keeper) putBack(ctx context.Context, ref ledger.Ref, used *summary) (_ *summary, wait time.Duration, err error) {
	key := limiter.Key{Kind: ref.GroupKind(), ObjectKey: ref.Key()}
	if wait := k.opts.Limiter.Wait(key, limiter.Undo); wait > 0 {
		return used, wait, nil
	}
	after, err := k.writeByVersion(ctx, ref, used, edit{hold: new(true)})
	if err == nil && k.opts.Limiter.Charge(key, limiter.Undo) {
		k.opts.Contested(ctx, &used.PartialObjectMetadata, limiter.Report{Fields: []string{"metadata.finalizers"}})
	}
	return after, 0, err
}
