// Package view is the one way in which the kit reads an object that is not the controller's own.
// A [View] watches a kind from its first use, lays what we have written or read on top of what the
// watch has shown, follows a restore of etcd, and falls back to one namespace where all are forbidden.
// It takes a connection and knows no controller: those who read are only UIDs to it.
package view

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Ref names an object, which need not exist.
type Ref struct {
	Kind schema.GroupVersionKind
	Key  client.ObjectKey
}

func (r Ref) String() string { return r.Kind.String() + " " + r.Key.String() }

// Name writes r for people, as "Kind namespace/name".
func (r Ref) Name() string { return r.Kind.Kind + " " + object.Name(r.Key) }

// Listener hears of the changes that concern a reader. Its methods must not block.
type Listener interface {
	// Knows reports whether there is such a reader. Of the children of any other, only names are kept.
	Knows(reader types.UID) bool
	// TrackedChanged tells of an object that the reader tracks.
	TrackedChanged(reader types.UID, changed Ref, event Event)
	// ChildChanged tells of an object that is, or was, filed under the reader.
	ChildChanged(reader types.UID, changed Ref, event Event)
	// KindVanished says that a kind of the reader's children is no longer served, of which no event need tell.
	KindVanished(reader types.UID)
}

// Options describe a view of one cluster.
type Options struct {
	Config     *rest.Config
	HTTPClient *http.Client
	Kinds      *discovery.Client
	// Server reads past every cache.
	Server client.Reader
	// Namespaces, unless it is empty, are all that the view may watch unasked. It is sorted.
	Namespaces []string
	Listener   Listener
}

// View holds the watches on one cluster. Each runs for as long as someone reads from it.
type View struct {
	Options
	dynamic dynamic.Interface

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards these, and the fields of selections and sources that say so.
	mu         sync.Mutex
	selections map[selectionKey]*Selection
	leases     map[types.UID][]lease
}

// New returns a view that logs as ctx says. It sends no request.
func New(ctx context.Context, opts Options) (*View, error) {
	dynamicClient, err := dynamic.NewForConfigAndClient(opts.Config, opts.HTTPClient)
	if err != nil {
		return nil, err
	}
	v := &View{Options: opts, dynamic: dynamicClient, selections: map[selectionKey]*Selection{}, leases: map[types.UID][]lease{}}
	v.ctx, v.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return v, nil
}

// Close stops every watch and waits for them.
func (v *View) Close() {
	v.mu.Lock()
	v.cancel()
	// A timer would keep the whole view in memory until it fires.
	for _, selection := range v.selections {
		for _, src := range selection.sources {
			if src.idle != nil {
				src.idle.Stop()
			}
		}
	}
	v.mu.Unlock()
	v.running.Wait()
}

// Query says which objects of a kind are watched, and what is kept of each. With neither
// ParentOf nor Summarize, that is only whether it exists, unless it is tracked.
type Query struct {
	// Labels is a label selector; empty selects everything.
	Labels string
	// MetadataOnly watches *metav1.PartialObjectMetadata in place of *unstructured.Unstructured.
	MetadataOnly bool
	// Namespaces, unless it is empty, keeps the watches from all namespaces.
	Namespaces []string
	// ParentOf files each object under a parent, and has it kept whole.
	ParentOf func(child client.Object) types.UID
	// Summarize returns what to keep of every object. It may be given its own result.
	Summarize func(client.Object) client.Object
	// OnEvent hears of every change to those summaries.
	OnEvent func(Event)
}

// Selection is one query of one kind.
type Selection struct {
	Query
	view *View
	kind schema.GroupVersionKind
	// wide is set once a watch of all namespaces has worked, and narrow while only one of a single namespace does.
	wide, narrow atomic.Bool
	// sources holds the one for each namespace, and under "" the one for all. The view's lock guards it.
	sources map[string]*source
}

type selectionKey struct {
	purpose string
	kind    schema.GroupVersionKind
}

// Select returns the selection of a kind for one purpose. The first caller's query holds for every later one.
func (v *View) Select(purpose string, kind schema.GroupVersionKind, query func() Query) *Selection {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := selectionKey{purpose, kind}
	if v.selections[key] == nil {
		v.selections[key] = &Selection{Query: query(), view: v, kind: kind, sources: map[string]*source{}}
	}
	return v.selections[key]
}

// reach returns a source that shows namespace, once it is current, and leases it to a reader. That
// is the source of all namespaces where it is allowed, which takes one watch however many are asked for.
func (s *Selection) reach(ctx context.Context, reader types.UID, namespace, name string) (*source, error) {
	mapping, err := s.view.Kinds.Mapping(ctx, s.kind)
	if err != nil {
		return nil, err
	}
	await := func(key string, namespaces ...string) (*source, error) {
		src := s.lease(reader, key, namespaces, name)
		return src, src.await(ctx, mapping.Resource)
	}
	switch confined := len(s.Namespaces) > 0; {
	case !discovery.IsNamespaced(mapping):
		return await("", metav1.NamespaceAll)
	case confined && s.ParentOf != nil:
		return await("", s.Namespaces...)
	case confined:
		return await(namespace, namespace)
	}
	if namespace == "" || !s.narrow.Load() {
		src, err := await("", metav1.NamespaceAll)
		if err == nil {
			s.wide.Store(true)
			s.narrow.Store(false)
		}
		// Access that is lost must not narrow the view of children: those elsewhere would be forgotten.
		if !apierrors.IsForbidden(err) || namespace == "" || s.ParentOf != nil && s.wide.Load() {
			return src, err
		}
	}
	src, err := await(namespace, namespace)
	if err == nil || apierrors.IsForbidden(err) {
		s.narrow.Store(err == nil)
	}
	return src, err
}

// Everywhere is the same fallback for a list: it calls list for all namespaces, and if that is forbidden,
// for each of those that others returns, once. With none of those, the refusal stands. One
// namespace that is forbidden does not keep the rest from being listed.
func Everywhere(others func() []string, list func(namespace string) error) error {
	err := list(metav1.NamespaceAll)
	if !apierrors.IsForbidden(err) {
		return err
	}
	namespaces := sets.List(sets.New(others()...).Delete(metav1.NamespaceAll))
	if len(namespaces) == 0 {
		return err
	}
	var refusal error
	for _, namespace := range namespaces {
		if err := list(namespace); apierrors.IsForbidden(err) {
			refusal = cmp.Or(refusal, err)
		} else if err != nil {
			return err
		}
	}
	return refusal
}
