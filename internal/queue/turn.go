package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Turn is the right to run one pass.
type Turn struct {
	UID     types.UID
	Trigger Trigger
	// Origin is that of the first cause that the last pass has not seen, and may be nil.
	Origin *Origin
	// Limited is set if every cause of the pass was, and IsEdit if one was a create, an edit or a delete of the object.
	Limited, IsEdit bool
	// Attempt counts the failures in a row before this pass.
	Attempt int
	// Queued is how long the pass waited for a worker after it was due.
	Queued time.Duration
	Began  time.Time

	queue    *Queue
	entry    *entry
	function string
}

// Result is what a pass asks of the queue.
type Result struct {
	Failed bool
	// Requeue asks for another pass, After from now at the latest.
	Requeue bool
	After   time.Duration
	// Limit is how long the causes that are limited must wait, also those that came during the pass.
	Limit time.Duration
	// Rest is how long all causes must wait, apart from those that end it.
	Rest time.Duration
}

// Turn returns the turn for a key that a worker has been given.
func (q *Queue) Turn(key types.NamespacedName) *Turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.turns[key]
}

// begin starts a turn for key if one is due.
func (q *Queue) begin(key types.NamespacedName) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.byKey[key]
	if e == nil || q.closed {
		return false
	}
	next, now := e.nextAlarm(), time.Now()
	if !next.isSet() || now.Before(next.at) {
		return false
	}
	q.turns[key] = &Turn{
		UID: e.uid, Trigger: next.trigger, Origin: next.origin, Limited: next.limited, IsEdit: next.priority == High, Attempt: int(e.failures), Queued: now.Sub(next.at),
		queue: q, entry: e, Began: now,
	}
	e.load.add(now.Sub(q.made), next.trigger)
	e.stopTimer()
	e.begun, e.running, e.causes, e.wait, e.seen = true, true, nil, nil, bySubject[string]{}
	return true
}

// end closes the turn for key, if there is one, and schedules the next.
func (q *Queue) end(key types.NamespacedName) {
	turn := q.turns[key]
	if turn != nil {
		delete(q.turns, key)
		turn.entry.running = false
		if q.byUID[turn.UID] == nil {
			q.onForget(turn.UID)
		}
		if q.closed && len(q.turns) == 0 {
			close(q.drained)
		}
	}
	if e := q.byKey[key]; e != nil {
		e.queued = false
		q.schedule(e, e.nextAlarm())
	}
}

// MarkSeen records that this pass has dealt with subject up to a version.
func (t *Turn) MarkSeen(subject, version string) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	own := subject == string(t.UID)
	if subject != "" && !object.Covers(t.entry.seen.get(own, subject), version) {
		t.entry.seen.set(own, subject, version)
	}
}

// MarkRead is MarkSeen for another object that a pass may read more than once. The
// oldest reading counts, since whoever made it has not seen the later ones.
func (t *Turn) MarkRead(subject, version string) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	old, readBefore := t.entry.seen.others[subject]
	if !readBefore || version == "" || object.Covers(old, version) {
		t.entry.seen.set(false, subject, version)
	}
}

// Finish records how the pass ended.
func (t *Turn) Finish(result Result) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	e, trigger := t.entry, Requeue
	if result.Failed {
		e.failures++
		trigger = Retry
	} else {
		e.failures = 0
	}
	if !result.Requeue && result.Limit <= 0 && result.Rest <= 0 {
		return
	}
	now := time.Now()
	e.wait = &wait{limitedUntil: now.Add(result.Limit), restsUntil: now.Add(result.Rest)}
	if result.Requeue {
		e.wait.requeue = alarm{trigger: trigger, at: now.Add(result.After), priority: Low}
	}
}
