package children

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file keeps the set's entry in the parent's ledger, and reads those of its other sets.

func (in *inventory) editEntry(ctx context.Context, edit func(ledger.Set) ledger.Set) error {
	name := in.family.set
	if !in.keepsLedger || slices.Equal(edit(in.ledger.Sets[name]).Kinds, in.ledger.Sets[name].Kinds) {
		return nil
	}
	err := in.pass.EditLedger(ctx, in.parent, func(l *ledger.Ledger, _ bool) error {
		entry, isRecorded := l.Sets[name]
		if isRecorded && entry.Server != in.family.Server {
			return fmt.Errorf("set %q has been recorded in another cluster meanwhile", name)
		}
		entry.Server = in.family.Server
		l.PutSet(name, edit(entry))
		return nil
	})
	in.ledger = in.pass.Ledger()
	return err
}

// recordKinds comes before any child is written, so that none is of a kind that a later release could forget.
func (in *inventory) recordKinds(ctx context.Context) error {
	var kinds []schema.GroupVersionKind
	for _, k := range slices.AppendSeq(slices.Collect(maps.Values(in.kinds)), maps.Values(in.absent)) {
		if k.desired || k.listed && !in.mayMove || !k.listed && in.kinds[k.gvk.GroupKind()] == k {
			kinds = append(kinds, k.gvk)
		}
	}
	for key := range in.live {
		if gvk := in.kinds[key.kind].gvk; in.mayMove && !slices.Contains(kinds, gvk) && in.owns(key) {
			kinds = append(kinds, gvk)
		}
	}
	return in.editEntry(ctx, func(set ledger.Set) ledger.Set { return set.With(kinds...) })
}

// forgetKinds ends the record of each kind that is neither listed nor desired, and has no child.
func (in *inventory) forgetKinds(ctx context.Context, wanted map[childKey]bool) error {
	spare := map[schema.GroupKind]bool{}
	for _, gvk := range in.ledger.Sets[in.family.set].GVKs() {
		if k := cmp.Or(in.kinds[gvk.GroupKind()], in.absent[gvk.GroupKind()]); k != nil && (!k.listed || in.mayMove) && (k.lookErr == nil || k.isUninstalled) {
			spare[gvk.GroupKind()] = true
		}
	}
	if len(spare) == 0 {
		return nil
	}
	for key := range wanted {
		delete(spare, key.kind)
	}
	if len(spare) > 0 {
		if err := in.confirm(ctx); err != nil {
			return err
		}
	}
	for key := range in.memory.records {
		if in.kinds[key.kind] != nil {
			delete(spare, key.kind)
		}
	}
	return in.editEntry(ctx, func(set ledger.Set) ledger.Set {
		kept := slices.DeleteFunc(set.GVKs(), func(gvk schema.GroupVersionKind) bool { return spare[gvk.GroupKind()] })
		set.Kinds = nil
		return set.With(kept...)
	})
}

// isOfThisController reports whether another set of the parent is, or was, one of this controller's.
func (in *inventory) isOfThisController(set string) bool {
	_, recorded := in.ledger.Sets[set]
	return in.pass != nil && (recorded || in.isInTheCode(set)) && in.pass.Book().CheckSetName(in.parent, set) == nil
}

func (in *inventory) isInTheCode(set string) bool {
	return in.setting.Sets[set] != nil || object.Recall[child.Called](in.pass.Scratch())[set]
}

// siblings returns the children of the parent's other sets in the same cluster.
func (in *inventory) siblings(ctx context.Context) ([]child.Found, error) {
	return in.othersChildren(ctx, in.source, in.family.Server)
}

func (in *inventory) othersChildren(ctx context.Context, at source, server string) ([]child.Found, error) {
	watched, isWatched := at.(viewSource)
	if !isWatched || !in.keepsLedger {
		return nil, nil
	}
	found, _, err := in.family.Recorded(ctx, watched.Visit, object.With(in.pass.Ledger().SetsAt(server), in.family.set, ledger.Set{}))
	return found, err
}
