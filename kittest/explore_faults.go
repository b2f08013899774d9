package kittest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

type mishap string

const (
	refused       mishap = "refused"
	replyLost     mishap = "reply-lost"
	crashBefore   mishap = "crash-before"
	crashAfter    mishap = "crash-after"
	watchHeld     mishap = "watch-held"
	watchExpired  mishap = "watch-expired"
	downtimeAt    mishap = "downtime-before"
	downtimeAfter mishap = "downtime-after"
	downtime      mishap = "downtime"
)

const (
	lag     = 65 * time.Second        // of a held watch: a requeue of a minute still reads a stale cache
	offBeat = 1007 * time.Microsecond // does not end together with a write or a round timer, with which it would race
)

// A fault strikes at a write or, if it names none, as its step begins. The zero value is no fault.
type fault struct {
	mishap   mishap
	step     int    // from 1; 0 is the operator's start
	write    string // as namer.target gives it
	nth      int    // among the writes with that target in that step, from 1
	resource string // whose watch suffers
}

// A phase is what a clean run did in one step.
type phase struct {
	writes  []write
	watched map[string]bool // the resources whose watches brought events
	echoes  map[string]bool // those with no event before the operator's first write to them
	state   state
}

type write struct{ target, resource, body string }

func listFaults(clean []phase) []fault {
	var faults []fault
	for step, p := range clean {
		if step > 0 {
			faults = append(faults, fault{mishap: downtime, step: step})
			for _, resource := range slices.Sorted(maps.Keys(p.watched)) {
				if p.echoes[resource] {
					continue // the faults at that write are the same
				}
				faults = append(faults,
					fault{mishap: watchHeld, step: step, resource: resource},
					fault{mishap: watchExpired, step: step, resource: resource})
			}
		}
		nth, identical := map[string]int{}, map[write]int{}
		for _, w := range p.writes {
			nth[w.target]++
			// An operator that polls may send the same write a thousand times to no effect.
			if identical[w]++; identical[w] > 3 {
				continue
			}
			mishaps := []mishap{refused, replyLost, crashBefore, crashAfter}
			if p.watched[w.resource] {
				mishaps = append(mishaps, watchHeld, watchExpired)
			}
			if step < len(clean)-1 {
				mishaps = append(mishaps, downtimeAt, downtimeAfter)
			}
			for _, m := range mishaps {
				faults = append(faults, fault{mishap: m, step: step, write: w.target, nth: nth[w.target], resource: w.resource})
			}
		}
	}
	// Concurrent writes come in any order, and the subtests should not.
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Or(a.step-b.step, strings.Compare(a.write, b.write)) })
	return faults
}

// name is fit for a subtest: a slash would start another level.
func (f fault) name() string {
	name := fmt.Sprintf("step%d_%s %s", f.step, f.mishap, cmp.Or(f.write, f.resource))
	if f.nth > 1 {
		name += fmt.Sprintf(" %d", f.nth)
	}
	return strings.NewReplacer(" ", "_", "/", "_").Replace(strings.TrimSpace(name))
}

func (f fault) String() string {
	at := fmt.Sprintf("%q", f.write)
	if f.nth > 1 {
		at += fmt.Sprintf(" number %d", f.nth)
	}
	if f.write == "" {
		at = "its beginning"
	}
	const back = ", and is back after the next step"
	var what string
	switch f.mishap {
	case refused:
		what = at + " is refused"
	case replyLost:
		what = "the reply to " + at + " is lost"
	case crashBefore:
		what = "the operator crashes in place of " + at
	case crashAfter:
		what = "the operator crashes after " + at
	case downtimeAt:
		what = "the operator crashes in place of " + at + back
	case downtimeAfter:
		what = "the operator crashes after " + at + back
	case downtime:
		what = "the operator is down"
	case watchHeld:
		what = fmt.Sprintf("the watch of %s is held back from %s", f.resource, at)
	case watchExpired:
		what = fmt.Sprintf("the watch of %s loses its events from %s, and expires", f.resource, at)
	default:
		return "none; the trial fails without one"
	}
	return fmt.Sprintf("in %s, %s", stepName(f.step), what)
}

func stepName(step int) string {
	if step == 0 {
		return "the operator's start"
	}
	return fmt.Sprintf("step %d", step)
}

// arm sets the run's fault off, or up, as its step begins.
func (r *run) arm() (disarm func()) {
	f := r.fault
	if f.write == "" {
		if f.mishap == downtime {
			r.crash(true)
			_ = sleep(r.ctx, time.Minute) // if the run has ended, the step finds out
		} else {
			r.disturbWatch()
		}
		return func() {}
	}
	seen := 0
	strike := wire.Fault{Match: func(req wire.Request) bool {
		if !req.IsWrite() || r.names.target(req) != f.write {
			return false
		}
		seen++
		return seen == f.nth
	}}
	fire := func() { r.fired.Store(true) }
	switch f.mishap {
	case refused:
		// Not a conflict: that promises an event, on which operators rightly rely.
		strike.Refuse, strike.Before = http.StatusInternalServerError, fire
	case replyLost:
		strike.LoseReply, strike.Before = true, fire
	case crashBefore:
		strike.Before = func() { r.crash(false) }
	case crashAfter:
		strike.After = func() { r.crash(false) }
	case downtimeAt:
		strike.Before = func() { r.crash(true) }
	case downtimeAfter:
		strike.After = func() { r.crash(true) }
	case watchHeld, watchExpired:
		strike.Before = r.disturbWatch
	}
	return r.cluster.tap.Inject(strike).Remove
}

// disturbWatch counts as fired only if an event was in fact kept back.
func (r *run) disturbWatch() {
	tap, resource := &r.cluster.tap, r.fault.resource
	release, before := tap.Hold(resource), tap.Events()[resource]
	r.note("the watch of %s falls behind", resource)

	// A sound operator can spin for as long as its cache is stale: it makes a
	// child for a parent that has gone, and the collector deletes it. That ends
	// the lag early, and slows writes down for the second that a relist may take.
	const spinning = 25
	behind, catchUp := context.WithCancel(r.ctx)
	writes := map[string]int{}
	counter := tap.Inject(wire.Fault{Match: func(req wire.Request) bool {
		if req.IsWrite() {
			if writes[req.Target()]++; writes[req.Target()] == spinning {
				r.slow.Store(true)
				catchUp()
			}
		}
		return false
	}})
	r.background.Go(func() {
		defer release()
		defer catchUp()
		_ = sleep(behind, lag) // the lag ends either way
		counter.Remove()
		time.Sleep(offBeat)
		r.fired.Store(tap.Events()[resource] > before)
		if r.fault.mishap == watchExpired {
			r.note("the watch of %s expires", resource)
			tap.Expire(resource)
			return
		}
		r.note("the watch of %s catches up", resource)
		// In a burst, the scheduler would decide which versions the operator gets to see.
		for n := 0; n < spinning && tap.Drip(resource); n++ {
			time.Sleep(offBeat)
		}
	})
}
