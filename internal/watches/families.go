package watches

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Families is the [Store] of one kind of children, filed by parent. Of a child whose parent
// is not this controller's, as in another shard, it keeps the name alone. So shards divide
// the children with no mark on them, and a parent that moves here still finds its own.
type Families struct {
	// ParentOf names the parent that a child is filed under.
	ParentOf func(child client.Object) (types.UID, bool)
	// IsOurs reports whether the controller has a parent.
	IsOurs func(parent types.UID) bool

	mu       sync.Mutex
	byChild  map[string]*family
	byParent map[types.UID]*family
}

type family struct {
	parent types.UID
	// members is sorted by key. Most families are too small for a map to pay.
	members []member
}

type member struct {
	key string
	// content is nil if only the name is kept.
	content *packed
}

// packed holds a child as JSON, which takes a fraction of the room of its maps. Those are
// used again until the garbage collector takes them.
type packed struct {
	data     []byte
	unpacked weak.Pointer[unstructured.Unstructured]
}

func pack(child *unstructured.Unstructured) *packed {
	data, _ := json.Marshal(child.Object) // it came from JSON
	return &packed{data: data, unpacked: weak.Make(child)}
}

// unpack is called with the lock held.
func (p *packed) unpack() *unstructured.Unstructured {
	child := p.unpacked.Value()
	if child == nil {
		child = &unstructured.Unstructured{}
		_ = utiljson.Unmarshal(p.data, &child.Object) // pack has made it
		p.unpacked = weak.Make(child)
	}
	return child
}

func (f *family) find(key string) (at int, found bool) {
	return slices.BinarySearchFunc(f.members, key, func(m member, key string) int { return strings.Compare(m.key, key) })
}

func keyFrom(name string) client.ObjectKey {
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		return client.ObjectKey{Namespace: namespace, Name: rest}
	}
	return client.ObjectKey{Name: name}
}

// Of returns a parent's children, which must not be modified, and the names of those that
// came while the parent was not ours. The caller reads these, and hands them to Fill.
func (s *Families) Of(parent types.UID) (children []*unstructured.Unstructured, unread []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.byParent[parent]
	if f == nil {
		return nil, nil
	}
	for _, m := range f.members {
		if m.content == nil {
			unread = append(unread, keyFrom(m.key))
		} else {
			children = append(children, m.content.unpack())
		}
	}
	return children, unread
}

// Fill keeps a child that was read from the server, unless an event has come meanwhile.
func (s *Families) Fill(child *unstructured.Unstructured) {
	parent, _ := s.ParentOf(child)
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.byParent[parent]; f != nil {
		if at, found := f.find(object.Name(client.ObjectKeyFromObject(child))); found && f.members[at].content == nil {
			f.members[at].content = pack(child)
		}
	}
}

// release keeps only the names of the children of a parent that has left.
func (s *Families) release(parent string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.byParent[types.UID(parent)]; f != nil {
		for i := range f.members {
			f.members[i].content = nil
		}
	}
}

// Trim implements Store, as do the three below.
func (s *Families) Trim(child client.Object) client.Object { return child }

// Put files a child under its parent.
func (s *Families) Put(child client.Object) (old client.Object) {
	parent, _ := s.ParentOf(child)
	m := member{key: object.Name(client.ObjectKeyFromObject(child))}
	if s.IsOurs(parent) {
		m.content = pack(child.(*unstructured.Unstructured))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byChild == nil {
		s.byChild, s.byParent = map[string]*family{}, map[types.UID]*family{}
	}
	old = s.remove(m.key)
	f := s.byParent[parent]
	if f == nil {
		f = &family{parent: parent}
		s.byParent[parent] = f
	}
	at, _ := f.find(m.key)
	f.members, s.byChild[m.key] = slices.Insert(f.members, at, m), f
	return old
}

// Remove forgets a child.
func (s *Families) Remove(key client.ObjectKey) (old client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remove(object.Name(key))
}

func (s *Families) remove(key string) (old client.Object) {
	f := s.byChild[key]
	if f == nil {
		return nil
	}
	at, _ := f.find(key)
	if content := f.members[at].content; content != nil {
		old = content.unpack()
	}
	f.members = slices.Delete(f.members, at, at+1)
	delete(s.byChild, key)
	if len(f.members) == 0 {
		delete(s.byParent, f.parent)
	}
	return old
}

// Keys lists every child.
func (s *Families) Keys() (keys []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.byChild {
		keys = append(keys, keyFrom(name))
	}
	return keys
}
