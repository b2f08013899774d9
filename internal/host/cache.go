package host

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// newCache wraps the author's constructor, or the default one if that is nil.
func (h *Host) newCache(inner cache.NewCacheFunc) cache.NewCacheFunc {
	if inner == nil {
		inner = cache.New
	}
	return func(config *rest.Config, opts cache.Options) (cache.Cache, error) {
		access, err := discovery.New(config, opts.HTTPClient)
		if err != nil {
			return nil, err
		}
		server, err := client.New(config, client.Options{HTTPClient: opts.HTTPClient, Scheme: opts.Scheme, Mapper: opts.Mapper})
		if err != nil {
			return nil, err
		}
		h.informers.Install(&opts)
		made, err := inner(config, opts)
		h.cache = &checkedCache{Cache: made, host: h, server: server, opts: opts, access: access}
		return h.cache, err
	}
}

// settingsFor returns the entry of opts.ByObject for a kind.
func settingsFor(opts cache.Options, kind schema.GroupVersionKind) cache.ByObject {
	for obj, settings := range opts.ByObject {
		if gvk, err := apiutil.GVKForObject(obj, opts.Scheme); err == nil && gvk == kind {
			return settings
		}
	}
	return cache.ByObject{}
}

// checkedCache fails at once on a kind that is missing or forbidden, where a
// plain cache would wait for an informer that can never sync.
type checkedCache struct {
	cache.Cache
	host   *Host
	server client.Reader
	opts   cache.Options
	access *discovery.Client
	// allowed holds the kinds that have passed their check.
	allowed sync.Map
}

func (c *checkedCache) check(ctx context.Context, obj runtime.Object) error {
	kind, err := apiutil.GVKForObject(obj, c.opts.Scheme)
	if err != nil {
		return err
	}
	if _, isList := obj.(client.ObjectList); isList && meta.IsListType(obj) {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	return c.checkKind(ctx, kind)
}

func (c *checkedCache) checkKind(ctx context.Context, kind schema.GroupVersionKind) error {
	if _, ok := c.allowed.Load(kind); ok {
		return nil
	}
	mapping, err := c.access.Mapping(ctx, kind)
	if err != nil {
		return err
	}
	settings := settingsFor(c.opts, kind)
	namespaces := settings.Namespaces
	if namespaces == nil {
		namespaces = c.opts.DefaultNamespaces
	}
	if len(namespaces) == 0 || !discovery.IsNamespaced(mapping) {
		namespaces = map[string]cache.Config{cache.AllNamespaces: {}}
	}
	var failures []error
	for namespace, config := range namespaces {
		// A role may grant only what a field selector names.
		selector := fields.Everything()
		for _, s := range []fields.Selector{c.opts.DefaultFieldSelector, settings.Field, config.FieldSelector} {
			if s != nil {
				selector = s
			}
		}
		if only, ok := selector.RequiresExactMatch("metadata.namespace"); ok && namespace == cache.AllNamespaces {
			namespace = only
		}
		failures = append(failures, c.access.Check(ctx, mapping.Resource, namespace, selector.String()))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	c.allowed.Store(kind, true)
	return nil
}

func (c *checkedCache) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	if object.AsksUncached(opts) {
		return c.server.Get(ctx, key, obj, opts...)
	}
	if err := c.check(ctx, obj); err != nil {
		return err
	}
	missed, err := c.host.informers.Read(reflect.TypeOf(obj), func() error { return c.Cache.Get(ctx, key, obj, opts...) })
	for _, broken := range missed {
		// A cache ignores the namespace in the key of a cluster-scoped object.
		if apierrors.IsNotFound(err) && broken.Meta.Name == key.Name && (broken.Meta.Namespace == "" || broken.Meta.Namespace == key.Namespace) {
			return broken.Err // it exists, and must not be taken for deleted
		}
	}
	return err
}

func (c *checkedCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if object.AsksUncached(opts) {
		return c.server.List(ctx, list, opts...)
	}
	if err := c.check(ctx, list); err != nil {
		return err
	}
	items, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	itemType := reflect.TypeOf(items).Elem().Elem()
	if itemType.Kind() != reflect.Pointer {
		itemType = reflect.PointerTo(itemType)
	}
	missed, err := c.host.informers.Read(itemType, func() error { return c.Cache.List(ctx, list, opts...) })
	missed = slices.DeleteFunc(missed, func(broken decode.Broken) bool { return !maySelect(opts, broken.Meta) })
	if err == nil && len(missed) > 0 {
		return decode.ShortList(missed) // or whoever deletes what a list lacks would take them for gone
	}
	return err
}

// maySelect reports whether a list could include obj. An index cannot be asked about an object
// that does not decode, so a field selector rules none out.
func maySelect(opts []client.ListOption, obj client.Object) bool {
	o := (&client.ListOptions{}).ApplyOptions(opts)
	return (o.Namespace == "" || obj.GetNamespace() == "" || o.Namespace == obj.GetNamespace()) &&
		(o.LabelSelector == nil || o.LabelSelector.Matches(labels.Set(obj.GetLabels())))
}

// GetInformer, like the two below, leaves an error that may pass to the informer's own retries.
func (c *checkedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if err := c.check(ctx, obj); discovery.IsLasting(err) {
		return nil, err
	}
	return c.Cache.GetInformer(ctx, obj, opts...)
}

func (c *checkedCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	if err := c.checkKind(ctx, kind); discovery.IsLasting(err) {
		return nil, err
	}
	return c.Cache.GetInformerForKind(ctx, kind, opts...)
}

func (c *checkedCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	if err := c.check(ctx, obj); discovery.IsLasting(err) {
		return err
	}
	return c.Cache.IndexField(ctx, obj, field, extract)
}

// WaitForCacheSync gives in once the manager is stopping, whose Start would
// otherwise spin for ever on an informer that cannot sync.
func (c *checkedCache) WaitForCacheSync(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.host.running, cancel)()
	return c.Cache.WaitForCacheSync(ctx) || c.host.running.Err() != nil
}
