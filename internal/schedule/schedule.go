// Package schedule decides when each object gets a pass, and from which copy.
//
// A work queue cannot do that alone: it keeps one entry per key and the earliest
// wins, so the echo of a write would swallow a timer. Here timers and causes are
// kept per UID, and the queue only says when to look at them.
package schedule

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/version"
)

// Trigger names what woke an object. The values appear in spans.
type Trigger string

// The triggers.
const (
	Startup Trigger = "startup"
	Create  Trigger = "create"
	Update  Trigger = "update"
	Resync  Trigger = "resync"
	Requeue Trigger = "requeue"
	Retry   Trigger = "retry"
	Owned   Trigger = "owned"
	Watched Trigger = "watched"
	Source  Trigger = "source"
	Tracked Trigger = "tracked"
	Child   Trigger = "child"
)

// Cause is a reason for a pass.
type Cause struct {
	Trigger Trigger
	// Subject is what changed, and Version what it changed to. The cause lapses
	// if a pass has seen as much. Without a Subject it always holds.
	Subject, Version string
	Priority         int
	After            time.Duration
}

// alarm is a moment at which a pass is due; the zero value is never.
type alarm struct {
	trigger  Trigger
	at       time.Time
	priority int
}

func (a alarm) set() bool { return a.trigger != "" }

// earlier returns the first of two alarms, with the higher priority.
func (a alarm) earlier(b alarm) alarm {
	switch {
	case !a.set():
		return b
	case !b.set():
		return a
	case b.at.Before(a.at):
		a, b = b, a
	}
	a.priority = max(a.priority, b.priority)
	return a
}

type waiting struct {
	alarm
	version string
}

// entry is all that is known about one UID.
type entry struct {
	key client.ObjectKey
	uid types.UID

	// cached is the informer's copy. written is a newer one from a reply, kept
	// until the informer has caught up.
	cached, written client.Object
	// floor is a version that the server is known to have reached; doubted, that
	// it may have reached any.
	floor   string
	doubted bool

	causes  map[string]waiting
	seen    seen
	timer   alarm
	attempt int
	begun   bool // whether it has had a pass
	running bool
	retired bool
	memory  *sync.Map
	unsaved status.Unsaved
}

// next drops the causes that have lapsed and returns the first alarm left.
func (e *entry) next() alarm {
	if e.retired {
		return alarm{}
	}
	var first alarm
	for subject, cause := range e.causes {
		if e.hasSeen(subject, cause.version) {
			delete(e.causes, subject)
			continue
		}
		first = first.earlier(cause.alarm)
	}
	if len(e.causes) == 0 {
		e.causes = nil // an empty map outweighs the rest of an idle entry
	}
	return first.earlier(e.timer)
}

// Schedule holds the entries of one controller. It is safe for concurrent use.
type Schedule struct {
	debounce time.Duration
	onForget func(types.UID)

	mu      sync.Mutex
	byKey   map[client.ObjectKey]*entry
	byUID   map[types.UID]*entry
	queue   priorityqueue.PriorityQueue[reconcile.Request] // nil on a standby
	turns   map[client.ObjectKey]*Turn
	closed  bool
	drained chan struct{}

	// listed holds what CatchUp knew of objects that have no entry yet.
	listed  map[types.UID]string
	horizon string
}

// New returns an empty schedule. onForget is told of each UID that is gone and
// has no pass left running, and must not call the schedule.
func New(debounce time.Duration, onForget func(types.UID)) *Schedule {
	return &Schedule{
		debounce: debounce,
		onForget: onForget,
		byKey:    map[client.ObjectKey]*entry{},
		byUID:    map[types.UID]*entry{},
		turns:    map[client.ObjectKey]*Turn{},
		drained:  make(chan struct{}),
	}
}

// Observe takes the informer's latest copy of an object, which it will not modify.
func (s *Schedule) Observe(obj client.Object, initial bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, current := client.ObjectKeyFromObject(obj), obj.GetResourceVersion()
	cause := Cause{Trigger: Update, Subject: string(obj.GetUID()), Version: current}
	e := s.byKey[key]
	if e != nil && e.uid != obj.GetUID() {
		s.forget(e)
		e = nil
	}
	switch {
	case e == nil:
		e = &entry{key: key, uid: obj.GetUID()}
		s.compare(e, current)
		s.byKey[key], s.byUID[e.uid] = e, e
		if cause.Trigger = Create; initial {
			cause.Trigger, cause.Priority = Startup, handler.LowPriority
		}
	case e.cached.GetResourceVersion() == current:
		cause = Cause{Trigger: Resync, Priority: handler.LowPriority}
	case version.Covers(e.cached.GetResourceVersion(), current):
		// Versions went backwards, as after a restore of etcd. What was remembered
		// would hide every change until they had caught up.
		e.seen = seen{}
		e.written, e.floor, e.doubted, e.retired = nil, "", true, false
		cause.Subject = ""
	}
	e.cached = obj
	if e.written != nil && version.Covers(current, e.written.GetResourceVersion()) {
		e.written = nil
	}
	s.wake(e, cause)
}

// Forget drops an object that has left the cache.
func (s *Schedule) Forget(uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.byUID[uid]; e != nil {
		s.forget(e)
	}
}

func (s *Schedule) forget(e *entry) {
	delete(s.byKey, e.key)
	delete(s.byUID, e.uid)
	if e.running {
		return
	}
	s.onForget(e.uid)
	if e.next().set() {
		// The queue has no removal: have it hand out the waiting key now.
		s.enqueue(e.key, alarm{trigger: Update, priority: handler.LowPriority})
	}
}

// Wake asks for a pass of the object under key. An unknown key needs none: if the
// object appears, its first pass comes after this cause.
func (s *Schedule) Wake(key client.ObjectKey, cause Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A key that was made from a namespaced object may name a cluster-scoped one.
	s.wake(cmp.Or(s.byKey[key], s.byKey[client.ObjectKey{Name: key.Name}]), cause)
}

// WakeUID is Wake for a UID.
func (s *Schedule) WakeUID(uid types.UID, cause Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake(s.byUID[uid], cause)
}

// WakeAll is Wake for every object.
func (s *Schedule) WakeAll(cause Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.byKey {
		s.wake(e, cause)
	}
}

func (s *Schedule) wake(e *entry, cause Cause) {
	if e == nil || e.retired {
		return
	}
	if !e.begun {
		cause.Subject = "" // nothing can lapse yet, and a standby must not pile up causes
	}
	if !e.running && e.hasSeen(cause.Subject, cause.Version) {
		return
	}
	fresh := waiting{
		alarm:   alarm{cause.Trigger, time.Now().Add(max(cause.After, s.debounce)), cause.Priority},
		version: cause.Version,
	}
	if old, ok := e.causes[cause.Subject]; ok && !e.hasSeen(cause.Subject, old.version) {
		fresh.alarm = old.earlier(fresh.alarm)
		if version.Covers(old.version, fresh.version) {
			fresh.version = old.version
		}
	}
	if e.causes == nil {
		e.causes = map[string]waiting{}
	}
	e.causes[cause.Subject] = fresh
	// An echo can arrive before the reply to its write, so what comes during a pass
	// is judged when the pass ends.
	if !e.running {
		s.enqueue(e.key, fresh.alarm)
	}
}

func (s *Schedule) enqueue(key client.ObjectKey, due alarm) {
	if s.queue != nil && due.set() {
		opts := priorityqueue.AddOpts{After: max(time.Until(due.at), 0), Priority: &due.priority}
		s.queue.AddWithOpts(opts, reconcile.Request{NamespacedName: key})
	}
}

// Objects returns the informer's copy of every object that may still get a pass.
func (s *Schedule) Objects() []client.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := make([]client.Object, 0, len(s.byKey))
	for _, e := range s.byKey {
		if !e.retired {
			objects = append(objects, e.cached)
		}
	}
	return objects
}

// Reached notes that the object under key was written, up to resourceVersion. An
// empty one stands for a write whose result is unknown.
func (s *Schedule) Reached(key client.ObjectKey, resourceVersion string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.byKey[key]; e != nil {
		e.reached(resourceVersion)
	}
}

func (e *entry) reached(resourceVersion string) {
	if resourceVersion == "" {
		e.doubted = true
	} else if !version.Covers(e.floor, resourceVersion) {
		e.floor = resourceVersion
	}
}

// CatchUp takes the versions that the server had at horizon, which is empty if
// they are incomplete. Older copies then count as stale, also those that the
// informer has yet to deliver.
func (s *Schedule) CatchUp(versions map[types.UID]string, horizon string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.horizon, s.listed = horizon, versions
	for _, e := range s.byUID {
		e.doubted = e.doubted || horizon == ""
		s.compare(e, e.cached.GetResourceVersion())
	}
	s.listed = maps.Collect(maps.All(s.listed)) // a map does not shrink
}

// compare holds an entry's version against those from CatchUp.
func (s *Schedule) compare(e *entry, current string) {
	if listed, ok := s.listed[e.uid]; ok {
		delete(s.listed, e.uid)
		e.reached(listed)
	} else if version.Covers(s.horizon, current) {
		e.doubted = true // it was gone by then
	}
}
