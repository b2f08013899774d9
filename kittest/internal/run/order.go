package run

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// An orderedCache lists objects, and gives a controller those that exist at its start,
// in the same order in every run. An informer has them in the order of a Go map, and
// that becomes the order of a pass's writes, and of the first passes after a crash.
type orderedCache struct {
	cache.Cache
	run *run
}

// InOrder returns c itself, unless ctx is that of an operator under Explore.
func InOrder(ctx context.Context, c cache.Cache) cache.Cache {
	if r, ok := playing.Load(testbed.Bubble()); ok && ctx.Value(lifeKey{}) != nil && !r.(*run).Instant {
		return orderedCache{Cache: c, run: r.(*run)}
	}
	return c
}

// List sorts by namespace and name, and only then cuts the list to its limit.
func (c orderedCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := c.Cache.List(ctx, list, append(slices.Clip(opts), client.Limit(0))...); err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	slices.SortFunc(items, func(a, b runtime.Object) int { return strings.Compare(keyOf(a), keyOf(b)) })
	if limit := new(client.ListOptions).ApplyOptions(opts).Limit; limit > 0 {
		items = items[:min(int64(len(items)), limit)]
	}
	return meta.SetList(list, items)
}

func keyOf(cached any) string {
	key, _ := toolscache.MetaNamespaceKeyFunc(cached) // an informer holds only objects that have a key
	return key
}

// GetInformer always takes one round of client-go's poll for a synced cache. The
// scheduler would otherwise decide which controllers start a round before the others.
func (c orderedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	const round = 100*time.Millisecond + time.Microsecond
	over := time.Now().Add(round)
	informer, err := c.Cache.GetInformer(ctx, obj, opts...)
	time.Sleep(time.Until(over))
	if shared, ok := informer.(toolscache.SharedIndexInformer); ok {
		return orderedInformer{SharedIndexInformer: shared, run: c.run}, err
	}
	return informer, err
}

type orderedInformer struct {
	toolscache.SharedIndexInformer
	run *run
}

// AddEventHandlerWithOptions is the method that a controller's sources use.
func (i orderedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	defer time.Sleep(time.Nanosecond) // so that the caller's first look finds the handler synced
	return i.SharedIndexInformer.AddEventHandlerWithOptions(&orderedHandler{next: h, run: i.run, turn: make(chan struct{}, 1)}, opts)
}

// An orderedHandler delays each object of the initial list by its name. Later events wait for them all.
type orderedHandler struct {
	next    toolscache.ResourceEventHandler
	run     *run
	initial sync.WaitGroup
	turn    chan struct{} // keeps calls from overlapping; a wait for a mutex would stop the fake clock
}

func (h *orderedHandler) OnAdd(obj any, isInInitialList bool) {
	if !isInInitialList {
		h.initial.Wait()
		h.next.OnAdd(obj, false)
		return
	}
	h.run.unlisted.Add(1)
	h.initial.Go(func() {
		wire.Stagger(fmt.Sprintf("%T %s", obj, keyOf(obj)))
		h.turn <- struct{}{}
		defer func() { <-h.turn }()
		defer h.run.unlisted.Add(-1)
		h.next.OnAdd(obj, true)
	})
}

func (h *orderedHandler) OnUpdate(old, obj any) {
	h.initial.Wait()
	h.next.OnUpdate(old, obj)
}

func (h *orderedHandler) OnDelete(obj any) {
	h.initial.Wait()
	h.next.OnDelete(obj)
}

// AwaitEvents lets the operator's caches see the writes so far, if the caller is part of a run.
func AwaitEvents() {
	if r, ok := playing.Load(testbed.Bubble()); ok && !r.(*run).Instant {
		wire.AwaitEvents()
	}
}
