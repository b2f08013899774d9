// Package queue decides when each object is due for a pass, and who goes first. It
// holds keys, versions and times, and no objects.
//
// A work queue cannot do that alone: it keeps one entry per key and the earliest
// wins, so the event of our own write would swallow a timer. Here timers and causes
// are kept per UID, and the work queue holds only what is due.
package queue

import (
	"cmp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// entry is the schedule of one object.
type entry struct {
	key types.NamespacedName
	uid types.UID
	// causes are the reasons for a pass that have come since the last one began.
	causes *bySubject[waitingCause]
	// seen holds the versions that the last pass has dealt with.
	seen bySubject[string]
	// wait is nil while the object has no timer.
	wait *wait
	// failures counts the passes in a row that have failed.
	failures int32
	// begun is set by the first pass, and running during each.
	begun, running bool
	// queued is set from when the key is put on the work queue, at queuedAt, until a worker is done with it.
	queued   bool
	queuedAt Priority
	load     load
}

// wait is the part of an entry that concerns the clock.
type wait struct {
	// requeue is when the last pass asked for the next.
	requeue alarm
	// limitedUntil delays the causes that are limited.
	limitedUntil time.Time
	// restsUntil delays all causes but those that end a rest.
	restsUntil time.Time
	// timer fires at firesAt, to put the object on the work queue.
	timer   *time.Timer
	firesAt time.Time
}

// Queue is the schedule of one controller. It is safe for concurrent use.
type Queue struct {
	debounce time.Duration
	onForget func(types.UID)
	made     time.Time

	mu    sync.Mutex
	byKey map[types.NamespacedName]*entry
	byUID map[types.UID]*entry
	turns map[types.NamespacedName]*Turn
	// due holds the keys that wait for a worker, in the order of fair. It is nil on a standby.
	due     workqueue.TypedDelayingInterface[reconcile.Request]
	fair    *fairOrder
	closed  bool
	drained chan struct{}
}

// New returns an empty queue. onForget is told of each UID that is gone and has no
// pass left running, and must not call the queue.
func New(debounce time.Duration, onForget func(types.UID)) *Queue {
	return &Queue{
		debounce: debounce,
		onForget: onForget,
		made:     time.Now(),
		byKey:    map[types.NamespacedName]*entry{},
		byUID:    map[types.UID]*entry{},
		turns:    map[types.NamespacedName]*Turn{},
		drained:  make(chan struct{}),
	}
}

// Add makes an object known, in place of any namesake, without waking it.
func (q *Queue) Add(key types.NamespacedName, uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.byKey[key]; e != nil {
		if e.uid == uid {
			return
		}
		q.forget(e)
	}
	e := &entry{key: key, uid: uid}
	q.byKey[key], q.byUID[uid] = e, e
}

// Forget drops an object that has left the cache.
func (q *Queue) Forget(uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.byUID[uid]; e != nil {
		q.forget(e)
	}
}

func (q *Queue) forget(e *entry) {
	delete(q.byKey, e.key)
	delete(q.byUID, e.uid)
	e.stopTimer()
	if turn := q.turns[e.key]; turn == nil || turn.UID != e.uid {
		q.onForget(e.uid)
	}
}

// UID returns the UID of the object under key, or "".
func (q *Queue) UID(key types.NamespacedName) types.UID {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e := q.byKey[key]; e != nil {
		return e.uid
	}
	return ""
}

// Wake asks for a pass of the object under key. An unknown key needs none: if the
// object appears, its first pass comes after this cause.
func (q *Queue) Wake(key types.NamespacedName, cause Cause) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A key that was made from a namespaced object may name a cluster-scoped one.
	q.wake(cmp.Or(q.byKey[key], q.byKey[types.NamespacedName{Name: key.Name}]), cause)
}

// WakeUID is Wake for a UID.
func (q *Queue) WakeUID(uid types.UID, cause Cause) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wake(q.byUID[uid], cause)
}

// WakeAll is Wake for every object.
func (q *Queue) WakeAll(cause Cause) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.byKey {
		q.wake(e, cause)
	}
}

func (q *Queue) wake(e *entry, cause Cause) {
	if e == nil {
		return
	}
	if !e.begun {
		// No pass has seen anything yet, and a standby must not pile up causes.
		cause.Subject, cause.Version = string(e.uid), ""
	}
	fresh := waitingCause{
		alarm: alarm{
			trigger: cause.Trigger, at: time.Now().Add(max(cause.After, q.debounce)),
			priority: cause.Priority, limited: cause.Limited, endsRest: cause.EndsRest, origin: cause.Origin,
		},
		version: cause.Version,
		rewound: cause.Rewound,
	}
	// The event of a write can arrive before its reply, so what comes during a pass is
	// judged when the pass ends.
	if e.running {
		e.addCause(cause.Subject, fresh)
	} else if !e.hasSeen(cause.Subject, fresh) {
		e.addCause(cause.Subject, fresh)
		q.schedule(e, e.held(fresh.alarm))
	}
}

// schedule puts e on the work queue once next is due.
func (q *Queue) schedule(e *entry, next alarm) {
	if q.due == nil || q.closed || !next.isSet() {
		return
	}
	if delay := time.Until(next.at); delay > 0 {
		q.startTimer(e, next.at, delay)
		return
	}
	if e.queued && next.priority <= e.queuedAt {
		return // a worker may have just taken the key, and it would come back to waste a turn
	}
	e.queued, e.queuedAt, q.fair.incoming = true, next.priority, next.priority
	request := reconcile.Request{NamespacedName: e.key}
	if next.trigger == Retry || next.trigger == Requeue {
		q.due.AddAfter(request, 0) // which counts in workqueue_retries_total
	} else {
		q.due.Add(request)
	}
}

func (q *Queue) startTimer(e *entry, at time.Time, delay time.Duration) {
	if e.wait == nil {
		e.wait = &wait{}
	}
	w := e.wait
	if w.timer != nil && !at.Before(w.firesAt) {
		return
	}
	e.stopTimer()
	w.firesAt = at
	w.timer = time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.byUID[e.uid] == e && !e.running {
			e.stopTimer()
			q.schedule(e, e.nextAlarm())
		}
	})
}

func (e *entry) stopTimer() {
	if e.wait != nil && e.wait.timer != nil {
		e.wait.timer.Stop()
		e.wait.timer = nil
	}
}
