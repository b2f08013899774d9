package schedule

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/version"
)

// Turn is the right to run one pass.
type Turn struct {
	// Object is the newest copy at hand, and must not be modified.
	Object client.Object
	// Stale means that the server may have a newer one that this controller wrote.
	Stale   bool
	Trigger Trigger
	Attempt int
	// Queued is how long the pass waited for a worker after it was due.
	Queued time.Duration
	// Unsaved holds what the last pass left with Carry.
	Unsaved status.Unsaved

	schedule *Schedule
	entry    *entry
	priority int
}

// Turn returns the turn for a key that the queue has handed out.
func (s *Schedule) Turn(key client.ObjectKey) *Turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.turns[key]
}

// begin starts a turn for key if one is due, and otherwise queues it for when it is.
func (s *Schedule) begin(key client.ObjectKey) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.byKey[key]
	if e == nil || s.closed {
		return false
	}
	due := e.next()
	if !due.set() || time.Now().Before(due.at) {
		s.enqueue(key, due)
		return false
	}
	obj := e.newest()
	s.turns[key] = &Turn{
		Object:   obj,
		Stale:    e.stale(obj),
		Trigger:  due.trigger,
		Attempt:  e.attempt,
		Queued:   time.Since(due.at),
		Unsaved:  e.unsaved,
		schedule: s,
		entry:    e,
		priority: due.priority,
	}
	e.begun, e.running, e.causes, e.timer, e.seen = true, true, nil, alarm{}, seen{}
	e.floor, e.doubted, e.unsaved = "", false, status.Unsaved{}
	return true
}

func (e *entry) newest() client.Object {
	if e.written != nil {
		return e.written
	}
	return e.cached
}

func (e *entry) stale(newest client.Object) bool {
	current := newest.GetResourceVersion()
	return e.doubted ||
		e.floor != "" && !version.Covers(current, e.floor) ||
		!version.Covers(current, e.cached.GetResourceVersion())
}

// end closes the turn for key, and queues the next if there is cause for one.
func (s *Schedule) end(key client.ObjectKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.turns[key].entry
	delete(s.turns, key)
	e.running = false
	switch s.byUID[e.uid] {
	case e:
		s.enqueue(key, e.next())
	case nil:
		s.onForget(e.uid)
	}
	if s.closed && len(s.turns) == 0 {
		close(s.drained)
	}
}

func (t *Turn) locked(edit func(*entry)) {
	t.schedule.mu.Lock()
	defer t.schedule.mu.Unlock()
	edit(t.entry)
}

// Saw records that this pass has dealt with subject up to a version.
func (t *Turn) Saw(subject, resourceVersion string) {
	t.locked(func(e *entry) {
		if subject != "" && !e.hasSeen(subject, resourceVersion) {
			e.see(subject, resourceVersion)
		}
	})
}

// Read is Saw for something that a pass may read more than once: the oldest
// reading counts, since whoever made it has not seen the later ones.
func (t *Turn) Read(subject, resourceVersion string) {
	t.locked(func(e *entry) {
		if old, ok := e.lastSeen(subject); !ok || resourceVersion == "" || version.Covers(old, resourceVersion) {
			e.see(subject, resourceVersion)
		}
	})
}

// Keep takes a copy that came from the server, for passes that start before the
// informer has it. The caller must not modify it afterwards.
func (t *Turn) Keep(obj client.Object) {
	t.locked(func(e *entry) {
		// The entry differs from the turn's if the object left the cache and came back.
		if current := t.schedule.byUID[e.uid]; current != nil {
			e = current
		}
		if e.written = obj; version.Covers(e.cached.GetResourceVersion(), obj.GetResourceVersion()) {
			e.written = nil
		}
	})
}

// Newest is Object, or a newer copy that has come since.
func (t *Turn) Newest() (obj client.Object) {
	t.locked(func(e *entry) { obj = e.newest() })
	return obj
}

// Carry leaves status changes for the next pass.
func (t *Turn) Carry(unsaved status.Unsaved) {
	t.locked(func(e *entry) { e.unsaved = unsaved })
}

// Retire ends all passes for a terminating object that has been released.
func (t *Turn) Retire() {
	t.locked(func(e *entry) { e.retired, e.written = true, nil })
}

// Memory holds values for as long as the UID is known.
func (t *Turn) Memory() (memory *sync.Map) {
	t.locked(func(e *entry) {
		if e.memory == nil {
			e.memory = &sync.Map{}
		}
		memory = e.memory
	})
	return memory
}

// Finish records how the pass ended, and sets its timer if timed.
func (t *Turn) Finish(failed bool, after time.Duration, timed bool) {
	t.locked(func(e *entry) {
		trigger := Requeue
		if e.attempt = 0; failed {
			e.attempt, trigger = t.Attempt+1, Retry
		}
		if timed {
			e.timer = alarm{trigger, time.Now().Add(after), t.priority}
		}
	})
}
