package children

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// kind is a Kind as one run sees it.
type kind struct {
	Kind
	gvk        schema.GroupVersionKind
	namespaced bool
	// views holds what was found, by namespace; "" is all of them.
	views map[string]view
	// narrowed means that only the parent's namespace may be listed.
	narrowed bool
}

// view is the objects that are filed under the parent in one cache.
type view struct {
	objects []*unstructured.Unstructured
	// version is one that the cache had reached before objects were read from it.
	version string
}

const byParent = "parent"

var cachedFamily = link.Family{
	Parent:    parentUIDOf,
	Transform: shareManagedFields,
	Indexers: toolscache.Indexers{byParent: func(obj any) ([]string, error) {
		if uid, ok := parentUIDOf(obj.(client.Object)); ok {
			return []string{string(uid)}, nil
		}
		return nil, nil
	}},
}

// reachKey remembers for a controller whether it may list a kind in all namespaces.
type reachKey struct{ kind schema.GroupVersionKind }

func (r *run) resolve(listed []Kind) ([]*kind, error) {
	var kinds []*kind
	for i, k := range listed {
		gvk, err := r.client.GroupVersionKindFor(k.Object)
		if err != nil {
			return nil, fmt.Errorf("set %q: Kinds[%d] must be a type in the scheme, or carry its apiVersion and kind: %w", r.set, i, err)
		}
		switch first := r.kinds[gvk.GroupKind()]; {
		case first == nil:
			kinds = append(kinds, &kind{Kind: k, gvk: gvk})
			r.kinds[gvk.GroupKind()] = kinds[len(kinds)-1]
		case first.gvk == gvk:
			return nil, fmt.Errorf("set %q lists %s twice in Kinds", r.set, gvk.Kind)
		}
	}
	return kinds, nil
}

// look fills k.views from wherever the set may have children of that kind.
func (r *run) look(ctx context.Context, k *kind) error {
	mapping, err := watches.Mapping(r.client.RESTMapper(), k.gvk)
	// A Request literal may have a fake client, which maps no kind at all.
	if err != nil && (r.pass != nil || !meta.IsNoMatchError(err)) {
		return err
	}
	k.namespaced = err != nil || mapping.Scope.Name() == meta.RESTScopeNameNamespace
	switch {
	case k.namespaced && r.pass != nil && len(r.pass.Namespaces()) > 0:
		return r.lookIn(ctx, k, r.pass.Namespaces()...)
	case !k.namespaced || r.parent.namespace == "":
		return r.lookIn(ctx, k, "")
	}

	everywhere, known := r.reach(k)
	if !known || everywhere {
		// Access that is lost must not narrow the view: children would be forgotten.
		if err = r.lookEverywhere(ctx, k); known || !apierrors.IsForbidden(err) {
			return err
		}
	}
	if err := r.lookIn(ctx, k, r.parent.namespace); err != nil {
		return err
	}
	k.narrowed = true
	if r.pass != nil {
		r.pass.Shared().LoadOrStore(reachKey{k.gvk}, false)
	}
	return nil
}

func (r *run) reach(k *kind) (everywhere, known bool) {
	if r.pass == nil {
		return false, false
	}
	stored, known := r.pass.Shared().Load(reachKey{k.gvk})
	return stored == true, known
}

func (r *run) lookEverywhere(ctx context.Context, k *kind) error {
	if err := r.lookIn(ctx, k, ""); err != nil {
		return err
	}
	k.narrowed = false
	if everywhere, _ := r.reach(k); !everywhere && r.pass != nil {
		r.pass.Shared().Store(reachKey{k.gvk}, true)
	}
	return nil
}

func (r *run) lookIn(ctx context.Context, k *kind, namespaces ...string) error {
	views := make(map[string]view, len(namespaces))
	for _, namespace := range namespaces {
		var err error
		if r.pass == nil {
			views[namespace], err = r.list(ctx, k.gvk, namespace)
		} else {
			views[namespace], err = r.cached(ctx, k.gvk, namespace)
		}
		if err != nil {
			return err
		}
	}
	k.views = views
	return nil
}

func (r *run) cached(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (view, error) {
	spec := watches.Spec{Kind: gvk, Namespace: namespace, Labels: parentKindLabel + "=" + r.kindLabel()}
	store, err := r.pass.Children(ctx, spec, cachedFamily)
	if err != nil {
		return view{}, err
	}
	v := view{version: store.LastStoreSyncResourceVersion()}
	items, err := store.ByIndex(byParent, string(r.uid))
	for _, item := range items {
		v.objects = append(v.objects, item.(*unstructured.Unstructured))
	}
	return v, err
}

func (r *run) list(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (view, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	if err := r.writer.Reader.List(ctx, list, client.InNamespace(namespace), client.MatchingLabels{parentUIDLabel: string(r.uid)}); err != nil {
		return view{}, fmt.Errorf("list children of kind %s: %w", gvk.Kind, err)
	}
	var v view
	for i := range list.Items {
		v.objects = append(v.objects, &list.Items[i])
	}
	return v, nil
}

// uninstalled reports whether the server has the kind at no version, so that no
// child of it can exist. lookErr is why look failed.
func (r *run) uninstalled(ctx context.Context, k *kind, lookErr error) bool {
	mappings, err := r.client.RESTMapper().RESTMappings(k.gvk.GroupKind())
	if err != nil {
		// An aggregated server that is down drops out of discovery, but fails look otherwise.
		return meta.IsNoMatchError(err) && meta.IsNoMatchError(lookErr)
	}
	// The mapper never forgets a kind.
	return !slices.ContainsFunc(mappings, func(m *meta.RESTMapping) bool {
		_, err := r.list(ctx, m.GroupVersionKind, r.parent.namespace)
		return !apierrors.IsNotFound(err)
	})
}

func (k *kind) viewOf(namespace string) (view, bool) {
	v, ok := k.views[""]
	if !ok {
		v, ok = k.views[namespace]
	}
	return v, ok
}

// checkReach refuses a child that the set could not find again after a restart.
func (r *run) checkReach(ctx context.Context, key childKey) error {
	k := r.kinds[key.kind]
	if _, ok := k.viewOf(key.namespace); ok {
		return nil
	}
	if !k.narrowed {
		return fmt.Errorf("namespace %q is not in Config.Namespaces (%s): add it", key.namespace, strings.Join(r.pass.Namespaces(), ", "))
	}
	if err := r.lookEverywhere(ctx, k); err != nil {
		return fmt.Errorf("a child outside the parent's namespace needs access in all namespaces: %w", err)
	}
	return nil
}
