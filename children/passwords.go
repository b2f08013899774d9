package children

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// This file finds the Secrets that foreground deletion must not take before the data that they may open.

// passwordsAmong returns those Secrets. One that has its second owner keeps it: the data may be yet
// to be pruned, or left out by a Desired that is pending.
func (in *inventory) passwordsAmong(ctx context.Context, wants []want) (passwords map[childKey]bool, err error) {
	passwords = map[childKey]bool{}
	var others []childKey
	for _, w := range wants {
		if !w.key.isSecret() || !in.family.isOwned(w.key, w.retained) {
			continue
		}
		if live := in.live[w.key]; live != nil && child.IsAnchored(live) {
			passwords[w.key] = true
		} else {
			others = append(others, w.key)
		}
	}
	hasData := slices.ContainsFunc(wants, func(w want) bool { return w.key.holdsData() && !w.retained })
	if !hasData && len(others) > 0 {
		hasData, err = in.isBesideUnorderedData(ctx)
	}
	for _, key := range others {
		passwords[key] = hasData
	}
	return passwords, err
}

// unorderedData returns the kinds of one set that hold data, unless a graph knows whether they come after another set.
func (in *inventory) unorderedData(of string, entry ledger.Set, other string) []schema.GroupVersionKind {
	declared := in.setting.Sets
	return slices.DeleteFunc(entry.GVKs(), func(kind schema.GroupVersionKind) bool {
		isOrdered := declared[other] != nil && (slices.Contains(declared[of], kind) || slices.Contains(in.setting.Remote, of))
		return isOrdered || !apply.HoldsData(kind.GroupKind())
	})
}

// isBesideUnorderedData reports whether another set has such data, and does not retain it. Data in another cluster
// counts in any case, since only its own set can look there.
func (in *inventory) isBesideUnorderedData(ctx context.Context) (bool, error) {
	watched, isWatched := in.source.(viewSource)
	if !isWatched || !in.keepsLedger {
		return false, nil
	}
	nearby := map[string]ledger.Set{}
	for name, entry := range in.pass.Ledger().Sets {
		switch kinds := in.unorderedData(name, entry, in.family.set); {
		case name == in.family.set || len(kinds) == 0:
		case entry.Server != "":
			return true, nil
		default:
			nearby[name] = ledger.Set{}.With(kinds...)
		}
	}
	found, _, err := in.family.Recorded(ctx, watched.Visit, nearby)
	return slices.ContainsFunc(found, func(c child.Found) bool { return !child.IsRetained(c.Unstructured) }), err
}

// announceData asks for another pass once the set has new data of that sort, since the sets with Secrets may have had their turn.
func (in *inventory) announceData() {
	var now []types.UID
	for key, live := range in.live {
		if key.holdsData() && in.owns(key) && (!child.IsRetained(live) || in.family.Server != "") {
			now = append(now, live.GetUID())
		}
	}
	if len(now) == 0 || !in.keepsLedger {
		in.memory.announced = nil
		return
	}
	before := in.memory.announced
	if in.memory.announced = sets.New(now...); before.HasAll(now...) {
		return
	}
	entries := in.pass.Ledger().Sets
	for name, entry := range entries {
		hasSecrets := slices.ContainsFunc(entry.GVKs(), func(kind schema.GroupVersionKind) bool { return childKey{kind: kind.GroupKind()}.isSecret() })
		if hasSecrets && name != in.family.set && len(in.unorderedData(in.family.set, entries[in.family.set], name)) > 0 {
			in.pass.Repeat()
			return
		}
	}
}
