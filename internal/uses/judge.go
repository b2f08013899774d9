package uses

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

const (
	requestTimeout = time.Minute
	// triesByVersion is how often a removal may lose to other writers before it goes by a mark, which needs no version.
	triesByVersion = 2
)

// errOutOfReach ends the judging of an object whose kind may not be watched there.
var errOutOfReach = errors.New("it cannot be watched")

// isInOrder reports whether a used object needs no request. The caller has the lock.
func (k *Keeper) isInOrder(t *target, used *summary) bool {
	return object.HasFinalizer(used, k.holds[0]) && !used.leaving && !used.isMarked() && len(k.usersInCache(t, used, 1)) > 0
}

// judge gives a used object the hold that the claims call for. It returns when to look again, or 0 for never.
func (k *Keeper) judge(ctx context.Context, ref ledger.Ref, t *target) (next time.Duration, err error) {
	used, err := k.current(ctx, ref)
	if apierrors.IsForbidden(err) && !k.isAlwaysWatched(ref) {
		return 0, fmt.Errorf("%w: %w", errOutOfReach, err)
	}
	if used == nil {
		return 0, err
	}
	k.mu.Lock()
	inOrder, isUsed := k.isInOrder(t, used), len(k.usersInCache(t, used, 1)) > 0
	byVersion := (k.seesEveryUser() || !k.kinds[ref.Kind].isClaimed) && t.failures < triesByVersion
	k.mu.Unlock()
	switch {
	case inOrder, !isUsed && !used.held && used.note == "":
		return 0, nil
	case isUsed:
		return k.keepHeld(ctx, ref, t, used)
	case byVersion || !used.held:
		return 0, k.removeByVersion(ctx, ref, t)
	}
	return k.removeByMark(ctx, ref, t, used)
}

// keepHeld looks after an object that has a user in the cache.
func (k *Keeper) keepHeld(ctx context.Context, ref ledger.Ref, t *target, used *summary) (next time.Duration, err error) {
	if used.leaving && used.held {
		return k.explainInCache(ctx, ref, t, used)
	}
	err = k.inTurn(ctx, ref, t, func(ctx context.Context) error {
		used, err := k.current(ctx, ref)
		if used == nil || used.leaving {
			return err
		}
		k.mu.Lock()
		justified, renamed := false, false
		for uid := range t.claimers {
			if u := k.users[uid]; u.keeps(used) {
				justified, renamed = justified || u.justifies(ref), renamed || u.hasCurrentName
			}
			if justified && renamed || used.held && renamed {
				break
			}
		}
		k.mu.Unlock()
		switch {
		case !used.held && justified:
			_, next, err = k.putBack(ctx, ref, used)
		case used.held && !object.HasFinalizer(used, k.holds[0]) && renamed: // no sooner, or Release would miss it
			_, err = k.writeByVersion(ctx, ref, used, edit{hold: new(true)})
		case used.isMarked():
			_, err = k.unmark(ctx, ref, used, false)
		}
		return err
	})
	return next, err
}

// removeByVersion is step 12.
func (k *Keeper) removeByVersion(ctx context.Context, ref ledger.Ref, t *target) error {
	return k.inTurn(ctx, ref, t, func(ctx context.Context) error {
		used, err := k.current(ctx, ref)
		if used == nil || !used.held && used.note == "" {
			return err
		}
		k.mu.Lock()
		isUsed := len(k.usersInCache(t, used, 1)) > 0
		mayBeUsed := used.held && k.kinds[ref.Kind].isClaimed && !k.seesEveryUser()
		t.sure = t.sure && isUsed
		k.mu.Unlock()
		if isUsed || mayBeUsed {
			return errChanged
		}
		_, err = k.writeByVersion(ctx, ref, used, edit{hold: new(false)})
		return err
	})
}

// removeByMark is steps 5 to 7.
func (k *Keeper) removeByMark(ctx context.Context, ref ledger.Ref, t *target, used *summary) (next time.Duration, err error) {
	if !used.isMarked() {
		// A list first, so that an object which another shard uses costs no write.
		if users, err := k.usersOnServer(ctx, ref, used); err != nil || len(users) > 0 {
			return k.explain(ctx, ref, t, used, users, err)
		}
		if err := k.inTurn(ctx, ref, t, func(ctx context.Context) (err error) {
			if used, err = k.current(ctx, ref); used != nil && used.held && !used.isMarked() {
				used, err = k.mark(ctx, ref, used) // step 5
			}
			return err
		}); err != nil || used == nil || !used.isMarked() {
			return 0, err
		}
	}
	users, err := k.usersOnServer(ctx, ref, used) // step 6
	if err != nil {
		return k.explain(ctx, ref, t, used, nil, err)
	}
	err = k.inTurn(ctx, ref, t, func(ctx context.Context) error {
		newest, err := k.current(ctx, ref)
		if newest == nil {
			return err
		}
		if newest.note != used.note {
			return errChanged
		}
		k.mu.Lock()
		release := len(users)+len(k.usersInCache(t, newest, 1)) == 0
		t.sure = t.sure && !release
		k.mu.Unlock()
		used, err = k.unmark(ctx, ref, newest, release) // step 7
		return err
	})
	if err != nil || len(users) == 0 {
		return 0, err
	}
	return k.explain(ctx, ref, t, used, users, nil)
}

// explainInCache is explain for an object that has users here. Other shards must come to the same words.
func (k *Keeper) explainInCache(ctx context.Context, ref ledger.Ref, t *target, used *summary) (time.Duration, error) {
	if since := time.Since(t.noted); since < recheck && !used.isMarked() && (!used.showsInUse || used.namesUsers()) {
		return recheck - since, nil // each of many users that go must not cost a write
	}
	k.mu.Lock()
	users, seesAll := k.usersInCache(t, used, math.MaxInt), k.seesEveryUser()
	k.mu.Unlock()
	if !seesAll {
		if all, err := k.usersOnServer(ctx, ref, used); err == nil && len(all) > 0 {
			users = all
		}
	}
	return k.explain(ctx, ref, t, used, users, nil)
}

// explain says why the hold stays, if the object is waiting to go. It returns when to look again.
func (k *Keeper) explain(ctx context.Context, ref ledger.Ref, t *target, used *summary, users []*user, listErr error) (next time.Duration, err error) {
	var names []string
	for _, u := range users {
		names = append(names, object.Name(u.key))
	}
	slices.Sort(names)
	note := usersPrefix + k.opts.Kind.GVK.Kind + " " + listSome(names, len(names), ", ")
	why := "it is " + note
	if listErr != nil {
		why = "it is unknown whether anything uses it: " + listErr.Error()
	}
	if used.leaving || len(k.opts.Informers.Broken()) > 0 {
		next = recheck // nor does the end of an undecodable user cause an event
	}
	if !used.leaving || len(users) == 0 && listErr == nil {
		return next, listErr
	}
	t.noted = time.Now()
	k.opts.Log.Info("Holding an object that is being deleted", "kind", used.Kind, "object", object.Name(ref.Key()), "why", why)
	k.opts.Recorder.Eventf(&used.PartialObjectMetadata, nil, corev1.EventTypeWarning, status.ReasonInUse, "Hold", "Held by the finalizer %s: %s", k.holds[0], why)
	if listErr != nil || !used.showsInUse && !used.isMarked() || used.note == note {
		return next, listErr
	}
	// Its own controller may have no access to the users, and takes their names from here.
	return next, k.inTurn(ctx, ref, t, func(ctx context.Context) error {
		newest, err := k.current(ctx, ref)
		if newest != nil && newest.held && newest.note != note {
			_, err = k.writeByVersion(ctx, ref, newest, edit{note: note})
		}
		return err
	})
}
