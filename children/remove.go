package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit"
)

func (r *run) removeAll(ctx context.Context) (ctrlkit.Action, error) {
	in := r.inventory
	// Until the collector has stripped the references, only the parent shows that
	// they are to be orphaned. Afterwards only the children do.
	orphaning := r.parent.GetDeletionTimestamp() != nil && slices.Contains(r.parent.GetFinalizers(), metav1.FinalizerOrphanDependents)
	doomed := func(key childKey) bool { return !orphaning || !in.family.referencedBy(in.live[key]) }

	for range maxRounds {
		surprised := r.remove(ctx, doomed, false)
		if in.postponed > 0 {
			return r.outOfTime()
		}
		if surprised {
			continue
		}
		in.forget(nil)
		var waits []string
		for _, key := range sortedKeys(in.live) {
			if in.owns(key) && doomed(key) && in.failed[key] == nil && !r.retains(key) {
				waits = append(waits, leaving(key, in.live[key]))
			}
		}
		return waitFor(waits), in.failures()
	}
	return unsettled, in.failures()
}

// remove deletes the set's children that doomed picks, or frees them of the owner
// reference if they are retained. It reports whether it met a surprise.
func (r *run) remove(ctx context.Context, doomed func(childKey) bool, pruning bool) (surprised bool) {
	in := r.inventory
	var tasks []task
	charges := map[childKey]func(*unstructured.Unstructured){}
	for key, live := range in.live {
		e := r.executor.guarded(r.guardFor(key, nil))
		switch {
		case !in.owns(key) || live.GetDeletionTimestamp() != nil || !doomed(key):
		case r.retains(key):
			if in.failed[key] == nil && in.family.repairs(live, key, true) != nil {
				tasks = append(tasks, task{key, func(ctx context.Context) outcome { return e.repair(ctx, in.kinds[key.kind], key, live, true) }})
			}
		case in.failed[key] == nil:
			if pruning {
				charges[key] = in.charging(ctx, key, nil)
			}
			tasks = append(tasks, task{key, func(ctx context.Context) outcome { return e.delete(ctx, in.kinds[key.kind], key, live, "") }})
		}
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

// retains asks Retain about a live child. One that cannot be shown to it fails.
func (r *run) retains(key childKey) bool {
	if r.retain == nil {
		return false
	}
	in := r.inventory
	child, err := in.kinds[key.kind].decode(key, in.live[key])
	if err != nil {
		in.failed[key] = err
		return true
	}
	return r.retain(child)
}
