package view

import (
	"cmp"
	"encoding/json"
	"hash/maphash"
	"slices"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// store holds the newest that is known of each object of one source, from its watch or from a
// reply. Objects go by object.Name. What it takes and returns is shared, and never changes.
type store struct {
	selection *Selection

	mu      sync.Mutex
	entries map[string]*entry
	// families lists the entries under each parent.
	families map[types.UID]*family
	// names has a hash of each name, in a store that has entries only for what is tracked. That may
	// be every ConfigMap of a cluster, and a name then takes a tenth of the room of an entry.
	names sets.Set[uint64]
	// reached has the resourceVersion up to which the watch of each namespace has shown everything.
	reached map[string]string
}

type entry struct {
	name string
	// version is empty for a tracked object of which nothing has been heard yet.
	version string
	// gone means that there is no such object as of version, or soon after it.
	gone bool
	// summary is what Query.Summarize has made, or for a tracked object its name and its writers.
	summary client.Object
	family  *family
	// packed is nil for a child that came while nobody here knew its parent, as in another shard.
	packed  *packed
	tracked *tracked
}

type family struct {
	parent  types.UID
	members []*entry
}

// packed holds a child as JSON, which takes a fraction of the room of its maps. Those are
// used again until the garbage collector takes them.
type packed struct {
	data     []byte
	unpacked weak.Pointer[unstructured.Unstructured]
}

func (p *packed) unpack() *unstructured.Unstructured {
	child := p.unpacked.Value()
	if child == nil {
		child = &unstructured.Unstructured{}
		_ = utiljson.Unmarshal(p.data, &child.Object) // it was made from such a map
		p.unpacked = weak.Make(child)
	}
	return child
}

var nameSeed = maphash.MakeSeed()

func hashOf(name string) uint64 { return maphash.String(nameSeed, name) }

func nameOf(obj client.Object) string { return object.Name(client.ObjectKeyFromObject(obj)) }

func newStore(selection *Selection) *store {
	s := &store{selection: selection, entries: map[string]*entry{}, families: map[types.UID]*family{}, reached: map[string]string{}}
	if selection.ParentOf == nil && selection.Summarize == nil {
		s.names = sets.New[uint64]()
	}
	return s
}

func isNewer(version, than string) bool { return version != than && object.Covers(version, than) }

// isAhead reports whether the watch has yet to show a version of an object. The caller has the lock, as for the three below.
func (s *store) isAhead(name, version string) bool {
	return isNewer(version, cmp.Or(s.reached[""], s.reached[object.KeyOf(name).Namespace]))
}

// content returns what is kept of an object, or nil.
func (e *entry) content() client.Object {
	if e != nil && e.packed != nil {
		return e.packed.unpack()
	}
	if e != nil {
		return e.summary
	}
	return nil
}

// put makes obj the newest state of its name.
func (s *store) put(name string, obj client.Object) {
	e := s.entries[name]
	if e == nil {
		e = &entry{name: name}
		s.entries[name] = e
	}
	if e.tracked != nil && e.version != obj.GetResourceVersion() {
		e.tracked.outdate()
	}
	e.version, e.gone, e.packed = obj.GetResourceVersion(), false, nil
	if s.selection.ParentOf == nil {
		e.summary = obj
		return
	}
	parent := s.selection.ParentOf(obj)
	if e.family == nil || e.family.parent != parent {
		s.unfile(e)
		if s.families[parent] == nil {
			s.families[parent] = &family{parent: parent}
		}
		e.family = s.families[parent]
		e.family.members = append(e.family.members, e)
	}
	if child := obj.(*unstructured.Unstructured); s.selection.view.Listener.Knows(parent) {
		data, _ := json.Marshal(child.Object) // it came from JSON
		e.packed = &packed{data: data, unpacked: weak.Make(child)}
	}
}

// remove notes that an object has gone as of version. The entry stays while it is tracked, or while the
// watch may still show the object.
func (s *store) remove(e *entry, version string, watchKnows bool) {
	s.unfile(e)
	e.version, e.gone, e.summary, e.packed = version, true, nil, nil
	if e.tracked != nil {
		e.tracked.copies, e.tracked.former = nil, nil
	} else if watchKnows {
		delete(s.entries, e.name)
	}
}

func (s *store) unfile(e *entry) {
	if f := e.family; f != nil {
		f.members, e.family = slices.DeleteFunc(f.members, func(member *entry) bool { return member == e }), nil
		if len(f.members) == 0 {
			delete(s.families, f.parent)
		}
	}
}

// learn lays a reply on top of what the watch has shown, unless that is newer. obj is nil if there is no such object.
func (s *store) learn(name string, obj client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[name]
	switch {
	case obj == nil && e != nil:
		s.remove(e, e.version, false)
	case obj == nil:
	case e != nil && e.version == obj.GetResourceVersion():
		if !e.gone && e.content() == nil {
			s.put(name, obj)
		}
	case s.isAhead(name, obj.GetResourceVersion()) && (e == nil || isNewer(obj.GetResourceVersion(), e.version)):
		s.put(name, obj)
	}
}

// summary returns what Query.Summarize has made of an object, or nil if there is none.
func (s *store) summary(name string) client.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[name].content()
}

// childrenOf returns a parent's children, and the keys of those of which only the name is kept.
func (s *store) childrenOf(parent types.UID) (children []*unstructured.Unstructured, unread []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.families[parent]; f != nil {
		for _, e := range f.members {
			if e.packed == nil {
				unread = append(unread, object.KeyOf(e.name))
			} else {
				children = append(children, e.packed.unpack())
			}
		}
	}
	return children, unread
}

// follow adds a reader of one object, and reports whether it is new.
func (s *store) follow(name string, reader types.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[name]
	if e == nil {
		e = &entry{name: name, gone: !s.names.Has(hashOf(name)), tracked: &tracked{readers: sets.New[types.UID](), reading: make(chan struct{}, 1)}}
		s.entries[name] = e
	}
	known := e.tracked.readers.Has(reader)
	e.tracked.readers.Insert(reader)
	return !known
}

// unfollow undoes follow. With no name, it keeps only the names of the reader's children.
func (s *store) unfollow(name string, reader types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name != "" && s.entries[name].tracked.readers.Delete(reader).Len() == 0 {
		delete(s.entries, name)
	} else if f := s.families[reader]; name == "" && f != nil {
		for _, e := range f.members {
			e.packed = nil
		}
	}
}
