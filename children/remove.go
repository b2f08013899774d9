package children

import (
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file prunes children, and removes them all when their set is deleted.

// removeAll goes in waves: the custom resources of a set with CRDs, whose operator may be among the children; the rest; what
// holds data; and the Secrets that may open that. While the parent stays, what cannot be made again is pruned last instead.
func (r *run) removeAll(ctx context.Context) (ctrlkit.Action, error) {
	in := r.inventory
	spared, err := r.orphans(ctx)
	if err != nil {
		return ctrlkit.Done(), err
	}
	goesNow := func(key childKey) bool {
		if in.owns(key) && r.isLeftForHeir(ctx, key) {
			r.keep(key)
		}
		return !r.kept[key]
	}
	hasData := slices.ContainsFunc(slices.Collect(maps.Keys(in.live)), childKey.holdsData)
	for _, inWave := range []func(childKey) bool{
		in.goesFirst,
		func(key childKey) bool { return !key.holdsData() && (!key.isSecret() || !hasData) && goesNow(key) },
		func(key childKey) bool { return key.holdsData() && goesNow(key) },
		goesNow,
	} {
		doomed := func(key childKey) bool { return inWave(key) && !spared(key) }
		settled := r.removeUntilSettled(ctx, false, doomed)
		if in.postponed > 0 {
			return r.outOfTime()
		} else if !settled {
			return unsettled, in.failures()
		}
		if going := r.going(ctx, doomed); len(going)+len(in.failed) > 0 {
			return in.waitUntilGone(going), errors.Join(in.failures(), in.freeClaims(ctx, going))
		}
	}
	r.reportDoubtful(ctx, spared)
	if in.forget(nil); in.mayMove && in.keepsLedger && !in.pass.IsLeaving() {
		return ctrlkit.Done(), in.forgetKinds(ctx, nil) // a step that is torn down needs no connection, and may come back elsewhere
	}
	return ctrlkit.Done(), nil
}

// goesFirst reports whether a child may need an operator among the others in order to go.
func (in *inventory) goesFirst(key childKey) bool {
	return in.kinds[apply.CRD] != nil && isCustom(key.kind)
}

// hasOperator reports whether the set has CRDs, and desires a custom resource or still has one.
func (in *inventory) hasOperator(desired []schema.GroupVersionKind) bool {
	if in.kinds[apply.CRD] == nil {
		return false
	}
	for key := range in.live {
		if isCustom(key.kind) {
			return true
		}
	}
	return slices.ContainsFunc(desired, func(gvk schema.GroupVersionKind) bool { return isCustom(gvk.GroupKind()) })
}

func isCustom(kind schema.GroupKind) bool {
	return kind != apply.CRD && !clientgoscheme.Scheme.IsGroupRegistered(kind.Group)
}

// going returns those of the doomed children that have yet to finish their deletion.
func (r *run) going(ctx context.Context, doomed func(childKey) bool) []childKey {
	in := r.inventory
	return slices.DeleteFunc(sortedKeys(in.live), func(key childKey) bool {
		return !in.owns(key) || !doomed(key) || in.failed[key] != nil || in.live[key].GetDeletionTimestamp() == nil || r.retains(ctx, key)
	})
}

func (in *inventory) waitUntilGone(going []childKey) ctrlkit.Action {
	var waits []string
	for _, key := range going {
		waits = append(waits, leaving(key, in.live[key]))
	}
	in.waitsOn(going)
	return waitFor(waits)
}

// freeClaims deletes the workloads of former sets that mount a claim which is going. Those are swept once Delete is
// done, which it never would be.
func (in *inventory) freeClaims(ctx context.Context, going []childKey) error {
	if !slices.ContainsFunc(going, func(key childKey) bool { return key.kind == apply.Claim }) {
		return nil
	}
	siblings, err := in.siblings(ctx)
	mounting := slices.DeleteFunc(siblings, func(c child.Found) bool {
		volumes, _, _ := unstructured.NestedSlice(c.Object, "spec", "template", "spec", "volumes")
		ofPod, _, _ := unstructured.NestedSlice(c.Object, "spec", "volumes")
		return in.isInTheCode(c.Set) || !slices.ContainsFunc(append(volumes, ofPod...), func(volume any) bool {
			fields, _ := volume.(map[string]any)
			name, _, _ := unstructured.NestedString(fields, "persistentVolumeClaim", "claimName")
			return slices.Contains(going, childKey{apply.Claim, c.GetNamespace(), name})
		})
	})
	_, _, sweepErr := child.Cluster{Parent: in.family.Parent, Writer: in.server, Children: mounting}.Sweep(ctx, false)
	return errors.Join(err, sweepErr)
}

// deletion returns Orphan or Foreground if the parent is known to be deleted so.
func (in *inventory) deletion() metav1.DeletionPropagation {
	return max(in.ledger.Deletion, child.DeletionOf(in.parent))
}

// orphans returns which children are spared because the parent was, or may have been, deleted with the policy Orphan.
func (r *run) orphans(ctx context.Context) (spared func(childKey) bool, err error) {
	in := r.inventory
	how := in.deletion()
	in.inForeground = how == metav1.DeletePropagationForeground
	switch {
	case !object.Terminating(in.parent), in.family.Last, in.inForeground:
		return func(childKey) bool { return false }, nil
	case how == metav1.DeletePropagationOrphan:
		return func(childKey) bool { return true }, r.disownTheLast(ctx)
	}
	// Nobody saw the parent being deleted. A child that has lost its owner reference tells of it, and then those that never had one stay too.
	var evidence []child.Found
	hasUnowned := false
	for key, live := range in.live {
		if in.isMadeForSet(key) {
			evidence, hasUnowned = append(evidence, child.Found{Unstructured: live}), hasUnowned || !in.family.Owns(live) // Retain may have changed its answer
		}
	}
	orphaned := in.family.MayBeOrphaned(how, evidence)
	if here := in.family.Parent; hasUnowned && !orphaned {
		here.Server = ""
		evidence, err = in.othersChildren(ctx, in.home.source, "")
		orphaned = here.MayBeOrphaned(how, evidence)
	}
	return func(key childKey) bool { return orphaned && !in.family.Owns(in.live[key]) }, err
}

// disownTheLast takes the owner reference off the children that the collector has missed, as they came when it was done.
func (r *run) disownTheLast(ctx context.Context) error {
	in := r.inventory
	var tasks []task
	for key, live := range in.live {
		if in.owns(key) && in.family.Owns(live) && child.DeletionOf(in.parent) == "" {
			tasks = append(tasks, task{key, func(ctx context.Context) outcome { return r.executor.disown(ctx, in.kinds[key.kind], key, live) }})
		}
	}
	in.perform(ctx, tasks)
	return in.failures()
}

// reportDoubtful names the children that stay though nobody is known to have asked for that.
func (r *run) reportDoubtful(ctx context.Context, spared func(childKey) bool) {
	in := r.inventory
	var names []string
	for _, key := range sortedKeys(in.live) {
		if in.isMadeForSet(key) && !child.IsRetained(in.live[key]) && (spared(key) || !in.owns(key)) {
			names = append(names, key.String())
		}
	}
	if len(names) > 0 && in.deletion() != metav1.DeletePropagationOrphan {
		in.warn(ctx, "ChildrenKept", "keeps these, since an owner reference has gone as under orphan deletion: %s", child.Few(names))
	}
}

func (r *run) removeUntilSettled(ctx context.Context, pruning bool, doomed func(childKey) bool) (settled bool) {
	for range maxRounds {
		if !r.remove(ctx, pruning, doomed) || r.inventory.postponed > 0 {
			return true
		}
	}
	return false
}

// remove deletes the set's children that doomed picks, or frees them of the owner
// reference if they are retained. It reports whether it met a surprise.
func (r *run) remove(ctx context.Context, pruning bool, doomed func(childKey) bool) (surprised bool) {
	in := r.inventory
	var tasks []task
	var undecided []string
	charges := map[childKey]func(*unstructured.Unstructured){}
	for key, live := range in.live {
		if !in.owns(key) || live.GetDeletionTimestamp() != nil || !doomed(key) {
			continue
		}
		retained := r.retains(ctx, key)
		if !retained && holdsOthers(key) {
			var err error
			if r.shared[key], err = in.holdsOthersChildren(ctx, key); err != nil {
				in.failed[key] = err
			}
			retained = r.shared[key]
		}
		if !retained && in.failed[key] == nil {
			r.checkForEdit(ctx, key)
		}
		if retained && r.retain == nil {
			undecided = append(undecided, key.String())
		}
		switch e, k := r.executor.guarded(r.guardFor(key, nil)), in.kinds[key.kind]; {
		case in.failed[key] != nil:
		case !retained:
			if r.pruned = true; pruning {
				charges[key] = in.charging(ctx, key, nil)
			}
			tasks = append(tasks, task{key, func(ctx context.Context) outcome { return e.delete(ctx, k, key, live, e.propagationFor(key, live)) }})
		case in.family.repairs(live, key, true) != nil:
			tasks = append(tasks, task{key, func(ctx context.Context) outcome { return e.repair(ctx, k, key, live, true) }})
		}
	}
	if slices.Sort(undecided); len(undecided) > 0 {
		in.warn(ctx, "ChildrenKept", "keeps these, since it has no Retain to say that they may go: %s", child.Few(undecided))
	}
	for i, o := range in.perform(ctx, tasks) {
		if o.surprise && o.err == nil {
			surprised = true
			r.noteRace(tasks[i].key, nil)
		} else if charge := charges[tasks[i].key]; charge != nil && o.err == nil {
			charge(o.live)
		}
	}
	return surprised
}
