package queue

import (
	"time"

	"github.com/ctrlkit/ctrlkit/internal/object"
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
	Used    Trigger = "used"
)

// Priority says who goes first when more objects are due than there are workers.
type Priority int8

// The priorities.
const (
	// Low is for retries, polls and the backlog at start-up.
	Low Priority = iota - 1
	// Normal is for events.
	Normal
	// High is for a person's create, edit or delete.
	High
)

// Cause is a reason for a pass.
type Cause struct {
	Trigger Trigger
	// Subject is what changed, and Version what it changed to. The cause is dropped
	// if a pass has seen as much. Without a Subject it always holds.
	Subject, Version string
	// Rewound says that Version may be lower than one seen before, as after a restore
	// of etcd. The cause is then dropped only if a pass has seen that very version.
	Rewound  bool
	Priority Priority
	// Limited marks a cause that waits for [Result].Limit: a write to the object that is no edit.
	Limited bool
	// EndsRest marks a cause that does not wait for [Result].Rest.
	EndsRest bool
	// Origin is only set while passes are traced.
	Origin *Origin
	// After delays the pass.
	After time.Duration
}

// alarm is a moment at which a pass is due. The zero value is never.
type alarm struct {
	trigger  Trigger
	at       time.Time
	priority Priority
	limited  bool
	endsRest bool
	origin   *Origin
}

func (a alarm) isSet() bool { return a.trigger != "" }

// merge returns the earlier of two alarms, as urgent as the more urgent one.
func (a alarm) merge(b alarm) alarm {
	switch {
	case !a.isSet():
		return b
	case !b.isSet():
		return a
	case b.at.Before(a.at):
		a, b = b, a
	}
	a.priority, a.limited, a.endsRest = max(a.priority, b.priority), a.limited && b.limited, a.endsRest || b.endsRest
	return a
}

// waitingCause is all the causes of one subject since the last pass began.
type waitingCause struct {
	alarm
	version string
	rewound bool
	// merged has the origins after the alarm's. It is a pointer, since most causes have none.
	merged *origins
}

// bySubject maps subjects to values. An object's own UID has a place of its own, so
// that most objects need no map.
type bySubject[V comparable] struct {
	own    V
	others map[string]V
}

func (b *bySubject[V]) get(own bool, subject string) V {
	if own {
		return b.own
	}
	return b.others[subject]
}

func (b *bySubject[V]) set(own bool, subject string, value V) {
	switch {
	case own:
		b.own = value
	case b.others == nil:
		b.others = map[string]V{subject: value}
	default:
		b.others[subject] = value
	}
}

// hasSeen reports whether the last pass has dealt with what a cause tells.
func (e *entry) hasSeen(subject string, cause waitingCause) bool {
	seen := e.seen.get(subject == string(e.uid), subject)
	if cause.rewound {
		return seen != "" && seen == cause.version
	}
	return object.Covers(seen, cause.version)
}

// addCause merges a cause with the one that waits for its subject.
func (e *entry) addCause(subject string, cause waitingCause) {
	if e.causes == nil {
		e.causes = &bySubject[waitingCause]{}
	}
	own := subject == string(e.uid)
	if old := e.causes.get(own, subject); old.isSet() && !e.hasSeen(subject, old) {
		cause.merged = old.merged
		if e.running && cause.origin != nil {
			cause.merged = old.merged.with(cause.origin)
		}
		cause.alarm = old.merge(cause.alarm)
		if !cause.rewound && object.Covers(old.version, cause.version) {
			cause.version = old.version
		}
		cause.rewound = cause.rewound || old.rewound
	}
	e.causes.set(own, subject, cause)
}

// held returns a as the last pass's result delays it.
func (e *entry) held(a alarm) alarm {
	if a.limited && e.wait != nil && a.at.Before(e.wait.limitedUntil) {
		a.at = e.wait.limitedUntil
	}
	if !a.endsRest && e.wait != nil && a.at.Before(e.wait.restsUntil) {
		a.at = e.wait.restsUntil
	}
	return a
}

// nextAlarm returns the first alarm of the timer and of the causes that still hold.
func (e *entry) nextAlarm() (next alarm) {
	now := time.Now()
	consider := func(a alarm) {
		// What is not due yet lends no priority to what is.
		switch a = e.held(a); {
		case !a.isSet():
		case !next.isSet() || !a.at.After(now) && !next.at.After(now):
			next = next.merge(a)
		case a.at.Before(next.at):
			next = a
		}
	}
	if e.causes != nil {
		if !e.hasSeen(string(e.uid), e.causes.own) {
			consider(e.blamed(string(e.uid), e.causes.own))
		}
		for subject, cause := range e.causes.others {
			if !e.hasSeen(subject, cause) {
				consider(e.blamed(subject, cause))
			}
		}
		if !next.isSet() {
			e.causes = nil
		}
	}
	if e.wait != nil {
		consider(e.wait.requeue)
	}
	return next
}
