package watches

import (
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// versionStore is the [Store] of a tracked kind: a resourceVersion for each name. That may
// be every ConfigMap of the cluster, so each byte counts.
type versionStore struct {
	isTracked func(client.ObjectKey) bool

	mu sync.Mutex
	// byNamespace holds "name/version" for each object, sorted by name.
	byNamespace map[string][]string
	// writers says who has written the tracked objects, for traces.
	writers map[client.ObjectKey][]metav1.ManagedFieldsEntry
}

func newVersionStore(isTracked func(client.ObjectKey) bool) *versionStore {
	return &versionStore{isTracked: isTracked, byNamespace: map[string][]string{}, writers: map[client.ObjectKey][]metav1.ManagedFieldsEntry{}}
}

// versionOf returns "" for an object that does not exist.
func (s *versionStore) versionOf(key client.ObjectKey) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, version := s.find(key)
	return version
}

// find returns where an object is, or would be.
func (s *versionStore) find(key client.ObjectKey) (at int, version string) {
	entries := s.byNamespace[key.Namespace]
	at, found := slices.BinarySearchFunc(entries, key.Name, func(entry, wanted string) int {
		name, _, _ := strings.Cut(entry, "/")
		return strings.Compare(name, wanted)
	})
	if found {
		version = entries[at][len(key.Name)+1:]
	}
	return at, version
}

func identity(key client.ObjectKey, version string, writers []metav1.ManagedFieldsEntry) client.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, ResourceVersion: version, ManagedFields: writers}}
}

// Trim drops annotations and managed fields, which can be as large as the object.
func (s *versionStore) Trim(obj client.Object) client.Object {
	key := client.ObjectKeyFromObject(obj)
	if !s.isTracked(key) {
		return identity(key, obj.GetResourceVersion(), nil)
	}
	return identity(key, obj.GetResourceVersion(), object.BareManagedFields(obj))
}

func (s *versionStore) Put(obj client.Object) (old client.Object) {
	key := client.ObjectKeyFromObject(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	at, version := s.find(key)
	if entry := key.Name + "/" + obj.GetResourceVersion(); version == "" {
		s.byNamespace[key.Namespace] = slices.Insert(s.byNamespace[key.Namespace], at, entry)
	} else {
		s.byNamespace[key.Namespace][at], old = entry, identity(key, version, s.writers[key])
	}
	delete(s.writers, key)
	if writers := obj.GetManagedFields(); writers != nil {
		s.writers[key] = writers
	}
	return old
}

func (s *versionStore) Remove(key client.ObjectKey) (old client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, version := s.find(key)
	if version == "" {
		return nil
	}
	old = identity(key, version, s.writers[key])
	delete(s.writers, key)
	s.byNamespace[key.Namespace] = slices.Delete(s.byNamespace[key.Namespace], at, at+1)
	if len(s.byNamespace[key.Namespace]) == 0 {
		delete(s.byNamespace, key.Namespace)
	}
	return old
}

func (s *versionStore) Keys() (keys []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace, entries := range s.byNamespace {
		for _, entry := range entries {
			name, _, _ := strings.Cut(entry, "/")
			keys = append(keys, client.ObjectKey{Namespace: namespace, Name: name})
		}
	}
	return keys
}
