package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Activity is what the queue knows of an object that is not at rest. A time is zero if it does not apply.
type Activity struct {
	// Due is when a pass is or was due that has yet to begin, and Began when the one began that is running.
	Due, Began time.Time
	// Function is what the running pass has last given to [Turn.Enter].
	Function string
	// Busy is since when passes have come more often than those of a settled object would.
	Busy time.Time
}

// Each pass adds to the load of its object, which drains in real time. So an object is busy after some 20
// events in a row that are under 3 s apart, or 120 timers under half a second.
const (
	eventLoad = 3 * time.Second
	timerLoad = 500 * time.Millisecond
	busyLoad  = time.Minute
	maxLoad   = busyLoad + 15*time.Second
)

// load has its times as offsets from the making of the queue, since every object has one.
type load struct{ drained, busySince time.Duration }

func (l *load) add(now time.Duration, trigger Trigger) {
	if !l.isBusy(now) {
		l.busySince = now
	}
	cost := eventLoad
	if trigger == Requeue || trigger == Retry {
		cost = timerLoad
	}
	l.drained = min(max(l.drained, now)+cost, now+maxLoad)
}

func (l *load) isBusy(now time.Duration) bool { return l.drained-now > busyLoad }

// Enter names the function that the pass is about to call. It is empty once that has returned.
func (t *Turn) Enter(function string) {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.function = function
}

// IsOpen reports whether workers have begun to take turns. They have not on a standby.
func (q *Queue) IsOpen() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.due != nil
}

// Activities returns those of all objects that are not at rest.
func (q *Queue) Activities() map[types.UID]Activity {
	q.mu.Lock()
	defer q.mu.Unlock()
	all, now := map[types.UID]Activity{}, time.Since(q.made)
	for _, e := range q.byUID {
		if activity, active := q.activityOf(e, now); active {
			all[e.uid] = activity
		}
	}
	for _, turn := range q.turns { // which may outlast its object
		all[turn.UID], _ = q.activityOf(turn.entry, now)
	}
	return all
}

// ActivityOf returns that of one object.
func (q *Queue) ActivityOf(uid types.UID) (activity Activity) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e := q.byUID[uid]
	for _, turn := range q.turns {
		if turn.UID == uid {
			e = turn.entry
		}
	}
	if e != nil {
		activity, _ = q.activityOf(e, time.Since(q.made))
	}
	return activity
}

func (q *Queue) activityOf(e *entry, now time.Duration) (activity Activity, active bool) {
	if e.load.isBusy(now) {
		activity.Busy, active = q.made.Add(e.load.busySince), true
	}
	switch {
	case e.running:
		turn := q.turns[e.key]
		activity.Began, activity.Function = turn.Began, turn.function
	case q.due != nil && (e.queued || !e.begun || e.causes != nil):
		// This drops causes that no longer hold, and only then are the rest known to wait.
		if next := e.nextAlarm(); e.queued || e.causes != nil {
			activity.Due = next.at
		}
	default:
		return activity, active
	}
	return activity, true
}
