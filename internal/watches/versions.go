package watches

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// versionStore is the [Store] of a tracked kind: a resourceVersion for each name. That may
// be every ConfigMap of the cluster, so each byte counts.
type versionStore struct {
	isTracked func(client.ObjectKey) bool

	mu          sync.Mutex
	byNamespace map[string]map[string]string
	// writers says who has written the tracked objects, for traces.
	writers map[client.ObjectKey][]metav1.ManagedFieldsEntry
}

func newVersionStore(isTracked func(client.ObjectKey) bool) *versionStore {
	return &versionStore{isTracked: isTracked, byNamespace: map[string]map[string]string{}, writers: map[client.ObjectKey][]metav1.ManagedFieldsEntry{}}
}

// versionOf returns "" for an object that does not exist.
func (s *versionStore) versionOf(key client.ObjectKey) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byNamespace[key.Namespace][key.Name]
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
	old = s.remove(key)
	if s.byNamespace[key.Namespace] == nil {
		s.byNamespace[key.Namespace] = map[string]string{}
	}
	s.byNamespace[key.Namespace][key.Name] = obj.GetResourceVersion()
	if writers := obj.GetManagedFields(); writers != nil {
		s.writers[key] = writers
	}
	return old
}

func (s *versionStore) Remove(key client.ObjectKey) (old client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remove(key)
}

func (s *versionStore) remove(key client.ObjectKey) (old client.Object) {
	names := s.byNamespace[key.Namespace]
	if version, exists := names[key.Name]; exists {
		old = identity(key, version, s.writers[key])
	}
	delete(s.writers, key)
	delete(names, key.Name)
	if len(names) == 0 {
		delete(s.byNamespace, key.Namespace)
	}
	return old
}

func (s *versionStore) Keys() (keys []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for namespace, names := range s.byNamespace {
		for name := range names {
			keys = append(keys, client.ObjectKey{Namespace: namespace, Name: name})
		}
	}
	return keys
}
