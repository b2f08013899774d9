package kittest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	overtaken     mishap = "next-step-at"
	deleted       mishap = "deleted"

	// These are no faults. They make the runs that skip a state, for comparison.
	stoppedForTwo mishap = "stopped-for-two" // the operator is stopped cleanly for this step and the next
	blindForOne   mishap = "blind-for-one"   // it sees only what this step leads to
	blindForTwo   mishap = "blind-for-two"   // it sees only what this step and the next lead to
)

// writeMishaps can befall any write, and leave the operator to finish the step.
var writeMishaps = []mishap{refused, replyLost, crashBefore, crashAfter}

// A fault strikes at a write or, if it names none, as its step begins.
type fault struct {
	mishap   mishap
	step     int    // from 1; 0 is the operator's start
	write    string // as namer.target gives it
	nth      int    // among the writes with that target in that step, from 1
	resource string // whose watch suffers
	object   string // that is deleted, as namer.key gives it
}

func listFaults(clean []phase, thorough bool) []fault {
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
		for _, key := range p.made {
			faults = append(faults, fault{mishap: deleted, step: step, object: key})
		}
		for _, w := range p.writes {
			mishaps := slices.Clone(writeMishaps)
			if p.watched[w.resource] {
				mishaps = append(mishaps, watchHeld, watchExpired)
			}
			if step < len(clean)-1 {
				mishaps = append(mishaps, downtimeAt, downtimeAfter)
				if thorough && !w.duringStep {
					mishaps = append(mishaps, overtaken)
				}
			}
			for _, m := range mishaps {
				faults = append(faults, w.fault(m, step))
			}
		}
	}
	// Concurrent writes come in any order, and the subtests should not.
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Or(a.step-b.step, strings.Compare(a.write, b.write)) })
	return faults
}

func (w write) fault(m mishap, step int) fault {
	return fault{mishap: m, step: step, write: w.target, nth: w.nth, resource: w.resource}
}

// skips returns the runs without faults that skip a state which f can hide from the operator.
// A restart cannot excuse downtime for one step, which is no more than a restart itself.
func (f fault) skips() []fault {
	switch f.mishap {
	case downtime:
		return []fault{{mishap: blindForOne, step: f.step}}
	case downtimeAt, downtimeAfter, overtaken:
		return []fault{{mishap: stoppedForTwo, step: f.step}, {mishap: blindForTwo, step: f.step}}
	}
	return nil
}

// shiftsTime reports whether an operator that works by the clock may rightly get more or less done under f.
func (f fault) shiftsTime() bool { return !slices.Contains(writeMishaps, f.mishap) }

// name is fit for a subtest: a slash would start another level.
func (f fault) name() string {
	name := fmt.Sprintf("step%d_%s %s", f.step, f.mishap, cmp.Or(f.write, f.resource, f.object))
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
	case overtaken:
		what = "the next step arrives just before " + at
	case deleted:
		return fmt.Sprintf("after %s, someone deletes %s", stepName(f.step), f.object)
	default:
		what = string(f.mishap)
	}
	return fmt.Sprintf("in %s, %s", stepName(f.step), what)
}

func describeFaults(faults []fault) string {
	var texts []string
	for _, f := range faults {
		texts = append(texts, f.String())
	}
	return cmp.Or(strings.Join(texts, "; then "), "none; the trial fails without one")
}

func stepName(step int) string {
	if step == 0 {
		return "the operator's start"
	}
	return fmt.Sprintf("step %d", step)
}
