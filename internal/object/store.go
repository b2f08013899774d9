package object

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Store holds the records of one controller. The zero value is empty, and safe
// for concurrent use.
type Store struct {
	mu      sync.Mutex
	records map[types.UID]*Record
	// parked holds the unsaved status of objects that left the cache and still exist.
	parked map[types.UID]Unsaved
	// listed holds the versions from CatchUp of objects that have no record yet, and
	// listVersion the resourceVersion of that list.
	listed      map[types.UID]string
	listVersion string
	// caughtUp is set once CaughtUp has been true.
	caughtUp bool
}

// Observe takes the informer's latest copy of an object, and whether its event was rewound.
func (s *Store) Observe(obj client.Object, rewound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	uid := obj.GetUID()
	if record := s.records[uid]; record != nil {
		record.observe(obj, rewound)
		return
	}
	if s.records == nil {
		s.records = map[types.UID]*Record{}
	}
	record := &Record{cached: obj}
	record.SetUnsaved(s.parked[uid])
	delete(s.parked, uid)
	s.records[uid] = record
	s.compare(record)
}

// Get returns the record of a UID, or nil.
func (s *Store) Get(uid types.UID) *Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.records[uid]
}

// Forget drops the record of an object that has left the cache. Its unsaved status
// is kept for its return as long as exists, which is also asked about those kept
// earlier, says that it is still there.
func (s *Store) Forget(uid types.UID, exists func(types.UID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record := s.records[uid]
	delete(s.records, uid)
	if record == nil {
		return
	}
	if unsaved, owed := record.Unsaved(); owed {
		s.parked = With(s.parked, uid, unsaved)
	}
	maps.DeleteFunc(s.parked, func(uid types.UID, _ Unsaved) bool { return !exists(uid) })
}

// UIDs lists every object of which anything is held.
func (s *Store) UIDs() []types.UID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(s.records)), maps.Keys(s.parked))
}

// Records returns them all.
func (s *Store) Records() []*Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]*Record, 0, len(s.records)), maps.Values(s.records))
}

// Owing returns the records that have an unsaved status.
func (s *Store) Owing() []*Record {
	return slices.DeleteFunc(s.Records(), func(r *Record) bool { _, owed := r.Unsaved(); return !owed })
}

// Objects returns the newest copy of every object that has not been released.
func (s *Store) Objects() []client.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := make([]client.Object, 0, len(s.records))
	for _, record := range s.records {
		if obj, _ := record.Newest(); !record.Released() {
			objects = append(objects, obj)
		}
	}
	return objects
}

// CatchUp takes the versions in a list of the server, and that list's own, which is
// empty if it failed. Older copies then count as stale, also those that the informer
// has yet to deliver, and so do those that the list should have had and did not.
func (s *Store) CatchUp(versions map[types.UID]string, listVersion string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed, s.listVersion = versions, listVersion
	for _, record := range s.records {
		if listVersion == "" {
			record.MarkStale()
		}
		s.compare(record)
	}
	s.listed = maps.Collect(maps.All(s.listed)) // a map does not shrink
}

// MarkCaughtUp takes the place of CatchUp for a cache that is known to be current.
func (s *Store) MarkCaughtUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.caughtUp = true
}

// CaughtUp reports whether the store has come to hold all that the list of CatchUp had.
func (s *Store) CaughtUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.caughtUp || s.listVersion == "" || len(s.listed) > 0 {
		return s.caughtUp
	}
	for _, record := range s.records {
		if _, stale := record.Newest(); stale {
			return false
		}
	}
	s.caughtUp = true
	return true
}

func (s *Store) compare(record *Record) {
	record.mu.Lock()
	defer record.mu.Unlock()
	uid, cached := record.cached.GetUID(), record.cached.GetResourceVersion()
	listed, ok := s.listed[uid]
	delete(s.listed, uid)
	switch {
	case ok && !Covers(cached, listed):
		record.expect(listed)
	case !ok && Covers(s.listVersion, cached):
		record.doubts++
	}
}
