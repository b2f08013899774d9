package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// maxRounds bounds how often one pass starts over after a surprise.
const maxRounds = 16

var (
	unsettled     = ctrlkit.Pending("the children are being changed by others", time.Second)
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
)

// run is one call of CreateOrUpdate or Delete. It joins the three parts of a set: what
// exists, the plan, and carrying it out. Only its goroutine calls the author's functions.
type run struct {
	inventory *inventory
	executor  executor
	parent    client.Object
	// retain may be nil.
	retain func(client.Object) bool

	// refusedInPlace holds the children that can only be replaced.
	refusedInPlace map[childKey]bool
	// races holds the writes that have met a newer version of their child.
	races map[childKey]race
	// written holds the children that this round has brought up to date.
	written map[childKey]bool
	// waiting says why a change that a child needs is not made yet.
	waiting map[childKey]string
	// asked is the action that Desired last returned with no error.
	asked ctrlkit.Action
	// retry is the end of the first of the limiter's waits.
	retry ctrlkit.Action
	// applied is set once Desired was acted on.
	applied bool
}

// converge asks desired and acts on the answer. Whenever the server turns out to
// hold something that desired did not see, such as a password from before the
// child was marked, it asks again before it overwrites anything.
func (r *run) converge(ctx context.Context, desired func(Observed) ([]client.Object, ctrlkit.Action, error)) (ctrlkit.Action, error) {
	in := r.inventory
	for range maxRounds {
		have, err := in.observed()
		if err != nil {
			return ctrlkit.Done(), err
		}
		objects, action, err := desired(have)
		if err != nil {
			return action, err
		}
		r.asked = action
		wants, wanted, err := r.prepare(ctx, objects)
		if err != nil {
			return ctrlkit.Done(), err
		}
		_, incomplete := action.Pending()
		if err := in.checkSoleUser(ctx, wanted, incomplete); err != nil {
			return ctrlkit.Done(), err
		}
		again, err := r.applyAll(ctx, wants)
		if errors.Is(err, errParentLeaving) {
			return ctrlkit.Pending(err.Error(), 0), nil
		}
		if err != nil {
			return ctrlkit.Done(), errors.Join(in.failures(), err)
		}
		again = again || slices.ContainsFunc(wants, r.unpinned)
		if !again && !incomplete && r.allApplied(wants) {
			again = r.remove(ctx, func(key childKey) bool { return !wanted[key] && !r.isLimited(key, nil) }, true)
		}
		if in.postponed > 0 {
			return r.outOfTime()
		}
		if !again {
			in.remember(ctx, wanted)
			in.forget(wanted)
			ready, err := r.readiness(ctx, wants)
			return ctrlkit.Merge(action, ready, r.retry), errkit.Join(in.failures(), err)
		}
	}
	return unsettled, in.failures()
}

// outOfTime ends a call that could not do all its work. That is no failure as long as
// it has done some, so the next pass follows at once.
func (r *run) outOfTime() (ctrlkit.Action, error) {
	in := r.inventory
	if in.completed == 0 {
		err := fmt.Errorf("no child could be dealt with within the pass: raise Config.Timeout or the client's rate limit: %w", context.DeadlineExceeded)
		return ctrlkit.Done(), errors.Join(in.failures(), err)
	}
	return ctrlkit.Pending(fmt.Sprintf("%d children are left for the next pass", in.postponed), -1), in.failures()
}

// claim decides about wanted names that others' objects have, and reports
// whether that adds to what Desired sees.
func (r *run) claim(ctx context.Context, wants []want) (added bool, err error) {
	in := r.inventory
	for _, w := range wants {
		if in.live[w.key] == nil || in.owns(w.key) || in.claimed[w.key] || in.failed[w.key] != nil {
			continue
		}
		in.doubt(w.key)
		switch err := in.mayClaim(ctx, w, r.parent); {
		case errors.Is(err, errParentLeaving):
			return false, err
		case err != nil:
			in.fail(ctx, w.key, outcome{err: err})
		default:
			in.claimed[w.key], added = true, true
		}
	}
	return added, nil
}

// unpinned reports whether the apply took away what Retain went by. The child then
// needs its owner reference, and the set's own write causes no further pass.
func (r *run) unpinned(w want) bool {
	return w.pinned && r.inventory.live[w.key] != nil && !r.retains(w.key)
}

func (r *run) upToDate(w want) bool {
	in := r.inventory
	if apply.Matches(w.body, in.live[w.key], in.server.Manager) {
		return true
	}
	settled := in.memory.records[w.key].settled
	return settled != nil && in.owns(w.key) && *settled == apply.Sum(w.body.Object)
}

func (r *run) allApplied(wants []want) bool {
	in := r.inventory
	return len(in.failed) == 0 && len(r.waiting) == 0 && !slices.ContainsFunc(wants, func(w want) bool {
		return !in.owns(w.key) || in.live[w.key].GetDeletionTimestamp() != nil
	})
}
