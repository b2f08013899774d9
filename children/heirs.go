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

// isLeftForHeir reports whether Delete leaves a child to be pruned last. An author who calls Delete from a
// CreateOrUpdate may be about to make a Secret anew, so that is left only in a step that is torn down.
func (r *run) isLeftForHeir(ctx context.Context, key childKey) bool {
	in, isTornDown := r.inventory, link.StepOf(ctx).Lingers != nil
	if in.pass == nil || in.pass.IsLeaving() || in.family.Last || !in.isPrunedLast(key) || key.kind == apply.Secret && !isTornDown {
		return false
	}
	// In another cluster the teardown of the earlier steps would have to wait too, which takes a set that could be the heir.
	mayHaveHeir := isTornDown && in.setting.MayHideSets || slices.ContainsFunc(in.setting.Remote, func(set string) bool { return set != in.family.set })
	return (in.family.Server == "" || !in.family.EarlierGoes || mayHaveHeir) && in.live[key].GetDeletionTimestamp() == nil && !r.retains(ctx, key)
}

// describeLeft says what Delete has left. For children in another cluster it lingers: what is cleaned up next may close the way there.
func (r *run) describeLeft(ctx context.Context) (pruning link.Pruning) {
	in := r.inventory
	mayLinger := in.family.Server != "" && link.StepOf(ctx).Lingers != nil && !child.HasGivenUp(in.parent, in.family.Server)
	var names []string
	for _, key := range sortedKeys(in.live) {
		if in.owns(key) && r.isLeftForHeir(ctx, key) {
			names, pruning.Lingers = append(names, key.String()), pruning.Lingers || mayLinger && !in.memory.spared[key]
		}
	}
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
	pruning.Step, pruning.Run = step.Path, func(ctx context.Context) (again bool, err error) {
		_, err = s.call(link.WithStep(ctx, step), req, isTeardown, func(ctx context.Context, r *run) (ctrlkit.Action, error) {
			r.wanted, r.retainedWants = asked.wanted, asked.retainedWants
			err := r.pruneData(ctx)
			if isTeardown {
				r.noteSpared()
			}
			// The next pass calls Status, forgets a kind, or goes on with a teardown that has lingered.
			again = err == nil && (r.pruned || pruning.Lingers && len(r.waiting) == 0)
			return ctrlkit.Done(), err
		})
		return again, err
	}
	pass.PruneLast(pruning)
	return nil
}

// pruneData deletes the children that are pruned last and are not wanted.
func (r *run) pruneData(ctx context.Context) error {
	if !r.removeUntilSettled(ctx, true, func(key childKey) bool {
		return r.inventory.isPrunedLast(key) && !r.wanted[key] && !r.isNeededInThisPass(key) && !r.isLimited(key, nil)
	}) {
		return errors.Join(errors.New("a child that is to be pruned keeps being changed by others"), r.inventory.failures())
	}
	return r.inventory.failures()
}

// noteSpared follows the pruning of a teardown.
func (r *run) noteSpared() {
	in := r.inventory
	in.memory.spared = map[childKey]bool{}
	for key := range in.live {
		if r.shared[key] || r.isNeededInThisPass(key) {
			in.memory.spared[key] = true
		}
	}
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
