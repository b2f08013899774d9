package ensure

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// inventory is the objects of one kind that carry the set's label.
type inventory struct {
	objects map[client.ObjectKey]*unstructured.Unstructured
	err     error
	// narrow is set if a list of all namespaces was forbidden.
	narrow bool
}

// fromList returns an object from the list that pruning needs anyway, or nil.
func (r *round) fromList(ctx context.Context, like *unstructured.Unstructured) *unstructured.Unstructured {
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
		items, err := r.list(ctx, kind, namespace)
		for i := range items {
			found.objects[client.ObjectKeyFromObject(&items[i])] = &items[i]
		}
		found.narrow = namespace != ""
		return err
	}
	// An operator that has Roles and no ClusterRole prunes where its objects are.
	var refusal error
	listed := false
	found.err = view.Everywhere(func() []string { return r.known.Namespaces }, func(namespace string) error {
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

// list tries each version of a kind that the client knows, the given one first. A kind that is served at none has no objects.
func (r *round) list(ctx context.Context, kind schema.GroupVersionKind, namespace string) ([]unstructured.Unstructured, error) {
	versions := []string{kind.Version}
	for i := 0; i < len(versions); i++ {
		items := &unstructured.UnstructuredList{}
		items.SetGroupVersionKind(schema.GroupVersionKind{Group: kind.Group, Version: versions[i], Kind: kind.Kind + "List"})
		err := r.writer.Reader.List(ctx, items, client.InNamespace(namespace), client.MatchingLabels{setLabel: r.label})
		if !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
			return items.Items, err
		}
		mappings, err := r.client.RESTMapper().RESTMappings(kind.GroupKind())
		if err != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
		for _, mapping := range mappings {
			if !slices.Contains(versions, mapping.GroupVersionKind.Version) {
				versions = append(versions, mapping.GroupVersionKind.Version)
			}
		}
	}
	return nil, nil
}

// lists reports whether the set has an object of a kind in a namespace.
func (p *plan) lists(kind schema.GroupKind, namespace string) bool {
	return slices.ContainsFunc(p.members(), func(m member) bool {
		id := identityOf(m.body)
		return id.kind == kind && id.key.Namespace == namespace
	})
}

// findUnlisted returns the objects with the set's marks that it no longer lists, and the recorded kinds that it may not look through.
func (r *round) findUnlisted(ctx context.Context) (unlisted []*unstructured.Unstructured, forbidden reach) {
	if len(r.known.Namespaces) > len(r.present.Namespaces) {
		maps.DeleteFunc(r.inventories, func(_ schema.GroupVersionKind, found *inventory) bool { return found.narrow })
	}
	for kinds, i := withRecorded(r.pruned, r.known), 0; i < len(kinds) && ctx.Err() == nil; i++ {
		found := r.inventoryOf(ctx, kinds[i])
		if apierrors.IsForbidden(found.err) && i >= len(r.pruned) {
			logr.FromContextOrDiscard(ctx).Info("Cannot look for objects of a kind that has left the set", "kind", kinds[i].Kind, "reason", found.err.Error())
			forbidden.Kinds = append(forbidden.Kinds, ledger.KindName(kinds[i]))
		} else if found.err != nil && !r.failed[kinds[i].GroupKind()] {
			r.errs = append(r.errs, fmt.Errorf("list %s objects to prune them: %w", kinds[i].Kind, explain(found.err)))
		}
		// What was found through an object goes before that one, which holds the record of it.
		var ofKind []*unstructured.Unstructured
		for _, key := range slices.SortedFunc(maps.Keys(found.objects), func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) }) {
			if live := found.objects[key]; !r.listed[identityOf(live)] && r.isKeptUpToDate(live) {
				ofKind, kinds = append(ofKind, live), withRecorded(kinds, reachOf(live))
			}
		}
		if i < len(r.pruned) {
			unlisted = append(unlisted, ofKind...)
		} else {
			unlisted = append(ofKind, unlisted...)
		}
	}
	return unlisted, forbidden
}

// prune deletes the objects that have left the set, those that hold data last, and returns where it may have objects afterwards.
func (r *round) prune(ctx context.Context) reach {
	// After a failure, a workload may still be on the ConfigMap that has left.
	mayBeInUse := len(r.errs) > 0 && slices.ContainsFunc(r.members(), func(m member) bool { return apply.IsWorkload(identityOf(m.body).kind) })
	unlisted, forbidden := r.findUnlisted(ctx)
	left := r.present.with(forbidden)
	r.recognize(unlisted)
	failed := maps.Clone(r.failed) // an object that could not be applied may be the replacement of one that has left
	for _, dataToo := range []bool{false, true} {
		mayGo := len(r.errs) == 0 || !dataToo
		for _, live := range unlisted {
			kind := identityOf(live).kind
			if apply.HoldsData(kind) != dataToo || !r.isOfThisInstallation(live) {
				continue
			}
			here := reach{Kinds: []string{ledger.KindName(live.GroupVersionKind())}, Namespaces: strings.Fields(live.GetNamespace())}
			if r.known = r.known.with(here); r.isAlsoOthers(reachOf(live)) {
				r.attempt(ctx, live, func(ctx context.Context) error { return r.leaveToOthers(ctx, live) })
			} else if dataToo && !hasKind(r.named, kind) {
				logr.FromContextOrDiscard(ctx).Info("Keeping an object that has left the set, as it holds data and Kinds does not name its kind", "object", identityOf(live).String())
				left = left.with(here)
			} else if mayGo && !failed[kind] && (!mayBeInUse || apply.StageOf(kind) == apply.Stages-1) {
				r.attempt(ctx, live, func(ctx context.Context) error { return r.remove(ctx, live) })
			}
		}
	}
	if len(r.errs) > 0 {
		return r.known
	}
	return left
}

// withRecorded adds the kinds of a record.
func withRecorded(kinds []schema.GroupVersionKind, recorded reach) []schema.GroupVersionKind {
	for _, name := range recorded.Kinds {
		if kind, ok := ledger.ParseKind(name); ok && isRecorded(kind.GroupKind()) {
			kinds = withKind(kinds, kind)
		}
	}
	return kinds
}

// recognize is for a set that has no object in any namespace, and so nothing that says which installation it is. It
// takes the objects that have left it for its own, unless they are of several.
func (r *round) recognize(unlisted []*unstructured.Unstructured) {
	if len(r.known.Namespaces) > 0 {
		return
	}
	var widest, all []string
	for _, live := range unlisted {
		recorded := reachOf(live).Namespaces
		if all = sortedUnion(all, recorded); len(recorded) > len(widest) {
			widest = recorded
		}
	}
	if len(all) > len(widest) {
		r.errs = append(r.errs, fmt.Errorf("the set has no object in any namespace, and cannot tell which of those with its label in %s are of this installation: "+
			"delete them by hand, or keep one object in the set", strings.Join(all, ", ")))
		return
	}
	r.known.Namespaces = widest
}

// holdsWhatStays reports whether deleting live would take along a listed object, or a claim that is not to be pruned.
func (r *round) holdsWhatStays(ctx context.Context, live *unstructured.Unstructured) (bool, error) {
	switch kind := identityOf(live).kind; {
	case kind == apply.CRD:
		return slices.ContainsFunc(r.members(), func(m member) bool { return identityOf(m.body).kind == apply.KindDefinedBy(live) }), nil
	case kind != apply.Namespace:
		return false, nil
	case slices.Contains(r.present.Namespaces, live.GetName()):
		return true, nil
	}
	claims, err := r.list(ctx, apply.Claim.WithVersion("v1"), live.GetName())
	if apierrors.IsForbidden(err) {
		return false, nil // then the set has never had one
	}
	return slices.ContainsFunc(claims, func(claim unstructured.Unstructured) bool { return claim.GetDeletionTimestamp() == nil }), err
}

func (r *round) remove(ctx context.Context, live *unstructured.Unstructured) error {
	if holds, err := r.holdsWhatStays(ctx, live); holds || err != nil {
		return err
	}
	writer := r.writer
	for lost := 0; live != nil && r.isKeptUpToDate(live); lost++ {
		writer.Guard = apply.GuardAfter(lost)
		err := writer.Delete(ctx, live, "")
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
