// Package decode stands between the informers of a manager's cache and the server, so that an
// object which does not decode holds up no other, and is never taken for deleted.
package decode

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Informers keeps objects that do not decode out of the informers of one cache, narrows one kind to a shard, ends
// silent watches, and knows what each informer selects.
//
// It works on the wire. The source that a cache hands out hides its namespace and
// selectors, so it cannot be rebuilt without losing the author's cache options.
type Informers struct {
	// ShardKind is the kind that Shard, if it is not nil, narrows.
	ShardKind schema.GroupVersionKind
	Shard     labels.Selector
	// Report is called for each version of an object that does not decode.
	Report func(Broken)
	// MustBeCurrent picks the kinds whose first list is asked for as of now, and not at any age.
	MustBeCurrent func(object.Kind) bool

	breaks  atomic.Uint64
	mu      sync.Mutex
	sources []*source
}

// Install makes a cache that is built from opts use i. opts must have an HTTPClient and a Scheme.
func (i *Informers) Install(opts *cache.Options) {
	httpClient := *opts.HTTPClient
	if httpClient.Transport == nil {
		httpClient.Transport = http.DefaultTransport
	}
	httpClient.Transport = transport{httpClient.Transport}
	opts.HTTPClient = &httpClient

	newInformer, scheme := opts.NewInformer, opts.Scheme
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	opts.NewInformer = func(inner toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		gvk, _ := apiutil.GVKForObject(example, scheme) // the cache has resolved it already
		s := &source{
			inner: toolscache.ToListerWatcherWithContext(inner),
			kind:  object.Kind{GVK: gvk, Type: reflect.TypeOf(example)},
			typed: !object.CarriesKind(example),
		}
		s.mustBeCurrent = func() bool { return i.MustBeCurrent(s.kind) }
		if gvk == i.ShardKind && i.Shard != nil {
			s.shard = i.Shard.String()
		}
		informer := newInformer(view.Bounded(s), example, resync, indexers)
		s.broken = brokenSet{report: i.Report, breaks: &i.breaks, cached: informer.GetStore()}
		i.mu.Lock()
		i.sources = append(i.sources, s)
		i.mu.Unlock()
		if !s.typed {
			return informer
		}
		return shieldedInformer{SharedIndexInformer: informer, broken: &s.broken}
	}
}

func (i *Informers) all() []*source {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clip(i.sources)
}

// Scopes returns what the informers of a kind select. It is empty before their
// first request, and for a cache that has ignored Install.
func (i *Informers) Scopes(kind object.Kind) (scopes []view.Scope) {
	for _, s := range i.all() {
		s.mu.Lock()
		if s.kind == kind && s.scope != nil && !slices.Contains(scopes, *s.scope) {
			scopes = append(scopes, *s.scope)
		}
		s.mu.Unlock()
	}
	return scopes
}

// BeganCurrent reports whether every informer of a kind has had all that the server had
// when it started.
func (i *Informers) BeganCurrent(kind object.Kind) (current bool) {
	for _, s := range i.all() {
		s.mu.Lock()
		stale := s.mayBeStale
		s.mu.Unlock()
		if s.kind == kind && stale {
			return false
		}
		current = current || s.kind == kind
	}
	return current
}

// Outage is a time in which an informer cannot watch.
type Outage struct {
	Since time.Time
	Err   error
}

// Outage returns that of an informer of a kind, or nil if all are watching.
func (i *Informers) Outage(kind object.Kind) *Outage {
	for _, s := range i.all() {
		if outage := s.outage.Load(); s.kind == kind && outage != nil {
			return outage
		}
	}
	return nil
}

// noteFailure begins an outage, which only a watch that works will end.
func (s *source) noteFailure(err error) {
	// A server that cannot stream a list says so, and the plain list follows at once.
	if err != nil && !errors.Is(err, context.Canceled) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && !apierrors.IsResourceExpired(err) {
		s.outage.Store(&Outage{Since: cmp.Or(s.outage.Load(), &Outage{Since: time.Now()}).Since, Err: err})
	}
}

// source is the ListerWatcher of one informer.
type source struct {
	inner  toolscache.ListerWatcherWithContext
	kind   object.Kind
	typed  bool
	shard  string
	broken brokenSet
	sharer sharer
	// mustBeCurrent reports whether the first list may not come from a server's stale cache.
	mustBeCurrent func() bool
	outage        atomic.Pointer[Outage]

	mu    sync.Mutex
	scope *view.Scope
	// mayBeStale is set once a list of any age has been asked for.
	mayBeStale bool
}

// call is one request of a source. It travels to the transport in the context.
type call struct {
	source *source
	// body is the reply, if the transport has kept it from client-go's decoder.
	body io.ReadCloser
	// answered is set if the last try has worked, and failure if it got no reply.
	answered bool
	failure  error
}

type callKey struct{}

func (s *source) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	if opts.ResourceVersion == "0" && s.mustBeCurrent() {
		opts.ResourceVersion = "" // which a streamed list asks for anyway
	}
	s.mu.Lock()
	s.mayBeStale = s.mayBeStale || opts.ResourceVersion == "0"
	s.mu.Unlock()
	c := &call{source: s}
	list, err := s.inner.ListWithContext(context.WithValue(ctx, callKey{}, c), opts)
	if c.body == nil {
		s.noteFailure(err)
	}
	if c.body == nil && err == nil && s.typed {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			s.sharer.share(item.(metav1.Object))
			return nil
		})
	}
	if c.body == nil {
		return list, err
	}
	defer c.body.Close()
	if opts.Continue == "" {
		s.broken.beginList()
	}
	page, err := s.decodeList(c.body)
	if s.noteFailure(err); err != nil {
		return nil, err
	}
	if page.Continue == "" {
		s.broken.endList()
	}
	return page, nil
}

func (s *source) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	c := &call{source: s}
	stream, err := s.inner.WatchWithContext(context.WithValue(ctx, callKey{}, c), opts)
	if c.answered {
		s.outage.Store(nil)
	} else {
		// client-go turns a broken connection into a watch that ends at once.
		s.noteFailure(cmp.Or(err, c.failure))
	}
	if c.body == nil && err == nil && s.typed {
		return watch.Filter(stream, s.shareEvent), nil
	}
	if c.body == nil {
		return stream, err
	}
	if err == nil {
		stream.Stop()
	}
	if opts.SendInitialEvents != nil && *opts.SendInitialEvents {
		s.broken.beginList()
	}
	return s.decodeWatch(ctx, c.body), nil
}

// shareEvent is for the kinds that client-go decodes.
func (s *source) shareEvent(event watch.Event) (watch.Event, bool) {
	if obj, ok := event.Object.(metav1.Object); ok {
		s.sharer.share(obj)
	}
	return event, true
}

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c, ok := req.Context().Value(callKey{}).(*call)
	if !ok {
		return t.next.RoundTrip(req)
	}
	resp, err := t.next.RoundTrip(c.source.narrow(req))
	c.answered, c.failure = err == nil && resp.StatusCode == http.StatusOK, err
	// Only built-in kinds come as protobuf, and those always decode.
	if err != nil || !c.source.typed || resp.StatusCode != http.StatusOK || !strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return resp, err
	}
	c.body = resp.Body
	resp.Body, resp.ContentLength = http.NoBody, 0
	return resp, nil
}

// narrow adds the shard to a request, and notes what it then selects.
func (s *source) narrow(req *http.Request) *http.Request {
	query := req.URL.Query()
	if s.shard != "" {
		query.Set("labelSelector", strings.TrimPrefix(query.Get("labelSelector")+","+s.shard, ","))
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
	}
	scope := &view.Scope{Labels: query.Get("labelSelector"), Fields: query.Get("fieldSelector")}
	if path := strings.Split(req.URL.Path, "/"); len(path) > 3 && path[len(path)-3] == "namespaces" {
		scope.Namespace = path[len(path)-2]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scope = scope
	return req
}
