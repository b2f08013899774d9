package children

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// errParentLeaving means that the pass runs on a parent that is out of date.
var errParentLeaving = errors.New("the parent is being deleted")

// owns reports whether the object of that name is provably this set's child.
func (in *inventory) owns(key childKey) bool {
	live := in.live[key]
	if live == nil {
		return false
	}
	if parent, set, ok := proofOn(live, key); ok {
		if parent != in.family.uid || set != in.family.set {
			return false
		}
	} else if uid := in.memory.records[key].uid; uid == "" || uid != live.GetUID() {
		return false
	}
	// Orphan deletion takes the reference and leaves every other mark.
	return !in.family.canOwn(key) || in.family.referencedBy(live) || annotation(live, retainedAnnotation) != ""
}

// mayClaim says why the object that has a wanted child's name, and is not the
// set's own, cannot be taken over. It returns nil if it can.
func (in *inventory) mayClaim(ctx context.Context, w want, owner metav1.Object) error {
	live := in.live[w.key]
	parent, set, proven := proofOn(live, w.key)
	refs := live.GetOwnerReferences()
	stranger := slices.IndexFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID != in.family.uid })

	switch {
	case proven && parent == in.family.uid && set != in.family.set:
		return fmt.Errorf("%s belongs to set %q of the same parent: to move it to set %q, stop desiring it there, or remove its annotation %s", w.key, set, in.family.set, childAnnotation)
	case metav1.IsControlledBy(live, owner):
		return nil // a hand-written operator made it, or its marks were stripped
	case !proven && (w.retained || !in.family.canOwn(w.key)) && apply.AppliedBy(live, in.server.Manager):
		return nil
	}
	if proven && parent == in.family.uid || w.kind.Adopt {
		// It may be an orphan of this very parent, whose deletion the cache has yet to show.
		if err := in.checkParent(ctx); err != nil {
			return err
		}
	}
	if stranger >= 0 {
		return fmt.Errorf("%s already exists and belongs to %s %s (UID %s): give the child another name", w.key, refs[stranger].Kind, refs[stranger].Name, refs[stranger].UID)
	}
	if proven && parent != in.family.uid {
		if err := in.checkAbandoned(ctx, live, parent); err != nil {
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
func (in *inventory) checkAbandoned(ctx context.Context, live *unstructured.Unstructured, uid types.UID) error {
	parent, ok := parentOn(live)
	if !ok {
		return fmt.Errorf("belongs to a parent with UID %s: if that is gone, remove the annotation %s", uid, childAnnotation)
	}
	if parent == in.family.parent {
		return nil // a predecessor
	}
	gvk := in.family.parentKind
	if parent.kind != in.family.parent.kind {
		versions, err := in.source.servedAt(ctx, parent.kind)
		if err != nil {
			return fmt.Errorf("was made for %s, whose kind cannot be discovered: %w", parent, err)
		}
		if len(versions) == 0 {
			return nil
		}
		gvk = parent.kind.WithVersion(versions[0])
	}
	owner, err := in.server.Get(ctx, apply.Named(gvk, parent.objectKey()))
	switch {
	case err != nil:
		return fmt.Errorf("was made for %s, which cannot be read: %w", parent, err)
	case owner != nil && owner.GetUID() == uid:
		return fmt.Errorf("belongs to %s: give the child another name", parent)
	}
	return nil
}

// checkParent makes sure, once in a call, that the parent is neither gone nor terminating. It asks the
// server, since the collector's work on the children can reach their watch before its cause reaches the parent's.
func (in *inventory) checkParent(ctx context.Context) error {
	if in.parentStays || in.pass == nil {
		return nil
	}
	parent, err := in.server.Get(ctx, apply.Named(in.family.parentKind, in.family.parent.objectKey()))
	if err != nil {
		return fmt.Errorf("read %s: %w", in.family.parent, err)
	}
	if in.parentStays = parent != nil && parent.GetUID() == in.family.uid && parent.GetDeletionTimestamp() == nil; !in.parentStays {
		return errParentLeaving
	}
	return nil
}
