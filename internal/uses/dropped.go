package uses

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// This file sees to the holds that step 8 would miss at a start, since no watch shows them until a ledger names them.

// IsOutOfSight reports whether ref can have such a hold. k may be nil.
func (k *Keeper) IsOutOfSight(ref ledger.Ref) bool { return k.Counts(ref) && !k.isAlwaysWatched(ref) }

// Dropped returns what next must have in that field to replace the ledger of obj. k may be nil.
func (k *Keeper) Dropped(obj client.Object, next ledger.Ledger) []ledger.Ref {
	if k == nil || len(next.Dropped) == 0 && k.watchesEverything() {
		return next.Dropped
	}
	dropped := sets.New(next.Dropped...)
	stored, _, _ := k.book.Read(obj)
	for _, claim := range stored.Uses {
		if k.IsOutOfSight(claim.Ref) {
			dropped.Insert(claim.Ref)
		}
	}
	for _, claim := range next.Uses {
		dropped.Delete(claim.Ref)
	}
	return slices.SortedFunc(slices.Values(dropped.UnsortedList()), ledger.Ref.Compare)
}

// Unjudged returns those of the refs that a user has dropped whose holds may still be there for its sake,
// and what has failed. Its next pass is asked for when that changes. k may be nil.
func (k *Keeper) Unjudged(uid types.UID, refs []ledger.Ref) (left []ledger.Ref, failure error) {
	if k == nil || len(refs) == 0 {
		return refs, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, ref := range refs {
		if t := k.targets[ref]; t != nil && t.awaits(uid) {
			left, failure = append(left, ref), cmp.Or(failure, t.failure)
		} else if u := k.users[uid]; u == nil || !u.dropped.Has(ref) {
			left = append(left, ref)
		}
	}
	return left, failure
}

func (t *target) awaits(dropper types.UID) bool {
	_, has := t.droppers[dropper]
	return has
}

// replaceDropped has each hold judged that a user has newly dropped. The caller has the lock.
func (k *Keeper) replaceDropped(uid types.UID, old, fresh *user) {
	for ref := range fresh.dropped {
		if !old.dropped.Has(ref) {
			t := k.target(ref)
			if t.droppers == nil {
				t.droppers = map[types.UID]int{}
			}
			t.droppers[uid] = t.rounds
			k.judgeAfter(ref, 0)
		}
	}
	for ref := range old.dropped {
		if t := k.targets[ref]; t != nil && !fresh.dropped.Has(ref) {
			delete(t.droppers, uid)
			k.dropIfUnused(ref)
		}
	}
}

// tellDroppers takes the result of a judgement, and returns whom to wake. The caller has the lock.
func (k *Keeper) tellDroppers(ref ledger.Ref, t *target, err error) (wake []types.UID) {
	if errors.Is(err, errChanged) {
		return nil
	}
	// Anyone can write a claim, so a lack of access must not keep the user. Nor must a kind that has gone, though the keeper tries on.
	isForbidden := apierrors.IsForbidden(err)
	isOver := err == nil || isForbidden || discovery.IsMissing(err)
	if t.failure = err; isOver {
		t.failure = nil
	}
	for uid, since := range t.droppers {
		if since == t.rounds {
			continue // this round may have counted its claim, and another follows
		}
		if isOver {
			delete(t.droppers, uid)
		}
		// A running pass may be about to wait. Otherwise one that still names it has withdrawn its claim, and would only make it again.
		if k.users[uid].waits || k.visited.Has(uid) || isOver && !t.namers.Has(uid) {
			wake = append(wake, uid)
		}
		if record := k.opts.Records.Get(uid); isForbidden && record != nil {
			obj, _ := record.Newest()
			WarnOfHoldLeft(k.opts.Recorder, obj, k.holds[0], fmt.Errorf("take the hold off %s: %w", ref, err))
		}
	}
	return wake
}

// WarnOfHoldLeft tells of a hold that the controller may not remove.
func WarnOfHoldLeft(recorder events.EventRecorder, user client.Object, hold string, refusal error) {
	recorder.Eventf(user, nil, corev1.EventTypeWarning, "HoldLeft", "Release", "Remove the finalizer %s by hand, if it is there: %s", hold, refusal)
}
