// Package informers starts informers on first use. Unlike a manager's cache it
// can hold several filtered views of one kind, and it reports a kind that is
// missing or forbidden instead of waiting for it.
package informers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
)

// Spec names one view of a kind.
type Spec struct {
	Kind schema.GroupVersionKind
	// Namespace is empty for all namespaces, and for a cluster-scoped kind.
	Namespace string
	// Labels is a label selector; empty selects everything.
	Labels string
	// MetadataOnly holds *metav1.PartialObjectMetadata instead of
	// *unstructured.Unstructured.
	MetadataOnly bool
}

// Pool owns the informers of one controller.
type Pool struct {
	Access
	dynamic dynamic.Interface

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	views map[Spec]*view
}

type view struct {
	// settled is closed once informer is synced, or err says why it never will be.
	settled  chan struct{}
	informer toolscache.SharedIndexInformer
	err      error
	// denied is set while the server refuses an informer that it once served.
	denied atomic.Pointer[error]
}

// New returns a pool whose informers log as ctx says and run until Close.
func New(ctx context.Context, config *rest.Config, httpClient *http.Client, mapper meta.RESTMapper) (*Pool, error) {
	access, err := NewAccess(config, httpClient, mapper)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	p := &Pool{Access: access, dynamic: dynamicClient, views: map[Spec]*view{}}
	p.ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return p, nil
}

// NewAccess returns an Access that asks the server of config.
func NewAccess(config *rest.Config, httpClient *http.Client, mapper meta.RESTMapper) (Access, error) {
	metadataClient, err := metadata.NewForConfigAndClient(config, httpClient)
	return Access{Mapper: mapper, Metadata: metadataClient}, err
}

// Close stops every informer and waits for them.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
}

// Get returns the synced store for spec. setup runs once, before the informer
// starts. After a failure the next call tries afresh.
func (p *Pool) Get(ctx context.Context, spec Spec, setup func(toolscache.SharedIndexInformer) error) (toolscache.Indexer, error) {
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return nil, errors.New("the controller has stopped")
	}
	v, ok := p.views[spec]
	if !ok {
		v = &view{settled: make(chan struct{})}
		p.views[spec] = v
		p.running.Go(func() { p.start(spec, v, setup) })
	}
	p.mu.Unlock()

	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the cache of %s: %w", spec.Kind.Kind, ctx.Err())
	case <-v.settled:
	}
	if v.err != nil {
		return nil, v.err
	}
	if denied := v.denied.Load(); denied != nil {
		return nil, *denied
	}
	return v.informer.GetIndexer(), nil
}

func (p *Pool) start(spec Spec, v *view, setup func(toolscache.SharedIndexInformer) error) {
	defer close(v.settled)
	ctx, abandon := context.WithCancelCause(p.ctx)
	if v.err = p.sync(ctx, abandon, spec, v, setup); v.err != nil {
		abandon(v.err)
		p.mu.Lock()
		delete(p.views, spec)
		p.mu.Unlock()
	}
}

func (p *Pool) sync(ctx context.Context, abandon context.CancelCauseFunc, spec Spec, v *view, setup func(toolscache.SharedIndexInformer) error) error {
	mapping, err := Mapping(p.Mapper, spec.Kind)
	if err != nil {
		return err
	}
	source, example := p.listWatch(spec, mapping.Resource, func(verb string, err error) {
		refused := apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
		explained := explain(verb, mapping.Resource, spec.Namespace, err)
		switch {
		case err != nil && verb == "list" && !v.informer.HasSynced():
			abandon(explained)
		case refused:
			v.denied.Store(&explained)
		case err == nil && verb == "watch":
			v.denied.Store(nil)
		}
	})
	v.informer = toolscache.NewSharedIndexInformerWithOptions(source, example, toolscache.SharedIndexInformerOptions{
		ObjectDescription: spec.Kind.String(),
		Indexers:          toolscache.Indexers{},
	})
	if err := setup(v.informer); err != nil {
		return err
	}
	err = v.informer.SetWatchErrorHandlerWithContext(func(_ context.Context, reflector *toolscache.Reflector, err error) {
		if v.informer.HasSynced() && ctx.Err() == nil { // before that, the waiting passes report it
			toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	})
	if err != nil {
		return err
	}
	// Side by side, since passes are waiting.
	p.running.Go(func() { v.informer.RunWithContext(ctx) })
	if err := p.Check(p.ctx, mapping.Resource, spec.Namespace, ""); err != nil {
		return err
	}
	select {
	case <-v.informer.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// listWatch returns the source of spec, which tells report how each request went.
func (p *Pool) listWatch(spec Spec, resource schema.GroupVersionResource, report func(verb string, err error)) (toolscache.ListerWatcher, runtime.Object) {
	if spec.MetadataOnly {
		// This may be a whole kind. Streamed, each object is trimmed as it arrives.
		return listWatchOf(p.Metadata.Resource(resource).Namespace(spec.Namespace), spec.Labels, report), &metav1.PartialObjectMetadata{}
	}
	return unstreamed{listWatchOf(p.dynamic.Resource(resource).Namespace(spec.Namespace), spec.Labels, report)}, &unstructured.Unstructured{}
}

// unstreamed starts with a plain list. Where the server cannot stream one, asking
// it to would cost the waiting passes a round trip.
type unstreamed struct{ *toolscache.ListWatch }

func (unstreamed) IsWatchListSemanticsUnSupported() bool { return true }

type collection[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatchOf[List runtime.Object](objects collection[List], labels string, report func(verb string, err error)) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			opts.LabelSelector = labels
			if opts.ResourceVersion == "0" {
				// "0" allows any age, and might miss what the last process wrote.
				opts.ResourceVersion = ""
			}
			list, err := objects.List(ctx, opts)
			report("list", err)
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.LabelSelector = labels
			stream, err := objects.Watch(ctx, opts)
			report("watch", err)
			return stream, err
		},
	}
}
