package ensure

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// inventory is the objects of one kind that carry the set's label.
type inventory struct {
	objects map[client.ObjectKey]*unstructured.Unstructured
	err     error
}

// known returns an object from the list that pruning needs anyway, or nil.
func (r *round) known(ctx context.Context, like *unstructured.Unstructured) *unstructured.Unstructured {
	if !slices.Contains(r.pruned, like.GroupVersionKind()) {
		return nil
	}
	return r.inventoryOf(ctx, like.GroupVersionKind()).objects[client.ObjectKeyFromObject(like)]
}

func (r *round) inventoryOf(ctx context.Context, kind schema.GroupVersionKind) *inventory {
	if found := r.inventories[kind]; found != nil {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	found := &inventory{objects: map[client.ObjectKey]*unstructured.Unstructured{}}
	list := func(namespace string) error {
		items := &unstructured.UnstructuredList{}
		items.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := r.writer.Reader.List(ctx, items, client.InNamespace(namespace), client.MatchingLabels{setLabel: r.label})
		for i := range items.Items {
			found.objects[client.ObjectKeyFromObject(&items.Items[i])] = &items.Items[i]
		}
		if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			return nil // a kind that is not served has no objects
		}
		return err
	}
	// An operator that has Roles and no ClusterRole prunes where its objects are.
	var refusal error
	listed := false
	found.err = view.Everywhere(func() []string { return r.namespaces }, func(namespace string) error {
		err := list(namespace)
		listed = listed || err == nil
		// Its Role in one namespace need not cover the kinds that it has in another.
		if apierrors.IsForbidden(err) && namespace != "" && !r.lists(kind.GroupKind(), namespace) {
			return nil
		}
		refusal = cmp.Or(refusal, err)
		return err
	})
	if found.err == nil && !listed {
		found.err = refusal
	}
	r.inventories[kind] = found
	return found
}

// lists reports whether the set has an object of a kind in a namespace.
func (p *plan) lists(kind schema.GroupKind, namespace string) bool {
	return slices.ContainsFunc(p.rest, func(m member) bool {
		id := identityOf(m.body)
		return id.kind == kind && id.key.Namespace == namespace
	})
}

func (r *round) pruneKind(ctx context.Context, kind schema.GroupVersionKind) {
	if ctx.Err() != nil || r.failed[kind.GroupKind()] || holdsOthers(kind.GroupKind()) && len(r.errs) > 0 {
		return
	}
	found := r.inventoryOf(ctx, kind)
	if found.err != nil {
		r.errs = append(r.errs, fmt.Errorf("list %s objects to prune them: %w", kind.Kind, explain(found.err)))
	}
	byName := func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) }
	for _, key := range slices.SortedFunc(maps.Keys(found.objects), byName) {
		if live := found.objects[key]; !r.listed[identityOf(live)] && !r.holdsListed(live) {
			r.attempt(ctx, live, func(ctx context.Context) error { return r.remove(ctx, live) })
		}
	}
}

// holdsListed reports whether deleting live would take a listed object along.
func (r *round) holdsListed(live *unstructured.Unstructured) bool {
	switch identityOf(live).kind {
	case namespaceKind:
		return slices.Contains(r.namespaces, live.GetName())
	case crdKind:
		return slices.ContainsFunc(r.rest, func(m member) bool { return identityOf(m.body).kind == kindDefinedBy(live) })
	default:
		return false
	}
}

func (r *round) remove(ctx context.Context, live *unstructured.Unstructured) error {
	for lost := 0; live != nil; lost++ {
		if answer, _ := autoUpdate(live); !answer || setOf(live) != r.label || live.GetDeletionTimestamp() != nil {
			return nil
		}
		err := r.writer.Delete(ctx, live, "")
		if apierrors.IsNotFound(err) {
			return nil
		}
		if !apply.Raced(err) || lost == attempts {
			return r.note(Deleted, live, err)
		}
		if live, err = r.writer.Get(ctx, live); err != nil {
			return err
		}
	}
	return nil
}
