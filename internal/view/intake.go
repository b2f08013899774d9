package view

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// intake leads what one watch receives into a store, and tells those whom each change concerns.
// It implements toolscache.ReflectorStore.
type intake struct {
	store     *store
	namespace string
	// onList follows each list.
	onList func()

	hasListed bool
	order     order
}

func identity(key client.ObjectKey, version string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, ResourceVersion: version}}
}

// trim drops from an object what the store does not keep. It may be given its own result.
func (in *intake) trim(item any) client.Object {
	obj, s := item.(client.Object), in.store
	if s.selection.Summarize != nil {
		return s.selection.Summarize(obj)
	}
	if s.names == nil {
		return obj
	}
	trimmed := identity(client.ObjectKeyFromObject(obj), obj.GetResourceVersion())
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[nameOf(obj)] != nil {
		trimmed.ManagedFields = object.BareManagedFields(obj) // a trace names the writer
	}
	return trimmed
}

// Transformer implements toolscache.TransformingStore, for a list that is streamed.
func (in *intake) Transformer() toolscache.TransformFunc {
	return func(item any) (any, error) { return in.trim(item), nil }
}

func (in *intake) Add(item any) error    { return in.take(in.trim(item), false, "") }
func (in *intake) Update(item any) error { return in.Add(item) }
func (in *intake) Delete(item any) error { return in.take(in.trim(item), true, "") }
func (in *intake) Resync() error         { return nil }

// take stores one change, unless a reply has already shown something newer. What comes from the list
// of listVersion replaces all that is not newer than that list: after a restore of etcd, an object's own version goes back.
func (in *intake) take(obj client.Object, deleted bool, listVersion string) error {
	s, name, version := in.store, nameOf(obj), obj.GetResourceVersion()
	s.mu.Lock()
	if listVersion == "" {
		s.reached[in.namespace] = version
	}
	if s.names != nil && deleted {
		s.names.Delete(hashOf(name))
	} else if s.names != nil {
		s.names.Insert(hashOf(name))
	}
	e := s.entries[name]
	event := Event{Old: e.content(), New: obj, Initial: !in.hasListed}
	switch {
	case e == nil && (deleted || s.names != nil):
	case e != nil && isNewer(e.version, cmp.Or(listVersion, version)):
	case deleted:
		s.remove(e, version, true)
	case e == nil || !e.gone || e.version != version || listVersion != "":
		s.put(name, obj)
	}
	var readers []types.UID
	if e != nil && e.tracked != nil {
		readers = e.tracked.readers.UnsortedList()
	}
	s.mu.Unlock()

	if deleted && (listVersion == "" || event.Old == nil) {
		event.Old = obj
	}
	if deleted {
		event.New = nil
	}
	in.order.deliver(event, func(event Event) { in.tell(event, readers) })
	return nil
}

func (in *intake) tell(event Event, readers []types.UID) {
	selection := in.store.selection
	if selection.OnEvent != nil {
		selection.OnEvent(event)
	}
	if event.Initial {
		return // every read of the store comes later
	}
	changed, listener := Ref{Kind: selection.kind, Key: client.ObjectKeyFromObject(event.Object())}, selection.view.Listener
	for _, reader := range readers {
		listener.TrackedChanged(reader, changed, event)
	}
	if selection.ParentOf != nil {
		parent := selection.ParentOf(event.Object())
		listener.ChildChanged(parent, changed, event)
		if event.Old != nil && selection.ParentOf(event.Old) != parent {
			listener.ChildChanged(selection.ParentOf(event.Old), changed, event)
		}
	}
}

func (in *intake) Replace(items []any, version string) error {
	s, listed := in.store, sets.New[uint64]()
	for _, item := range items {
		listed.Insert(hashOf(nameOf(item.(client.Object))))
	}
	var unlisted []client.ObjectKey
	s.mu.Lock()
	s.reached[in.namespace] = version
	if s.names != nil {
		s.names = listed
	}
	for name, e := range s.entries {
		if key := object.KeyOf(name); !listed.Has(hashOf(name)) && (in.namespace == "" || in.namespace == key.Namespace) && (!e.gone || e.tracked == nil) {
			unlisted = append(unlisted, key)
		}
	}
	s.mu.Unlock()
	for _, key := range unlisted {
		_ = in.take(identity(key, version), true, version) // it cannot fail
	}
	for _, item := range items {
		_ = in.take(in.trim(item), false, version)
	}
	in.hasListed = true
	in.onList()
	return nil
}
