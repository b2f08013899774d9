package children

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// maxRounds bounds how often one pass starts over after a surprise.
const maxRounds = 6

var (
	unsettled     = ctrlkit.Pending("the children are being changed by others", time.Second)
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
)

// converge asks desired and acts on the answer. Whenever the server turns out to
// hold something that desired did not see, such as a password from before the
// child was marked, it asks again before it overwrites anything.
func (r *run) converge(ctx context.Context, desired func(Observed) ([]client.Object, ctrlkit.Action, error)) (ctrlkit.Action, error) {
	for range maxRounds {
		have, err := r.observed()
		if err != nil {
			return ctrlkit.Done(), err
		}
		objects, action, err := desired(have)
		if err != nil {
			return action, err
		}
		wants, wanted, err := r.prepare(ctx, objects)
		if err != nil {
			return ctrlkit.Done(), err
		}
		_, incomplete := action.Pending()
		if err := r.checkSoleUser(ctx, wanted, incomplete); err != nil {
			return ctrlkit.Done(), err
		}
		again, err := r.applyAll(ctx, wants)
		if errors.Is(err, errParentLeaving) {
			return ctrlkit.Pending(err.Error(), 0), nil
		}
		if err != nil {
			return ctrlkit.Done(), errors.Join(r.failures(), err)
		}
		again = again || slices.ContainsFunc(wants, r.unpinned)
		if !again && !incomplete && r.allApplied(wants) {
			again = r.remove(ctx, func(key childKey) bool { return !wanted[key] })
		}
		if !again {
			r.remember(ctx, wanted)
			r.forget(wanted)
			ready, err := r.readiness(wants)
			return ctrlkit.Merge(action, ready), errkit.Join(r.failures(), err)
		}
	}
	return unsettled, r.failures()
}

// applyAll reports whether Desired must be asked again.
func (r *run) applyAll(ctx context.Context, wants []want) (again bool, err error) {
	if again, err = r.claim(ctx, wants); again || err != nil {
		return again, err
	}
	var namespaces, creates, updates []task
	risky := false // whether a write might undo the garbage collector's work
	for _, w := range wants {
		live := r.live[w.key]
		switch {
		case r.failed[w.key] != nil:
		case live == nil:
			risky = risky || r.memory.records[w.key].uid != ""
			t := task{w.key, func(ctx context.Context) outcome { return r.create(ctx, w) }}
			if w.key.kind == namespaceKind {
				namespaces = append(namespaces, t)
			} else {
				creates = append(creates, t)
			}
		case live.GetDeletionTimestamp() != nil:
		case w.kind.Update == OnDelete || r.upToDate(w):
			if r.repairs(live, w.key, w.retained) != nil {
				updates = append(updates, task{w.key, func(ctx context.Context) outcome { return r.repair(ctx, w.key, live, w.retained) }})
			}
		case w.kind.Update == Recreate && !w.retained:
			risky = true
			updates = append(updates, task{w.key, func(ctx context.Context) outcome { return r.recreate(ctx, w, live) }})
		default:
			updates = append(updates, task{w.key, func(ctx context.Context) outcome { return r.update(ctx, w, live) }})
		}
	}
	if risky {
		if err := r.checkParent(ctx); err != nil {
			return false, err
		}
	}
	r.applied = true
	// Creates go first: one that finds its name taken puts the other bodies in doubt.
	if !r.perform(ctx, namespaces) && !r.perform(ctx, creates) && !r.perform(ctx, updates) {
		return false, nil
	}
	_, err = r.claim(ctx, wants)
	return true, err
}

// claim decides about wanted names that others' objects have, and reports
// whether that adds to what Desired sees.
func (r *run) claim(ctx context.Context, wants []want) (added bool, err error) {
	for _, w := range wants {
		if r.live[w.key] == nil || r.owns(w.key) || r.claimed[w.key] || r.failed[w.key] != nil {
			continue
		}
		r.doubt(w.key)
		switch err := r.mayClaim(ctx, w); {
		case errors.Is(err, errParentLeaving):
			return false, err
		case err != nil:
			r.failed[w.key] = err
		default:
			r.claimed[w.key], added = true, true
		}
	}
	return added, nil
}

// unpinned reports whether the apply took away what Retain went by. The child then
// needs its owner reference, and the set's own write causes no further pass.
func (r *run) unpinned(w want) bool {
	return w.pinned && r.live[w.key] != nil && !r.retains(w.key)
}

func (r *run) upToDate(w want) bool {
	if apply.Matches(w.body, r.live[w.key], r.writer.Manager) {
		return true
	}
	settled := r.memory.records[w.key].settled
	return settled != nil && r.owns(w.key) && *settled == apply.Sum(w.body.Object)
}

func (r *run) allApplied(wants []want) bool {
	return len(r.failed) == 0 && !slices.ContainsFunc(wants, func(w want) bool {
		return !r.owns(w.key) || r.live[w.key].GetDeletionTimestamp() != nil
	})
}
