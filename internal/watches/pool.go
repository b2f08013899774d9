// Package watches brings the cluster's changes in. Its [Pool] starts informers on
// first use: unlike a manager's cache it can hold several filtered views of one kind,
// and it reports a kind that is missing or forbidden instead of waiting for it. Its
// [Informers] make those of a manager's cache survive objects that do not decode.
package watches

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
)

// Spec names one view of a kind.
type Spec struct {
	// Purpose keeps apart views that select the same and are set up differently.
	Purpose string
	Kind    schema.GroupVersionKind
	// Namespace is empty for all namespaces, and for a cluster-scoped kind.
	Namespace string
	// Labels is a label selector; empty selects everything.
	Labels string
	// MetadataOnly holds *metav1.PartialObjectMetadata instead of
	// *unstructured.Unstructured.
	MetadataOnly bool
}

// linger is how long an informer runs on after its last user has gone, so that
// objects which come and go do not each cost a list.
const linger = time.Minute

// Pool owns the informers of one controller. Each runs for as long as it has users.
type Pool struct {
	access  *Access
	dynamic dynamic.Interface
	// vanished hears of each parent whose kind of children is no longer served. No event need tell of that.
	vanished func(parent types.UID)

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	views  map[Spec]*view
	byUser map[string][]*view
}

type view struct {
	spec Spec
	stop context.CancelCauseFunc
	// settled is closed once the feed is synced, or err says why it never will be.
	settled chan struct{}
	feed    *feed
	err     error
	// denied is set while the server refuses an informer that it once served.
	denied atomic.Pointer[error]

	// The pool's lock guards these.
	users   int
	idle    *time.Timer
	missing bool
}

// NewPool returns a pool whose informers log as ctx says and run until Close at most.
// It calls vanished for each user of a [Families] whose kind the server stops serving.
func NewPool(ctx context.Context, config *rest.Config, httpClient *http.Client, access *Access, vanished func(parent types.UID)) (*Pool, error) {
	dynamicClient, err := dynamic.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	p := &Pool{access: access, dynamic: dynamicClient, vanished: vanished, views: map[Spec]*view{}, byUser: map[string][]*view{}}
	p.ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return p, nil
}

// Mapping is [Access.Mapping].
func (p *Pool) Mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	return p.access.Mapping(ctx, kind)
}

// ServedAt is [Access.ServedAt].
func (p *Pool) ServedAt(ctx context.Context, kind schema.GroupKind) ([]string, error) {
	return p.access.ServedAt(ctx, kind)
}

// Close stops every informer and waits for them.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	for _, v := range p.views {
		p.drop(v)
	}
	p.mu.Unlock()
	p.running.Wait()
}

// Open makes the store of a view, and the function that hears of its changes.
type Open[S Store] func() (S, func(Event))

// Get returns the synced store for spec, with a resourceVersion that it has reached, and
// keeps its informer running until user is released. open runs once, before the informer
// starts. After a failure the next call tries afresh.
func Get[S Store](ctx context.Context, p *Pool, user string, spec Spec, open Open[S]) (store S, version string, err error) {
	v, err := p.use(user, spec, func() *feed {
		store, handle := open()
		return &feed{store: store, handler: handler{handle: handle}, synced: make(chan struct{})}
	})
	if err != nil {
		return store, "", err
	}
	select {
	case <-ctx.Done():
		return store, "", fmt.Errorf("wait for the cache of %s: %w", spec.Kind.Kind, ctx.Err())
	case <-v.settled:
	}
	if v.err != nil {
		return store, "", v.err
	}
	if denied := v.denied.Load(); denied != nil {
		return store, "", *denied
	}
	return v.feed.store.(S), *v.feed.version.Load(), nil
}

func (p *Pool) use(user string, spec Spec, open func() *feed) (*view, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, errors.New("the controller has stopped")
	}
	v := p.views[spec]
	if v == nil {
		ctx, stop := context.WithCancelCause(p.ctx)
		v = &view{spec: spec, stop: stop, settled: make(chan struct{}), feed: open()}
		p.views[spec] = v
		p.running.Go(func() { p.start(ctx, v) })
	}
	if used := p.byUser[user]; !slices.Contains(used, v) {
		// An earlier view of the same spec has failed.
		p.byUser[user] = append(slices.DeleteFunc(used, func(old *view) bool { return old.spec == spec }), v)
		v.users++
	}
	return v, nil
}

// Release ends all that user has asked for.
func (p *Pool) Release(user string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, v := range p.byUser[user] {
		if families, ok := v.feed.store.(*Families); ok {
			families.release(user)
		}
		v.users--
		if v.users > 0 || p.views[v.spec] != v {
			continue
		}
		if v.idle != nil {
			v.idle.Stop()
		}
		v.idle = time.AfterFunc(linger, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if v.users == 0 {
				p.drop(v)
			}
		})
	}
	delete(p.byUser, user)
}

func (p *Pool) drop(v *view) {
	v.stop(nil)
	if v.idle != nil {
		v.idle.Stop()
	}
	if p.views[v.spec] == v {
		delete(p.views, v.spec)
	}
}

func (p *Pool) start(ctx context.Context, v *view) {
	defer close(v.settled)
	v.err = p.sync(ctx, v)
	if v.err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.drop(v)
	}
}

func (p *Pool) sync(ctx context.Context, v *view) error {
	spec := v.spec
	mapping, err := p.Mapping(ctx, spec.Kind)
	if err != nil {
		return err
	}
	source, example := p.listWatch(spec, mapping.Resource, func(verb string, err error) {
		refused := apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
		explained := explain(verb, mapping.Resource, spec.Namespace, err)
		switch {
		case err != nil && verb == "list" && !v.feed.hasSynced():
			v.stop(explained)
		case refused:
			v.denied.Store(&explained)
		case err == nil && verb == "watch":
			v.denied.Store(nil)
		}
		// Only a list counts. It follows a refused watch after a pause, which may outlast a passing 404.
		if err == nil || verb == "list" && apierrors.IsNotFound(err) && v.feed.hasSynced() {
			p.setMissing(v, err != nil)
		}
	})
	// Side by side, since passes are waiting.
	p.running.Go(func() { follow(ctx, source, example, v.feed, spec.Kind.String()) })
	if err := p.access.Check(p.ctx, mapping.Resource, spec.Namespace, ""); err != nil {
		return err
	}
	select {
	case <-v.feed.synced:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// setMissing tells of the parents that use a view, once each time that its kind goes missing.
func (p *Pool) setMissing(v *view, missing bool) {
	var parents []string
	p.mu.Lock()
	if _, ofChildren := v.feed.store.(*Families); ofChildren && missing && !v.missing {
		for user, views := range p.byUser {
			if slices.Contains(views, v) {
				parents = append(parents, user)
			}
		}
	}
	v.missing = missing
	p.mu.Unlock()
	slices.Sort(parents) // so that the same cluster gives the same run
	for _, parent := range parents {
		p.vanished(types.UID(parent))
	}
}

// follow fills f from source until ctx ends, with the retries of an informer.
func follow(ctx context.Context, source toolscache.ListerWatcher, example runtime.Object, f *feed, name string) {
	reflector := toolscache.NewReflectorWithOptions(source, example, f, toolscache.ReflectorOptions{Name: name, TypeDescription: name})
	retries := wait.Backoff{Duration: 800 * time.Millisecond, Cap: 30 * time.Second, Factor: 2, Jitter: 1, Steps: math.MaxInt}
	_ = retries.DelayWithReset(clock.RealClock{}, 2*time.Minute).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		// Until the first list is in, the passes that wait for it report its errors.
		if err := reflector.ListAndWatchWithContext(ctx); err != nil && f.hasSynced() && ctx.Err() == nil {
			toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
		return false, nil
	})
}

// listWatch returns the source of spec, which tells report how each request went.
func (p *Pool) listWatch(spec Spec, resource schema.GroupVersionResource, report func(verb string, err error)) (toolscache.ListerWatcher, runtime.Object) {
	if spec.MetadataOnly {
		// This may be a whole kind. Streamed, each object is trimmed as it arrives.
		return listWatchOf(p.access.Metadata.Resource(resource).Namespace(spec.Namespace), spec.Labels, report), &metav1.PartialObjectMetadata{}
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
	return withDeadlines(&toolscache.ListWatch{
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
	})
}
