package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
)

// source is one store, and the watches that fill it: one for each of its namespaces.
type source struct {
	selection  *Selection
	key        string
	namespaces []string
	store      *store
	// current counts the feeds that are synced and not refused, so that a read need not ask each.
	current atomic.Int64

	// The view's lock guards these.
	feeds  map[string]*feed
	leased int
	idle   *time.Timer
}

// await returns once every namespace is watched. Unlike an informer it reports a kind that is
// missing or forbidden, and after such a failure the next call tries afresh.
func (s *source) await(ctx context.Context, resource schema.GroupVersionResource) error {
	if s.current.Load() == int64(len(s.namespaces)) {
		return nil
	}
	for _, namespace := range s.namespaces {
		f, err := s.feedOf(resource, namespace)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the cache of %s: %w", s.selection.kind.Kind, ctx.Err())
		case <-f.settled:
		}
		if failure := f.failure.Load(); failure != nil {
			return *failure
		}
	}
	return nil
}

func (s *source) feedOf(resource schema.GroupVersionResource, namespace string) (*feed, error) {
	v := s.selection.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ctx.Err() != nil {
		return nil, errors.New("the controller has stopped")
	}
	if s.feeds[namespace] == nil {
		ctx, stop := context.WithCancelCause(v.ctx)
		f := &feed{source: s, resource: resource, namespace: namespace, stop: stop, listed: make(chan struct{}), settled: make(chan struct{})}
		s.feeds[namespace] = f
		v.running.Go(func() { f.run(ctx) })
	}
	return s.feeds[namespace], nil
}

// feed is the watch of one namespace, or of all.
type feed struct {
	source    *source
	resource  schema.GroupVersionResource
	namespace string
	stop      context.CancelCauseFunc
	// listed is closed once the first list is in the store, and settled once the feed works or never will.
	listed, settled chan struct{}
	// failure says why it does not work.
	failure atomic.Pointer[error]

	// The rest belongs to the goroutine that runs the watch.
	allowed   chan error
	isCurrent bool
	isMissing bool
}

func (f *feed) hasListed() bool {
	select {
	case <-f.listed:
		return true
	default:
		return false
	}
}

// relists spaces the lists of a watch that keeps failing, as an informer does.
var relists = backoff.Range{Min: 800 * time.Millisecond, Max: 30 * time.Second}

func (f *feed) run(ctx context.Context) {
	s, v := f.source, f.source.selection.view
	// Side by side with the list, since passes are waiting. A list that works does not prove that a watch will.
	f.allowed = make(chan error, 1)
	v.running.Go(func() {
		err := v.Kinds.Check(v.ctx, f.resource, f.namespace, "")
		if f.allowed <- err; err != nil {
			f.stop(err)
		}
	})
	lister, example := f.listWatch()
	name := s.selection.kind.String()
	reflector := toolscache.NewReflectorWithOptions(lister, example, &intake{store: s.store, namespace: f.namespace, onList: f.settle},
		toolscache.ReflectorOptions{Name: name, TypeDescription: name})
	for failures := 0; ctx.Err() == nil; failures++ {
		began := time.Now()
		// Until the first list is in, the passes that wait for it report its errors.
		if err := reflector.ListAndWatchWithContext(ctx); err != nil && f.hasListed() && ctx.Err() == nil {
			toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
		if time.Since(began) > 2*time.Minute {
			failures = 0
		}
		backoff.Sleep(ctx, relists.Jittered(failures))
	}
	if !f.hasListed() {
		// The check names every verb that is missing, where the list names only its own.
		f.failure.Store(new(cmp.Or(<-f.allowed, context.Cause(ctx))))
		v.mu.Lock()
		delete(s.feeds, f.namespace)
		v.mu.Unlock()
		close(f.settled)
	}
}

// settle follows each list. The first lets the readers in, once the check of access has passed too.
func (f *feed) settle() {
	if f.hasListed() {
		return
	}
	err := <-f.allowed
	if f.allowed <- err; err == nil {
		close(f.listed)
		f.setFailure(nil)
		close(f.settled)
	}
}

func (f *feed) setFailure(err *error) {
	f.failure.Store(err)
	if works := err == nil; works && !f.isCurrent {
		f.source.current.Add(1)
	} else if !works && f.isCurrent {
		f.source.current.Add(-1)
	}
	f.isCurrent = err == nil
}

// report hears how each request of the watch went.
func (f *feed) report(verb string, err error) {
	explained := discovery.Explain(verb, f.resource, f.namespace, err)
	switch {
	case !f.hasListed():
		if err != nil && verb == "list" {
			f.stop(explained)
		}
		return
	case apierrors.IsForbidden(err) || apierrors.IsNotFound(err):
		f.setFailure(&explained)
	case err == nil && verb == "watch":
		f.setFailure(nil)
	}
	// Only a list counts. It follows a refused watch after a pause, which may outlast a passing 404.
	vanished := verb == "list" && apierrors.IsNotFound(err)
	if selection := f.source.selection; vanished && !f.isMissing && selection.ParentOf != nil {
		for _, reader := range selection.view.readersOf(f.source) {
			selection.view.Listener.KindVanished(reader)
		}
	}
	f.isMissing = vanished || f.isMissing && err != nil
}

func (f *feed) listWatch() (toolscache.ListerWatcher, runtime.Object) {
	selection := f.source.selection
	if selection.MetadataOnly {
		// This may be a whole kind. Streamed, each object is trimmed as it arrives.
		return listWatchOf(selection.view.Kinds.Metadata.Resource(f.resource).Namespace(f.namespace), selection.Labels, f.report), &metav1.PartialObjectMetadata{}
	}
	return unstreamed{listWatchOf(selection.view.dynamic.Resource(f.resource).Namespace(f.namespace), selection.Labels, f.report)}, &unstructured.Unstructured{}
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
	return Bounded(&toolscache.ListWatch{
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
