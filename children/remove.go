package children

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
)

func (r *run) removeAll(ctx context.Context) (ctrlkit.Action, error) {
	// Until the collector has stripped the references, only the parent shows that
	// they are to be orphaned. Afterwards only the children do.
	orphaning := r.object.GetDeletionTimestamp() != nil && slices.Contains(r.object.GetFinalizers(), metav1.FinalizerOrphanDependents)
	doomed := func(key childKey) bool { return !orphaning || !r.referencedBy(r.live[key]) }

	for range maxRounds {
		if r.remove(ctx, doomed) {
			continue
		}
		r.forget(nil)
		var waits []string
		for _, key := range sortedKeys(r.live) {
			if r.owns(key) && doomed(key) && r.failed[key] == nil && !r.retains(key) {
				waits = append(waits, leaving(key, r.live[key]))
			}
		}
		return waitFor(waits), r.failures()
	}
	return unsettled, r.failures()
}

// remove deletes the set's children that doomed picks, or frees them of the owner
// reference if they are retained. It reports whether it met a surprise.
func (r *run) remove(ctx context.Context, doomed func(childKey) bool) bool {
	var tasks []task
	for key, live := range r.live {
		switch {
		case !doomed(key) || !r.owns(key) || live.GetDeletionTimestamp() != nil:
		case r.retains(key):
			if r.failed[key] == nil && r.repairs(live, key, true) != nil {
				tasks = append(tasks, task{key, func(ctx context.Context) outcome { return r.repair(ctx, key, live, true) }})
			}
		case r.failed[key] == nil:
			tasks = append(tasks, task{key, func(ctx context.Context) outcome { return r.delete(ctx, key, live) }})
		}
	}
	return r.perform(ctx, tasks)
}

// retains asks Retain about a live child. One that cannot be shown to it fails.
func (r *run) retains(key childKey) bool {
	if r.retain == nil {
		return false
	}
	child, err := r.decode(key, r.live[key])
	if err != nil {
		r.failed[key] = err
		return true
	}
	return r.retain(child)
}

func (r *run) delete(ctx context.Context, key childKey, live *unstructured.Unstructured) outcome {
	if err := r.writer.Delete(ctx, live); client.IgnoreNotFound(err) != nil {
		return r.refused(ctx, "delete", key, err)
	}
	r.log(ctx, "Deleted a child", key)
	if goesAtOnce(key, live) {
		return outcome{}
	}
	o := r.read(ctx, key)
	o.untouched = false
	o.surprise = o.live != nil && o.live.GetUID() != live.GetUID()
	return o
}

// goesAtOnce reports whether deleting that very version is known to remove it.
// Pods and Namespaces linger, and so may whatever an extension serves.
func goesAtOnce(key childKey, live *unstructured.Unstructured) bool {
	builtIn := slices.Contains([]string{"", "apps", "autoscaling", "batch", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"}, key.kind.Group)
	return builtIn && len(live.GetFinalizers()) == 0 && key.kind != namespaceKind && key.kind.Kind != "Pod"
}
