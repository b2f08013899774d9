package kittest

import (
	"context"
	"fmt"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// An orderedCache gives a controller the objects that exist at its start in the
// same order in every run. An informer hands them over in the order of a Go map,
// and that becomes the order of the first passes after a crash.
type orderedCache struct {
	cache.Cache
	run *run
}

// inOrder returns c itself, unless ctx is that of an operator under Explore.
func inOrder(ctx context.Context, c cache.Cache) cache.Cache {
	if r, ok := playing.Load(bubble()); ok && ctx.Value(lifeKey{}) != nil && !r.(*run).instant {
		return orderedCache{Cache: c, run: r.(*run)}
	}
	return c
}

func (c orderedCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := c.Cache.GetInformer(ctx, obj, opts...)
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
		key, _ := toolscache.MetaNamespaceKeyFunc(obj) // an informer holds only objects that have a key
		wire.Stagger(fmt.Sprintf("%T %s", obj, key))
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
