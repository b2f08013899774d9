package ctrlkit

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Action says how a pass ended and when to look again. Actions are comparable,
// and the zero value is [Done].
type Action struct {
	pending bool
	message string
	timed   bool
	delay   time.Duration
	// capped keeps the Backoff.Max bound of an untimed Pending through a Merge
	// with a longer delay.
	capped bool
}

// Done means that the work is finished until something changes.
func Done() Action { return Action{} }

// RequeueAfter means that the work is finished, and asks for another pass no
// later than d from now; at once if d <= 0. From Delete it counts as [Pending].
func RequeueAfter(d time.Duration) Action {
	return Action{timed: true, delay: max(d, 0)}
}

// Pending means that the work is not finished, for the reason in message. The
// next pass comes with the next event or after retry. A retry of 0 waits for an
// event, for at most [Backoff].Max.
func Pending(message string, retry time.Duration) Action {
	return Action{pending: true, message: message, timed: retry != 0, delay: max(retry, 0), capped: retry == 0}
}

// Merge combines actions: the result is pending if any is, with their distinct
// messages joined, and has the earliest delay.
func Merge(actions ...Action) Action {
	var merged Action
	var messages []string
	for _, a := range actions {
		merged.pending = merged.pending || a.pending
		merged.capped = merged.capped || a.capped
		if a.message != "" && !slices.Contains(messages, a.message) {
			messages = append(messages, a.message)
		}
		if a.timed && (!merged.timed || a.delay < merged.delay) {
			merged.timed, merged.delay = true, a.delay
		}
	}
	merged.message = strings.Join(messages, "; ")
	return merged
}

// Pending reports whether the work is unfinished, and why.
func (a Action) Pending() (message string, ok bool) { return a.message, a.pending }

// Delay returns the time until the next pass, if the action names one.
func (a Action) Delay() (time.Duration, bool) { return a.delay, a.timed }

// String describes the action for a log or a failed test.
func (a Action) String() string {
	switch {
	case a.pending:
		return fmt.Sprintf("Pending(%q, %s)", a.message, a.delay)
	case a.timed:
		return fmt.Sprintf("RequeueAfter(%s)", a.delay)
	default:
		return "Done()"
	}
}

// wait is Delay with the bound that an untimed Pending has.
func (a Action) wait(limit time.Duration) (time.Duration, bool) {
	if a.capped && (!a.timed || a.delay > limit) {
		return limit, true
	}
	return a.Delay()
}
