package watches

import (
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Store is what a view keeps of its objects, usually far less than all of each. One
// goroutine writes to it, while any may read.
type Store interface {
	// Trim drops from an object what Put and the events do not need. It may be given its own result.
	Trim(obj client.Object) client.Object
	// Put takes the newest state of an object. It returns what was kept of the last, or nil.
	Put(obj client.Object) (old client.Object)
	// Remove is Put for an object that has gone.
	Remove(key client.ObjectKey) (old client.Object)
	// Keys lists the objects that it knows of.
	Keys() []client.ObjectKey
}

// feed leads what a reflector receives into a store, and tells a handler of each change.
// An informer would do that too, but only for a store of whole objects.
type feed struct {
	store   Store
	handler handler
	// synced is closed once the first list is in the store.
	synced chan struct{}
	// version is a resourceVersion that the store has reached.
	version atomic.Pointer[string]
}

func (f *feed) hasSynced() bool { return f.version.Load() != nil }

// Transformer implements toolscache.TransformingStore, for a list that is streamed.
func (f *feed) Transformer() toolscache.TransformFunc {
	return func(item any) (any, error) { return f.store.Trim(item.(client.Object)), nil }
}

// Add implements toolscache.ReflectorStore, as do the four below.
func (f *feed) Add(item any) error {
	obj := f.store.Trim(item.(client.Object))
	if old := f.store.Put(obj); old != nil {
		f.handler.OnUpdate(old, obj)
	} else {
		f.handler.OnAdd(obj, !f.hasSynced())
	}
	return nil
}

func (f *feed) Update(item any) error { return f.Add(item) }

func (f *feed) Delete(item any) error {
	obj := f.store.Trim(item.(client.Object))
	f.store.Remove(client.ObjectKeyFromObject(obj))
	f.handler.OnDelete(obj)
	return nil
}

func (f *feed) Replace(items []any, version string) error {
	gone := sets.New(f.store.Keys()...)
	for _, item := range items {
		gone.Delete(client.ObjectKeyFromObject(item.(client.Object)))
	}
	for key := range gone {
		f.handler.OnDelete(f.store.Remove(key))
	}
	// A streamed list comes in any order, and a family is sorted.
	slices.SortFunc(items, func(a, b any) int { return strings.Compare(a.(client.Object).GetName(), b.(client.Object).GetName()) })
	for _, item := range items {
		_ = f.Add(item) // it cannot fail
	}
	if f.version.Swap(&version) == nil {
		close(f.synced)
	}
	return nil
}

func (f *feed) Resync() error { return nil }

// UpdateResourceVersion implements toolscache.ResourceVersionUpdater. It follows each event.
func (f *feed) UpdateResourceVersion(version string) { f.version.Store(&version) }
