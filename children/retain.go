package children

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// This file decides which children outlive their parent.

// holdsOthers reports whether deleting a child takes other objects along.
func holdsOthers(key childKey) bool { return key.kind == apply.Namespace || key.kind == apply.CRD }

// isInside reports whether deleting a Namespace or a CRD, whose content is holder, takes the object of that key along.
func isInside(key, outer childKey, holder *unstructured.Unstructured) bool {
	if outer.kind == apply.Namespace {
		return key.namespace == outer.name
	}
	return key.kind == apply.KindDefinedBy(holder)
}

// ask puts a child to Retain. One whose kind is not listed is shown in its Go type too, if the scheme
// has one: a Retain that goes by types must not let a claim go because its kind has left Kinds.
func (r *run) ask(k *kind, key childKey, content *unstructured.Unstructured) (bool, error) {
	forms := []*kind{k}
	if !k.listed {
		typed, _ := r.inventory.client.Scheme().New(k.gvk)
		if example, known := typed.(client.Object); known {
			forms = append(forms, &kind{Kind: Kind{Object: example}})
		}
	}
	for _, form := range forms {
		if decoded, err := form.decode(key, content); err != nil || r.retain(decoded) {
			return true, err
		}
	}
	return false, nil
}

// retainsDesired decides about a desired child, which Desired has returned as obj.
func (r *run) retainsDesired(w want, obj client.Object) (retained bool, err error) {
	in := r.inventory
	switch {
	case r.retain == nil && w.key.holdsData():
		return false, fmt.Errorf("%s %w", w.key, errNoRetain)
	case r.retain == nil:
		if live := in.live[w.key]; live != nil {
			_, ours := in.family.SetOf(live)
			retained = ours && child.IsRetained(live)
		}
		return retained, nil
	case w.body.GroupVersionKind() != w.kind.gvk:
		retained = r.retain(obj)
	default:
		retained, err = r.ask(w.kind, w.key, w.body)
	}
	return retained || in.live[w.key] != nil && r.retainsItself(w.key), err
}

// retainsItself asks Retain about a live child. With none, what holds data or was retained stays. One that cannot be shown to it fails.
func (r *run) retainsItself(key childKey) bool {
	in := r.inventory
	if r.retain == nil {
		return key.holdsData() || child.IsRetained(in.live[key])
	}
	retained, err := r.ask(in.kinds[key.kind], key, in.live[key])
	if err != nil {
		in.failed[key] = err
	}
	return retained
}

// retains reports whether a live child stays, for itself or for what is in it.
func (r *run) retains(ctx context.Context, key childKey) bool {
	if r.shared[key] || r.retainsItself(key) {
		return true
	}
	if !holdsOthers(key) {
		return false
	}
	holds, err := r.holdsRetained(ctx, key, r.inventory.live[key])
	if err != nil {
		r.inventory.failed[key] = err
	}
	return holds || err != nil
}

// holdsRetained reports whether a Namespace or a CRD contains a child of the parent that stays, or is still desired.
func (r *run) holdsRetained(ctx context.Context, outer childKey, holder *unstructured.Unstructured) (bool, error) {
	in := r.inventory
	if slices.ContainsFunc(r.retainedWants, func(key childKey) bool { return isInside(key, outer, holder) }) {
		return true, nil
	}
	for key := range in.live {
		if isInside(key, outer, holder) && !r.wanted[key] && in.isMadeForSet(key) && r.retainsItself(key) {
			return true, nil
		}
	}
	siblings, err := in.siblings(ctx)
	return slices.ContainsFunc(siblings, func(c child.Found) bool {
		key := keyOf(c.GroupVersionKind().GroupKind(), c)
		return isInside(key, outer, holder) && (child.IsRetained(c.Unstructured) || key.holdsData() && !in.isInTheCode(c.Set))
	}), err
}

// holdsOthersChildren asks the server whether a Namespace or a CRD contains children of other parents of this kind, or
// retained ones of any. They may have come while it was retained, and it then stays for them.
func (in *inventory) holdsOthersChildren(ctx context.Context, outer childKey) (bool, error) {
	var kinds []schema.GroupVersionKind
	var all ledger.Set
	inside := []client.ListOption{client.HasLabels{child.UIDLabel}}
	if outer.kind == apply.CRD {
		promised := map[schema.GroupVersionKind]bool{}
		notePromises(in.live[outer], promised)
		kinds = slices.Collect(maps.Keys(promised))
	} else {
		inside = append(inside, client.InNamespace(outer.name))
		for _, set := range in.ledger.SetsAt(in.family.Server) {
			all = all.With(set.GVKs()...)
		}
		for _, k := range in.kinds {
			all = all.With(k.gvk)
		}
		kinds = all.With(apply.Claim.WithVersion("v1")).GVKs()
	}
	for _, gvk := range kinds {
		if _, err := in.source.isNamespaced(ctx, gvk); err != nil && !discovery.IsMissing(err) {
			return false, err
		}
		for page, err := range view.MetadataPages(ctx, in.server.Reader, gvk, inside...) {
			if apierrors.IsForbidden(err) && slices.Contains(all.GVKs(), gvk) && in.kinds[gvk.GroupKind()] == nil {
				in.warn(ctx, "ChildrenKept", "keeps %s, since it may hold retained children of a kind that the parent once had: %v", outer, err)
				return true, nil
			} else if discovery.IsMissing(err) || apierrors.IsForbidden(err) {
				break // then the controller has made none
			} else if err != nil {
				return false, err
			}
			for _, obj := range page.Items {
				uid := types.UID(obj.Labels[child.UIDLabel])
				if uid != in.family.UID && uid != in.family.RestoredFrom && (outer.kind == apply.CRD || obj.Namespace != "") && obj.DeletionTimestamp == nil &&
					(obj.Labels[child.KindLabel] == in.family.Label() || obj.Annotations[child.RetainedAnnotation] != "") {
					return true, nil
				}
			}
		}
	}
	return false, nil
}
