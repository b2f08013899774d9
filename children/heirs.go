package children

import (
	"context"
	"errors"
	"slices"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file keeps the children that cannot be made again until every other set has had the chance to take them over.

// isPrunedLast reports whether a child is of that sort. A Secret may have a generated password. It does not wait where
// no other set can exist, so that such a set can drop a wrong password which keeps its Pods from being ready.
func (in *inventory) isPrunedLast(key childKey) bool {
	return apply.HoldsData(key.kind) || key.kind == apply.Secret && in.pass != nil && (in.setting.MayHideSets || max(len(in.setting.Sets), len(in.ledger.Sets)) > 1)
}

// isLeftForHeir reports whether Delete leaves a child to be pruned last.
func (r *run) isLeftForHeir(ctx context.Context, key childKey) bool {
	in, isTornDown := r.inventory, link.StepOf(ctx).Lingers != nil
	switch {
	case in.pass == nil, in.pass.IsLeaving(), in.family.Last, !in.isPrunedLast(key):
		return false
	case key.kind == apply.Secret && (!isTornDown || in.family.EarlierGoes):
		// The author has said what follows its deletion, which may need it gone, or be what a step that stays waits for.
		return false
	case in.family.Server != "" && in.family.EarlierGoes:
		// The earlier steps would have to wait too, which takes a set that could be the heir.
		if mayBeHidden := isTornDown && in.setting.MayHideSets; !mayBeHidden && !slices.ContainsFunc(in.setting.Remote, func(set string) bool { return set != in.family.set }) {
			return false
		}
	}
	return in.live[key].GetDeletionTimestamp() == nil && !r.retains(ctx, key)
}

// describeLeft says what Delete has left, and whether it lingers for that. It holds back the teardown of earlier
// steps only for children in another cluster, since that may close the way there.
func (r *run) describeLeft(ctx context.Context) (pruning link.Pruning) {
	in := r.inventory
	mayLinger := link.StepOf(ctx).Lingers != nil && (!in.family.EarlierGoes || in.family.Server != "") && !child.HasGivenUp(in.parent, in.family.Server)
	var names []string
	for _, key := range sortedKeys(in.live) {
		if in.owns(key) && r.isLeftForHeir(ctx, key) {
			names, pruning.Lingers = append(names, key.String()), pruning.Lingers || mayLinger && !in.memory.spared[key]
		}
	}
	pruning.HoldsBack = pruning.Lingers && in.family.EarlierGoes
	pruning.Kept = "the teardown keeps these until the other steps are done, since one may take them over; if one waits for this teardown, " +
		"delete them by hand: " + child.Few(names)
	return pruning
}

// pruneLast leaves the pruning of such children to the end of the pass, unless no set comes after this call.
func (s Set[T]) pruneLast(ctx context.Context, req *ctrlkit.Request[T], asked *run, pruning link.Pruning) error {
	pass, step := link.PassOf(req), link.StepOf(ctx)
	if pass == nil || pass.IsLeaving() {
		return asked.pruneData(ctx)
	}
	isTeardown := pruning.Kept != ""
	pruning.Run = func(ctx context.Context) (again bool, err error) {
		_, err = s.call(link.WithStep(ctx, step), req, isTeardown, func(ctx context.Context, r *run) (_ ctrlkit.Action, err error) {
			r.wanted, r.retainedWants = asked.wanted, asked.retainedWants
			if isTeardown {
				again, err = r.pruneLeft(ctx, pruning)
			} else {
				err = r.pruneData(ctx)
				again = r.pruned && err == nil // for Status, and to forget its kind
			}
			return ctrlkit.Done(), err
		})
		return again, err
	}
	pass.PruneLast(pruning)
	return nil
}

var errContested = errors.New("a child that is to be pruned keeps being changed by others")

// pruneData deletes the children that are pruned last and are not wanted.
func (r *run) pruneData(ctx context.Context) error {
	if !r.removeUntilSettled(ctx, true, func(key childKey) bool {
		return r.inventory.isPrunedLast(key) && !r.wanted[key] && !r.isNeededInThisPass(key) && !r.isLimited(key, nil)
	}) {
		return errors.Join(errContested, r.inventory.failures())
	}
	return r.inventory.failures()
}

// pruneLeft is pruneData for what a teardown has left. It reports whether another pass would get further.
func (r *run) pruneLeft(ctx context.Context, pruning link.Pruning) (again bool, err error) {
	in := r.inventory
	if pruning.HoldsBack {
		if waits, err := in.holdsUncalled(ctx); waits || err != nil {
			return false, err
		}
	}
	err = r.pruneData(ctx)
	in.memory.spared = map[childKey]bool{}
	for key, known := range in.memory.records {
		in.memory.spared[key] = r.shared[key] || in.live[key] != nil && r.isNeededInThisPass(key)
		if known.gone {
			known.asDesired = state{} // so that the limiter counts the next pruning, if someone makes it again
			in.memory.records[key] = known
		}
	}
	if err == nil && pruning.Lingers && len(r.waiting) > 0 {
		err = errContested
	}
	return err == nil && (r.pruned || pruning.Lingers), err
}

// holdsUncalled reports whether a Namespace or a CRD of the set has a child of one whose teardown is held back, and may follow a backup.
func (in *inventory) holdsUncalled(ctx context.Context) (bool, error) {
	siblings, err := in.siblings(ctx)
	called := object.Recall[child.Called](in.pass.Scratch())
	siblings = slices.DeleteFunc(siblings, func(c child.Found) bool { return called[c.Set] || !in.isInTheCode(c.Set) })
	for outer, holder := range in.live {
		if holdsOthers(outer) && in.owns(outer) && !child.IsRetained(holder) && slices.ContainsFunc(siblings, func(c child.Found) bool {
			return isInside(keyOf(c.GroupVersionKind().GroupKind(), c), outer, holder)
		}) {
			return true, nil
		}
	}
	return false, err
}

// isNeededInThisPass reports whether any set has desired something that a child would take along, as a Namespace or a CRD does.
func (r *run) isNeededInThisPass(outer childKey) bool {
	if !holdsOthers(outer) {
		return false
	}
	all := desires{r.inventory.family.place(): r.wanted}
	if pass := r.inventory.pass; pass != nil {
		all = object.Recall[desires](pass.Scratch())
	}
	for set, wanted := range all {
		for key := range wanted {
			if set.server == r.inventory.family.Server && isInside(key, outer, r.inventory.live[outer]) {
				return true
			}
		}
	}
	return false
}
