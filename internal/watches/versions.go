package watches

import (
	"hash/maphash"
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
	// buckets is a hash table of "namespace/name/version", at a third of the size of a map.
	buckets [][]string
	count   int
	seed    maphash.Seed
	// writers says who has written the tracked objects, for traces.
	writers map[client.ObjectKey][]metav1.ManagedFieldsEntry
}

func newVersionStore(isTracked func(client.ObjectKey) bool) *versionStore {
	return &versionStore{isTracked: isTracked, buckets: make([][]string, 1), seed: maphash.MakeSeed(), writers: map[client.ObjectKey][]metav1.ManagedFieldsEntry{}}
}

// versionOf returns "" for an object that does not exist.
func (s *versionStore) versionOf(key client.ObjectKey) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _, version := s.find(key)
	return version
}

// bucketSize is the average at which the table grows.
const bucketSize = 32

func prefixOf(key client.ObjectKey) string { return key.Namespace + "/" + key.Name + "/" }

func keyOf(entry string) client.ObjectKey {
	namespace, rest, _ := strings.Cut(entry, "/")
	name, _, _ := strings.Cut(rest, "/")
	return client.ObjectKey{Namespace: namespace, Name: name}
}

func (s *versionStore) bucketOf(key client.ObjectKey) *[]string {
	return &s.buckets[maphash.Comparable(s.seed, key)%uint64(len(s.buckets))]
}

// find returns an object's bucket, and its place there or -1.
func (s *versionStore) find(key client.ObjectKey) (bucket *[]string, at int, version string) {
	bucket, prefix := s.bucketOf(key), prefixOf(key)
	at = slices.IndexFunc(*bucket, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
	if at >= 0 {
		version = (*bucket)[at][len(prefix):]
	}
	return bucket, at, version
}

func (s *versionStore) grow() {
	entries := slices.Concat(s.buckets...)
	s.buckets = make([][]string, 2*len(s.buckets))
	for _, entry := range entries {
		bucket := s.bucketOf(keyOf(entry))
		*bucket = append(*bucket, entry)
	}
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
	if s.count >= bucketSize*len(s.buckets) {
		s.grow()
	}
	bucket := s.bucketOf(key)
	*bucket = append(*bucket, prefixOf(key)+obj.GetResourceVersion())
	s.count++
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
	bucket, at, version := s.find(key)
	if at < 0 {
		return nil
	}
	old = identity(key, version, s.writers[key])
	delete(s.writers, key)
	*bucket = slices.Delete(*bucket, at, at+1)
	s.count--
	return old
}

func (s *versionStore) Keys() (keys []client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range slices.Concat(s.buckets...) {
		keys = append(keys, keyOf(entry))
	}
	return keys
}
