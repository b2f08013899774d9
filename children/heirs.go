package children

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file keeps the children that cannot be made again until every other set has had the chance to take them over.

// isPrunedLast reports whether a child is of that sort. A Secret may have a generated password. It does not wait where no
// data does and no other set can exist, so that such a set can drop a wrong password which keeps its Pods from being ready.
func (r *run) isPrunedLast(key childKey) bool {
	in := r.inventory
	mayMove := in.pass != nil && (in.setting.MayHideSets || max(len(in.setting.Sets), len(in.ledger.Sets)) > 1)
	return key.holdsData() || key.isSecret() && (mayMove || r.keepsData)
}

// keep leaves a child to be pruned last.
func (r *run) keep(key childKey) {
	r.kept[key], r.keepsData = true, r.keepsData || key.holdsData()
}

// isLeftForHeir reports whether Delete leaves a child to be pruned last.
func (r *run) isLeftForHeir(ctx context.Context, key childKey) bool {
	in := r.inventory
	switch {
	case in.pass == nil, in.pass.IsLeaving(), in.family.Last, !r.isPrunedLast(key):
		return false
	case key.isSecret() && (r.keepsData || in.family.LaterDataWaits && in.family.Server == ""): // it may open that data
	case key.isSecret() && (in.family.EarlierGoes || in.setting.Sets[in.family.set] == nil):
		return false // an earlier step's cleanup follows, or the author's own code, and either may need it gone
	case in.family.Server != "" && in.family.EarlierGoes && !in.mayBeNeededThere(ctx):
		return false // that step's teardown may close the way there
	}
	return in.live[key].GetDeletionTimestamp() == nil && !r.retains(ctx, key)
}

// mayBeNeededThere reports whether a set's data in another cluster must outlast its teardown: for a backup that
// has yet to run, or for another set that is in that cluster or may come there.
func (in *inventory) mayBeNeededThere(ctx context.Context) bool {
	isBackupDue := in.isBackupDue(ctx)
	if in.family.IsEarly && isBackupDue {
		return true
	}
	tornDown := object.Recall[link.TornDown](in.pass.Scratch())
	return slices.ContainsFunc(slices.AppendSeq(slices.Clone(in.setting.Remote), maps.Keys(in.ledger.Sets)), func(set string) bool {
		entry, isRecorded := in.ledger.Sets[set]
		return set != in.family.set && (!tornDown[set] || isBackupDue) && (!isRecorded || entry.Server == in.family.Server)
	})
}

// isBackupDue reports whether a BeforeDelete is torn down, or may be, and has not finished.
func (in *inventory) isBackupDue(ctx context.Context) bool {
	for step, switches := range in.setting.Backups {
		if in.ledger.BeforeDelete[step] != ledger.Finished {
			if isOn, err := switches.AnyOn(ctx, in.parent); isOn || err != nil {
				return true
			}
		}
	}
	return false
}

// pruneLast leaves the pruning of such children to the end of the pass, unless no set comes after this call.
func (s Set[T]) pruneLast(ctx context.Context, req *ctrlkit.Request[T], asked *run, isTeardown bool) error {
	pass, step := link.PassOf(req), link.StepOf(ctx)
	if pass == nil || pass.IsLeaving() {
		return asked.pruneData(ctx)
	}
	pruning := link.Pruning{IsTeardown: isTeardown, HasData: asked.keepsData, Run: func(ctx context.Context) (again bool, err error) {
		_, err = s.call(link.WithStep(ctx, step), req, false, func(ctx context.Context, r *run) (ctrlkit.Action, error) {
			r.wanted, r.retainedWants = asked.wanted, asked.retainedWants
			err := r.pruneData(ctx)
			again = r.pruned && err == nil // for Status, and to forget its kind
			return ctrlkit.Done(), err
		})
		return again, err
	}}
	for key := range asked.kept {
		pruning.Names = append(pruning.Names, key.String())
	}
	link.PruningsOf(ctx, pass).Add(isTeardown, pruning)
	return nil
}

// pruneData deletes the children that are pruned last and are not wanted: the data, and only then the Secrets.
func (r *run) pruneData(ctx context.Context) error {
	in, isContested := r.inventory, false
	for _, inWave := range []func(childKey) bool{childKey.holdsData, childKey.isSecret} {
		isSettled := r.removeUntilSettled(ctx, true, func(key childKey) bool {
			if !inWave(key) || r.wanted[key] || r.isNeededInThisPass(key) {
				return false
			}
			isLimited := r.isLimited(key, nil)
			isContested = isContested || isLimited
			return !isLimited
		})
		if isContested = isContested || !isSettled; isContested || len(in.failed) > 0 {
			break
		}
	}
	for key, known := range in.memory.records {
		if known.gone && !r.wanted[key] {
			known.asDesired = state{} // so that the limiter counts the next pruning, if someone makes it again
			in.memory.records[key] = known
		}
	}
	if isContested {
		return errors.Join(errors.New("a child that is to be pruned keeps being changed by others"), in.failures())
	}
	return in.failures()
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
