package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// errParentLeaving means that the pass runs on a parent that is out of date.
var errParentLeaving = errors.New("the parent is being deleted")

// isMadeForSet reports whether the object of that name was provably made for this set.
func (in *inventory) isMadeForSet(key childKey) bool {
	live := in.live[key]
	if live == nil {
		return false
	}
	if set, ours := in.family.SetOf(live); ours {
		return set == in.family.set
	}
	_, _, proven := child.ProofOn(live)
	uid := in.memory.records[key].uid
	return !proven && uid != "" && uid == live.GetUID()
}

// owns reports whether it still is the set's child.
func (in *inventory) owns(key childKey) bool {
	return in.isMadeForSet(key) && (!in.family.HasLost(in.live[key]) || in.inForeground && child.IsAnchored(in.live[key]))
}

// claim decides about wanted names that others' objects have, and reports
// whether that adds to what Desired sees.
func (r *run) claim(ctx context.Context, wants []want) (added bool, err error) {
	in := r.inventory
	for _, w := range wants {
		if in.live[w.key] == nil || in.owns(w.key) || in.claimed[w.key] || r.shared[w.key] || in.failed[w.key] != nil {
			continue
		}
		if r.shared[w.key], err = in.isSharedWithAnother(ctx, w); r.shared[w.key] {
			added = true
			continue
		}
		if in.doubt(w.key); err == nil {
			err = in.mayClaim(ctx, w)
		}
		switch {
		case errors.Is(err, errParentLeaving):
			return false, err
		case err != nil:
			in.fail(ctx, w.key, outcome{err: err})
		default:
			in.claimed[w.key], added = true, true
		}
	}
	return added, nil
}

// mayShare reports whether other parents may retain the same object.
func (w want) mayShare() bool { return w.retained && holdsOthers(w.key) }

// isSharedWithAnother reports whether another parent retains the object too, and has the keeping of it. That is
// the first, and only once it has gone and there is something to change, the next.
func (in *inventory) isSharedWithAnother(ctx context.Context, w want) (bool, error) {
	live := in.live[w.key]
	uid, _, proven := child.ProofOn(live)
	if _, ours := in.family.SetOf(live); !w.mayShare() || !proven || ours || !child.IsRetained(live) {
		return false, nil
	}
	if !slices.ContainsFunc(apply.Differences(w.body, live), func(path object.Path) bool { return !strings.HasPrefix(path[len(path)-1], "ctrlkit.dev/") }) {
		return true, nil
	}
	err := in.checkAbandoned(ctx, live, uid)
	if errors.Is(err, errAnotherParents) {
		return true, nil
	}
	return false, err
}

// mayClaim says why the object that has a wanted child's name, and is not the
// set's own, cannot be taken over. It returns nil if it can.
func (in *inventory) mayClaim(ctx context.Context, w want) error {
	live := in.live[w.key]
	parent, _, proven := child.ProofOn(live)
	set, ours := in.family.SetOf(live)
	switch {
	case ours && set != in.family.set && !in.isOfThisController(set):
		return fmt.Errorf("%s belongs to set %q of the same parent, which is not known to be this controller's: to move it to set %q, remove its annotation %s",
			w.key, set, in.family.set, child.ProofAnnotation)
	case ours && set != in.family.set && !in.family.HasLost(live):
		return nil
	case metav1.IsControlledBy(live, in.parent):
		return nil // a hand-written operator made it, or its marks were stripped
	case !proven && !in.family.isOwned(w.key, w.retained) && apply.AppliedBy(live, in.server.Manager):
		return nil
	}
	adopt := w.kind.Adopt || w.mayShare() && proven && child.IsRetained(live)
	if ours || adopt {
		// It may be an orphan of this very parent, whose deletion the cache has yet to show.
		if err := in.checkParent(ctx); err != nil {
			return err
		}
	}
	if strangers := in.family.OtherOwners(live); len(strangers) > 0 {
		owner, _ := strangers[0].(map[string]any)
		return fmt.Errorf("%s already exists and belongs to %v %v (UID %v): give the child another name", w.key, owner["kind"], owner["name"], owner["uid"])
	}
	if proven && !ours {
		if err := in.checkAbandoned(ctx, live, parent); err != nil {
			return fmt.Errorf("%s already exists and %w", w.key, err)
		}
	}
	if !adopt {
		return fmt.Errorf("%s already exists and is not this parent's: delete it, give the child another name, or set Kind.Adopt", w.key)
	}
	return nil
}

var errAnotherParents = errors.New("give the child another name")

// checkAbandoned makes sure that the parent which live was made for is gone. A
// child with no owner reference may well have a parent, and two would fight.
func (in *inventory) checkAbandoned(ctx context.Context, live *unstructured.Unstructured, uid types.UID) error {
	parent, ok := parentOn(live)
	if !ok {
		return fmt.Errorf("belongs to a parent with UID %s: if that is gone, remove the annotation %s", uid, child.ProofAnnotation)
	}
	if parent == in.family.parent() {
		return nil // a predecessor
	}
	gvk := in.family.Kind
	if parent.kind != in.family.Kind.GroupKind() {
		versions, err := in.home.source.servedAt(ctx, parent.kind)
		if err != nil {
			return fmt.Errorf("was made for %s, whose kind cannot be discovered: %w", parent, err)
		}
		if len(versions) == 0 {
			return nil
		}
		gvk = parent.kind.WithVersion(versions[0])
	}
	owner, err := apply.Writer{Reader: in.home.reader}.Get(ctx, apply.Named(gvk, parent.objectKey()))
	switch {
	case err != nil:
		return fmt.Errorf("was made for %s, which cannot be read: %w", parent, err)
	case owner != nil && owner.GetUID() == uid:
		return fmt.Errorf("belongs to %s: %w", parent, errAnotherParents)
	}
	return nil
}

// checkParent makes sure, once in a call, that the parent is neither gone nor terminating. It asks the
// server, since the collector's work on the children can reach their watch before its cause reaches the parent's.
func (in *inventory) checkParent(ctx context.Context) error {
	if in.parentStays || in.pass == nil || in.family.Last {
		return nil
	}
	parent, err := apply.Writer{Reader: in.home.reader}.Get(ctx, apply.Named(in.family.Kind, in.family.Key))
	if err != nil {
		return fmt.Errorf("read %s: %w", in.family.parent(), err)
	}
	if in.parentStays = parent != nil && parent.GetUID() == in.family.UID && parent.GetDeletionTimestamp() == nil; !in.parentStays {
		return errParentLeaving
	}
	return nil
}
