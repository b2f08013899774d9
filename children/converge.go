package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

const (
	// maxRounds bounds how often one call asks Desired.
	maxRounds = 16
	// maxWrites bounds how often it brings one child up to date with no news of the others.
	maxWrites = 2
)

var unsettled = ctrlkit.Pending("the children are being changed by others", time.Second)

// run is one call of CreateOrUpdate or Delete. It joins the three parts of a set: what
// exists, the plan, and carrying it out. Only its goroutine calls the author's functions.
type run struct {
	inventory *inventory
	executor  executor
	// retain may be nil.
	retain func(client.Object) bool
	// reread reads the parent from the server, once. It is nil where no edit could keep a child.
	reread func() (edit, error)

	// wanted holds the names that Desired last returned, and retainedWants those of them that are retained.
	wanted        map[childKey]bool
	retainedWants []childKey
	// shared holds the retained children that another parent keeps up to date.
	shared map[childKey]bool
	// refusedInPlace holds the children that can only be replaced.
	refusedInPlace map[childKey]bool
	// races holds the writes that have met a newer version of their child.
	races map[childKey]race
	// written holds the children that this round has brought up to date, and writes counts how often the call has.
	written map[childKey]bool
	writes  map[childKey]int
	// othersWritten counts, for each child, how many had been written before its last write.
	othersWritten map[childKey]int
	// waiting says why a change that a child needs is not made yet.
	waiting map[childKey]string
	// asked is the action that Desired last returned with no error.
	asked ctrlkit.Action
	// retry is the end of the first wait that no event ends.
	retry ctrlkit.Action
	// applied is set once Desired was acted on, and pruned once a child was deleted.
	applied, pruned bool
	// kept holds the children that are left to be pruned last, and keepsData is set if one of them holds data.
	kept      map[childKey]bool
	keepsData bool
}

func newRun(in *inventory) *run {
	return &run{
		inventory: in, executor: executor{family: &in.family, writer: in.server}, waiting: map[childKey]string{},
		shared: map[childKey]bool{}, refusedInPlace: map[childKey]bool{}, races: map[childKey]race{}, writes: map[childKey]int{},
		othersWritten: map[childKey]int{}, kept: map[childKey]bool{},
	}
}

// converge asks desired and acts on the answer. Whenever the server turns out to hold something that
// desired did not see, such as a password from before the child was marked, it asks again before
// it overwrites anything. It also asks again after each stage that wrote.
func (r *run) converge(ctx context.Context, desired func(Observed) ([]client.Object, ctrlkit.Action, error)) (ctrlkit.Action, error) {
	in := r.inventory
	for range maxRounds {
		have, err := r.observed()
		if err != nil {
			return ctrlkit.Done(), err
		}
		objects, action, err := desired(have)
		if err != nil {
			return action, errkit.Join(in.failures(), err)
		}
		r.asked = action
		_, incomplete := action.Pending()
		wants, again, err := r.prepare(ctx, objects)
		if err == nil && !again {
			again, err = r.act(ctx, wants, incomplete)
		}
		switch {
		case errors.Is(err, errParentLeaving):
			return ctrlkit.Pending(err.Error(), 0), nil
		case err != nil:
			return ctrlkit.Done(), errkit.Join(in.failures(), err)
		case in.postponed > 0:
			return r.outOfTime()
		case !again:
			in.remember(ctx, r.wanted)
			if in.forget(r.wanted); !incomplete && len(in.failed) == 0 {
				err = in.forgetKinds(ctx, r.wanted)
			}
			ready, unready := r.readiness(ctx, wants)
			return ctrlkit.Merge(action, ready, r.retry), errkit.Join(in.failures(), unready, err)
		}
	}
	return unsettled, in.failures()
}

// act applies and prunes, and reports whether Desired must be asked again.
func (r *run) act(ctx context.Context, wants []want, incomplete bool) (again bool, err error) {
	in := r.inventory
	if err := in.checkSoleUser(ctx, r.wanted, incomplete); err != nil {
		return false, err
	}
	if err := in.recordKinds(ctx); err != nil {
		return false, err
	}
	in.checkSoleSet(r.wanted)
	if again, err = r.applyAll(ctx, wants); again || err != nil || incomplete || !r.allApplied(wants) {
		return again, err
	}
	r.kept, r.keepsData = map[childKey]bool{}, false
	first := func(key childKey) bool { return !r.wanted[key] && in.goesFirst(key) }
	if r.remove(ctx, true, func(key childKey) bool { return first(key) && !r.isLimited(key, nil) }) {
		return true, nil
	}
	if in.kinds[apply.CRD] != nil {
		if going := r.going(ctx, first); len(going)+len(in.failed) > 0 {
			r.retry = ctrlkit.Merge(r.retry, in.waitUntilGone(going))
			return false, nil
		}
	}
	for _, inWave := range []func(childKey) bool{childKey.holdsData, childKey.isSecret} {
		for key := range in.live {
			if inWave(key) && !r.wanted[key] && in.owns(key) && in.live[key].GetDeletionTimestamp() == nil && r.isPrunedLast(key) && !r.retains(ctx, key) {
				r.keep(key)
			}
		}
	}
	return r.remove(ctx, true, func(key childKey) bool { return !r.wanted[key] && !r.kept[key] && !r.isLimited(key, nil) }), nil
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

// isWrittenOut reports whether a child has had its writes, and no other has had its first since.
func (r *run) isWrittenOut(key childKey) bool {
	return r.writes[key] >= maxWrites && r.othersWritten[key] == len(r.writes)
}

func (r *run) upToDate(w want) bool {
	in := r.inventory
	// A Desired that never returns the same must not keep the call writing.
	if r.written[w.key] || r.shared[w.key] || r.isWrittenOut(w.key) || apply.Matches(w.body, in.live[w.key], in.server.Manager) {
		return true
	}
	settled := in.memory.records[w.key].settled
	return settled != nil && in.owns(w.key) && *settled == apply.Sum(w.body.Object)
}

func (r *run) isApplied(w want) bool {
	live := r.inventory.live[w.key]
	return r.inventory.failed[w.key] == nil && live != nil && live.GetDeletionTimestamp() == nil
}

func (r *run) allApplied(wants []want) bool {
	return len(r.inventory.failed) == 0 && len(r.waiting) == 0 && !slices.ContainsFunc(wants, func(w want) bool { return !r.isApplied(w) })
}
