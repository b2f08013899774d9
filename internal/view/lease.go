package view

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// linger is how long a source runs on after its last lease, so that objects which come and go do
// not each cost a list.
const linger = time.Minute

// lease keeps a source running for a reader.
type lease struct {
	source *source
	// name is that of the one object that is tracked, or empty for a lease of the whole source.
	name string
}

func (s *Selection) lease(reader types.UID, key string, namespaces []string, name string) *source {
	v := s.view
	v.mu.Lock()
	defer v.mu.Unlock()
	src := s.sources[key]
	if src == nil {
		src = &source{selection: s, key: key, namespaces: namespaces, store: newStore(s), feeds: map[string]*feed{}}
		s.sources[key] = src
	}
	held := lease{src, name}
	if name == "" && !slices.Contains(v.leases[reader], held) || name != "" && src.store.follow(name, reader) {
		v.leases[reader] = append(v.leases[reader], held)
		src.leased++
	}
	return src
}

// Forget ends all that a reader has asked for.
func (v *View) Forget(reader types.UID) { v.release(reader, func(lease) bool { return true }) }

func (v *View) release(reader types.UID, ends func(lease) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	kept := slices.DeleteFunc(v.leases[reader], func(held lease) bool {
		if !ends(held) {
			return false
		}
		held.source.store.unfollow(held.name, reader)
		if held.source.leased--; held.source.leased == 0 {
			held.source.stopLater()
		}
		return true
	})
	if v.leases[reader] = kept; len(kept) == 0 {
		delete(v.leases, reader)
	}
}

// stopLater is called with the view's lock.
func (s *source) stopLater() {
	if s.idle != nil {
		s.idle.Stop()
	}
	if s.selection.view.ctx.Err() != nil {
		return
	}
	s.idle = time.AfterFunc(linger, func() {
		s.selection.view.mu.Lock()
		defer s.selection.view.mu.Unlock()
		if s.leased == 0 && s.selection.sources[s.key] == s {
			delete(s.selection.sources, s.key)
			for _, f := range s.feeds {
				f.stop(nil)
			}
		}
	})
}

// readersOf lists those who hold a lease of the whole source, in order, so that the same cluster gives the same run.
func (v *View) readersOf(src *source) (readers []types.UID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for reader, leases := range v.leases {
		if slices.Contains(leases, lease{source: src}) {
			readers = append(readers, reader)
		}
	}
	slices.Sort(readers)
	return readers
}
