package children

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// source is where an inventory learns what exists: a running controller, or for a
// Request literal the server. The methods with capitals are those of [link.Pass].
type source interface {
	isNamespaced(ctx context.Context, gvk schema.GroupVersionKind) (bool, error)
	// view returns the objects of a kind that are filed under the parent.
	view(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (view, error)
	// parentStays reports whether the parent is neither gone nor terminating by now.
	parentStays(ctx context.Context) (bool, error)

	ServedAt(ctx context.Context, kind schema.GroupKind) (versions []string, err error)
	Saw(child types.UID, resourceVersion string)
	Rewinds() uint32
	Memory() *sync.Map
	Shared() *sync.Map
	Namespaces() []string
	HasFinalizer() bool
	Holds(client.Object) bool
	Backoff(earlier int) time.Duration
	ReportFight(context.Context, fights.Report)
}

// view is the objects that are filed under the parent in one cache.
type view struct {
	objects []*unstructured.Unstructured
	// version is one that the cache had reached before objects were read from it.
	version string
	// unread names the objects of which store has no copy, as the parent was another shard's.
	unread []client.ObjectKey
	store  *watches.Families
}

// cacheSource reads from the informers of a running controller.
type cacheSource struct {
	link.Pass
	family family
	server apply.Writer
}

func (c cacheSource) isNamespaced(ctx context.Context, gvk schema.GroupVersionKind) (bool, error) {
	mapping, err := c.Mapping(ctx, gvk)
	return err == nil && watches.IsNamespaced(mapping), err
}

func (c cacheSource) view(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (view, error) {
	spec := watches.Spec{Kind: gvk, Namespace: namespace, Labels: parentKindLabel + "=" + c.family.kindLabel()}
	store, version, err := c.Children(ctx, spec, parentUIDOf)
	if err != nil {
		return view{}, err
	}
	v := view{version: version, store: store}
	v.objects, v.unread = store.Of(c.family.uid)
	return v, nil
}

// parentStays asks the server. The collector's work on the children can reach their
// cache before its cause reaches the parent's.
func (c cacheSource) parentStays(ctx context.Context) (bool, error) {
	parent, err := c.server.Get(ctx, apply.Named(c.family.parentKind, c.family.parent.objectKey()))
	if err != nil {
		return false, fmt.Errorf("read %s: %w", c.family.parent, err)
	}
	return parent != nil && parent.GetUID() == c.family.uid && parent.GetDeletionTimestamp() == nil, nil
}

// serverSource lists from the server, and remembers nothing from one call to the next.
type serverSource struct {
	mapper meta.RESTMapper
	reader client.Reader
	parent types.UID
	// namespace is the parent's, the least that the client must have access to.
	namespace string
}

func (s serverSource) isNamespaced(_ context.Context, gvk schema.GroupVersionKind) (bool, error) {
	mapping, err := watches.Mapping(s.mapper, gvk)
	if meta.IsNoMatchError(err) {
		return true, nil // a fake client maps no kind at all
	}
	return err == nil && watches.IsNamespaced(mapping), err
}

func (s serverSource) view(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (view, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	if err := s.reader.List(ctx, list, client.InNamespace(namespace), client.MatchingLabels{parentUIDLabel: string(s.parent)}); err != nil {
		return view{}, fmt.Errorf("list children of kind %s: %w", gvk.Kind, err)
	}
	var v view
	for i := range list.Items {
		v.objects = append(v.objects, &list.Items[i])
	}
	return v, nil
}

// ServedAt tries each version that the mapper knows, since it never forgets one.
func (s serverSource) ServedAt(ctx context.Context, kind schema.GroupKind) (served []string, err error) {
	mappings, err := s.mapper.RESTMappings(kind)
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for _, mapping := range mappings {
		if _, err := s.view(ctx, mapping.GroupVersionKind, s.namespace); !apierrors.IsNotFound(err) {
			served = append(served, mapping.GroupVersionKind.Version)
		}
	}
	return served, nil
}

func (serverSource) parentStays(context.Context) (bool, error)  { return true, nil }
func (serverSource) Saw(types.UID, string)                      {}
func (serverSource) Rewinds() uint32                            { return 0 }
func (serverSource) Memory() *sync.Map                          { return &sync.Map{} }
func (serverSource) Shared() *sync.Map                          { return &sync.Map{} }
func (serverSource) Namespaces() []string                       { return nil }
func (serverSource) HasFinalizer() bool                         { return true }
func (serverSource) Holds(client.Object) bool                   { return false }
func (serverSource) Backoff(int) time.Duration                  { return 0 }
func (serverSource) ReportFight(context.Context, fights.Report) {}
