package view

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Seen is told up to which version a visit has dealt with an object, so that events up to there wake nobody.
type Seen interface {
	// MarkSeen keeps the newest version, and object.Gone covers them all.
	MarkSeen(subject, version string)
	// MarkRead keeps the oldest, since whoever read that one has not seen the later ones.
	MarkRead(subject, version string)
}

// Visit is one reader's use of a view, such as during one pass. It is safe for concurrent use.
type Visit struct {
	*View
	Reader types.UID
	Seen   Seen
	// OnChange, if set, is given each tracked object that is read, with the last version that was read before it.
	OnChange func(ref Ref, before, after client.Object)

	mu      sync.Mutex
	renewed sets.Set[lease]
}

func (r *Visit) renew(held lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.renewed == nil {
		r.renewed = sets.New[lease]()
	}
	r.renewed.Insert(held)
}

// End stops tracking for the reader what this visit has not read.
func (r *Visit) End() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(r.Reader, func(held lease) bool { return held.name != "" && !r.renewed.Has(held) })
}

// Window shows a selection in one namespace at least. The zero value learns nothing.
type Window struct {
	store *store
	// Narrow is set if it shows nothing else, because all namespaces are forbidden.
	Narrow bool
}

// Open returns a window on namespace, or with "" on all that the query allows, once it is current. Its
// watch runs until the reader is forgotten.
func (s *Selection) Open(ctx context.Context, reader types.UID, namespace string) (Window, error) {
	src, err := s.reach(ctx, reader, namespace, "")
	if err != nil {
		return Window{}, err
	}
	s.view.Kinds.MarkInstalled(s.kind.GroupKind())
	return Window{store: src.store, Narrow: src.key != "" && len(s.Namespaces) == 0}, nil
}

// Children returns the objects that are filed under a parent, which must not be modified, and the keys of
// those that came while the listener did not know it. The caller reads these, and hands them to Learn.
func (w Window) Children(parent types.UID) (children []*unstructured.Unstructured, unread []client.ObjectKey) {
	return w.store.childrenOf(parent)
}

// Summary returns what the query keeps of an object, or nil if there is none.
func (w Window) Summary(key client.ObjectKey) client.Object { return w.store.summary(object.Name(key)) }

// Learn takes what the server has just said of an object, so that no later read shows less. obj is
// as the query keeps it, and nil if there is no such object or the query does not select it.
func (w Window) Learn(key client.ObjectKey, obj client.Object) {
	if w.store != nil {
		w.store.learn(object.Name(key), obj)
	}
}
