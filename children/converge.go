package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
			ready, err := r.readiness(wants)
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

// applyAll plans and writes until no child can move on. It reports whether Desired must
// be asked again.
func (r *run) applyAll(ctx context.Context, wants []want) (again bool, err error) {
	r.written = map[childKey]bool{}
	again, err = r.claim(ctx, wants)
	for !again && err == nil {
		p := makePlan(r.situations(wants))
		if p.checkParent {
			if err := r.inventory.checkParent(ctx); err != nil {
				return false, err
			}
		}
		r.applied = true
		surprised, moved := r.carryOut(ctx, wants, p)
		if surprised {
			_, err = r.claim(ctx, wants)
			return true, err
		}
		if !moved || r.inventory.postponed > 0 {
			break
		}
	}
	return again, err
}

func (r *run) situations(wants []want) []situation {
	in := r.inventory
	r.waiting, r.retry = map[childKey]string{}, ctrlkit.Done()
	situations := make([]situation, len(wants))
	for i, w := range wants {
		live := in.live[w.key]
		s := situation{
			kind: w.kind, exists: live != nil, existedBefore: in.memory.records[w.key].uid != "",
			retained: w.retained, failed: in.failed[w.key] != nil, refusedInPlace: r.refusedInPlace[w.key],
		}
		if s.exists {
			s.terminating = live.GetDeletionTimestamp() != nil
			s.upToDate = r.written[w.key] || r.upToDate(w)
			s.needsMarks = !r.written[w.key] && in.family.repairs(live, w.key, w.retained) != nil
		}
		if s.exists && w.kind.MaxUnavailable > 0 {
			s.ready, _, _ = isReady(w, live) // one that has failed is not ready
		}
		if s.upToDate || s.exists && w.kind.Update == OnDelete {
			in.noteAsDesired(w)
		} else {
			s.limited = r.isLimited(w.key, w.body)
		}
		situations[i] = s
	}
	return situations
}

// carryOut makes the writes of a plan. moved means that another plan may get further.
func (r *run) carryOut(ctx context.Context, wants []want, p plan) (surprised, moved bool) {
	var namespaces, creates, updates []want
	moves := make(map[childKey]move, len(wants))
	for i, w := range wants {
		switch m := p.moves[i]; {
		case m == leave, m == awaitPeace:
			continue
		case m == awaitTurn:
			r.waiting[w.key] = w.key.String() + waitsForTurn
		case m == create && w.key.kind == namespaceKind:
			namespaces = append(namespaces, w)
		case m == create:
			creates = append(creates, w)
		default:
			updates = append(updates, w)
		}
		moves[w.key] = p.moves[i]
	}
	// Creates go first: one that finds its name taken puts the other bodies in doubt. But a
	// set too large for one pass would then find names taken for ever, and take none over.
	phases := [][]want{namespaces, creates, updates}
	if r.inventory.memory.ranOutOfTime {
		phases = [][]want{updates, namespaces, creates}
	}
	refusals := len(r.refusedInPlace)
	for _, phase := range phases {
		if r.write(ctx, phase, moves) {
			return true, true
		}
	}
	wrote := len(namespaces)+len(creates)+len(updates) > 0
	return false, len(r.refusedInPlace) > refusals || wrote && slices.Contains(p.moves, awaitTurn)
}

// write makes the moves of some children, and reports whether any met a surprise.
func (r *run) write(ctx context.Context, wants []want, moves map[childKey]move) (surprised bool) {
	in := r.inventory
	tasks, charges := make([]task, len(wants)), make([]func(*unstructured.Unstructured), len(wants))
	for i, w := range wants {
		live := in.live[w.key]
		tasks[i] = task{w.key, func(ctx context.Context) outcome { return r.executor.make(ctx, moves[w.key], w, live) }}
		charges[i] = in.charging(ctx, w.key, w.body)
	}
	for i, o := range in.perform(ctx, tasks) {
		switch key := tasks[i].key; {
		case o.err != nil:
		case o.surprise:
			surprised = true
			delete(r.refusedInPlace, key) // that was said of what was there before
		case o.refusedInPlace:
			r.refusedInPlace[key] = true
		default:
			r.written[key] = true
			charges[i](o.live)
			in.noteAsDesired(wants[i])
		}
	}
	return surprised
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
