package children

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// errParentLeaving means that the pass runs on a parent that is out of date.
var errParentLeaving = errors.New("the parent is being deleted")

// owns reports whether the object of that name is provably this set's child.
func (r *run) owns(key childKey) bool {
	live := r.live[key]
	if live == nil {
		return false
	}
	if parent, set, ok := proofOn(live, key); ok {
		if parent != r.uid || set != r.set {
			return false
		}
	} else if uid := r.memory.records[key].uid; uid == "" || uid != live.GetUID() {
		return false
	}
	// Orphan deletion takes the reference and leaves every other mark.
	return !r.canOwn(key) || r.referencedBy(live) || annotation(live, retainedAnnotation) != ""
}

// mayClaim says why the object that has a wanted child's name, and is not the
// set's own, cannot be taken over. It returns nil if it can.
func (r *run) mayClaim(ctx context.Context, w want) error {
	live := r.live[w.key]
	parent, set, proven := proofOn(live, w.key)
	refs := live.GetOwnerReferences()
	stranger := slices.IndexFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID != r.uid })

	switch {
	case proven && parent == r.uid && set != r.set:
		return fmt.Errorf("%s belongs to set %q of the same parent: to move it to set %q, stop desiring it there, or remove its annotation %s", w.key, set, r.set, childAnnotation)
	case metav1.IsControlledBy(live, r.object):
		return nil // a hand-written operator made it, or its marks were stripped
	case !proven && (w.retained || !r.canOwn(w.key)) && apply.AppliedBy(live, r.writer.Manager):
		return nil
	}
	if proven && parent == r.uid || w.kind.Adopt {
		// It may be an orphan of this very parent, whose deletion the cache has yet to show.
		if err := r.checkParent(ctx); err != nil {
			return err
		}
	}
	if stranger >= 0 {
		return fmt.Errorf("%s already exists and belongs to %s %s (UID %s): give the child another name", w.key, refs[stranger].Kind, refs[stranger].Name, refs[stranger].UID)
	}
	if proven && parent != r.uid {
		if err := r.checkAbandoned(ctx, live, parent); err != nil {
			return fmt.Errorf("%s already exists and %w", w.key, err)
		}
	}
	if !w.kind.Adopt {
		return fmt.Errorf("%s already exists and is not this parent's: delete it, give the child another name, or set Kind.Adopt", w.key)
	}
	return nil
}

// checkAbandoned makes sure that the parent which live was made for is gone. A
// child with no owner reference may well have a parent, and two would fight.
func (r *run) checkAbandoned(ctx context.Context, live *unstructured.Unstructured, uid types.UID) error {
	parent, ok := parentOn(live)
	if !ok {
		return fmt.Errorf("belongs to a parent with UID %s: if that is gone, remove the annotation %s", uid, childAnnotation)
	}
	if parent == r.parent {
		return nil // a predecessor
	}
	gvk := r.parentKind
	if parent.kind != r.parent.kind {
		mapping, err := r.client.RESTMapper().RESTMapping(parent.kind)
		if meta.IsNoMatchError(err) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("was made for %s, whose kind cannot be discovered: %w", parent, err)
		}
		gvk = mapping.GroupVersionKind
	}
	owner, err := r.writer.Get(ctx, apply.Named(gvk, parent.objectKey()))
	switch {
	case err != nil:
		return fmt.Errorf("was made for %s, which cannot be read: %w", parent, err)
	case owner != nil && owner.GetUID() == uid:
		return fmt.Errorf("belongs to %s: give the child another name", parent)
	}
	return nil
}

// checkParent asks the server whether the parent is still there. The collector's
// work on the children can reach their cache before its cause reaches the parent's.
func (r *run) checkParent(ctx context.Context) error {
	if r.parentExists || r.pass == nil {
		return nil
	}
	parent, err := r.writer.Get(ctx, apply.Named(r.parentKind, r.parent.objectKey()))
	if err != nil {
		return fmt.Errorf("read %s: %w", r.parent, err)
	}
	if parent == nil || parent.GetUID() != r.uid || parent.GetDeletionTimestamp() != nil {
		return errParentLeaving
	}
	r.parentExists = true
	return nil
}
