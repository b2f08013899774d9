package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Mishap is a kind of fault. Its value is part of a subtest's name.
type Mishap string

// The manual describes the mishaps under these names.
const (
	Refused       Mishap = "refused"
	ReplyLost     Mishap = "reply-lost"
	CrashBefore   Mishap = "crash-before"
	CrashAfter    Mishap = "crash-after"
	WatchHeld     Mishap = "watch-held"
	WatchExpired  Mishap = "watch-expired"
	DowntimeAt    Mishap = "downtime-before"
	DowntimeAfter Mishap = "downtime-after"
	Downtime      Mishap = "downtime"
	Overtaken     Mishap = "next-step-at"
	Deleted       Mishap = "deleted"
	StaleRestart  Mishap = "stale-restart"

	// These are no faults. They make the runs that skip a state, for comparison.
	StoppedForTwo Mishap = "stopped-for-two" // the operator is stopped cleanly for this step and the next
	BlindForOne   Mishap = "blind-for-one"   // it sees only what this step leads to
	BlindForTwo   Mishap = "blind-for-two"   // it sees only what this step and the next lead to
)

// writeMishaps can befall any write, and leave the operator to finish the step.
var writeMishaps = []Mishap{Refused, ReplyLost, CrashBefore, CrashAfter}

// A Fault strikes at a write or, if it names none, in its step as a whole.
type Fault struct {
	Mishap   Mishap
	Step     int    // from 1; 0 is the operator's start
	Write    string // the target, named alike in every run
	Nth      int    // from 1: among the step's writes with that target; of a stale restart, among the versions from the newest back
	Resource string // that is written, whose watch suffers, or that is served stale
	Object   string // the key of what is deleted
}

func (w Write) fault(m Mishap, step int) Fault {
	return Fault{Mishap: m, Step: step, Write: w.Target, Nth: w.Nth, Resource: w.Resource}
}

// Skips returns the runs without faults that skip a state which f can hide from the operator.
// A restart cannot excuse downtime for one step, which is no more than a restart itself.
func (f Fault) Skips() []Fault {
	switch f.Mishap {
	case Downtime:
		return []Fault{{Mishap: BlindForOne, Step: f.Step}}
	case DowntimeAt, DowntimeAfter, Overtaken:
		return []Fault{{Mishap: StoppedForTwo, Step: f.Step}, {Mishap: BlindForTwo, Step: f.Step}}
	}
	return nil
}

// ShiftsTime reports whether an operator that works by the clock may rightly get more or less done under f.
func (f Fault) ShiftsTime() bool { return !slices.Contains(writeMishaps, f.Mishap) }

// Name is fit for a subtest: a slash would start another level.
func (f Fault) Name() string {
	name := fmt.Sprintf("step%d_%s %s", f.Step, f.Mishap, cmp.Or(f.Write, f.Resource, f.Object))
	if f.Nth > 1 {
		name += fmt.Sprintf(" %d", f.Nth)
	}
	return strings.NewReplacer(" ", "_", "/", "_").Replace(strings.TrimSpace(name))
}

func (f Fault) String() string {
	at := fmt.Sprintf("%q", f.Write)
	if f.Nth > 1 {
		at += fmt.Sprintf(" number %d", f.Nth)
	}
	if f.Write == "" {
		at = "its beginning"
	}
	const back = ", and is back after the next step"
	var what string
	switch f.Mishap {
	case Refused:
		what = at + " is refused"
	case ReplyLost:
		what = "the reply to " + at + " is lost"
	case CrashBefore:
		what = "the operator crashes in place of " + at
	case CrashAfter:
		what = "the operator crashes after " + at
	case DowntimeAt:
		what = "the operator crashes in place of " + at + back
	case DowntimeAfter:
		what = "the operator crashes after " + at + back
	case Downtime:
		what = "the operator is down"
	case WatchHeld:
		what = fmt.Sprintf("the watch of %s is held back from %s", f.Resource, at)
	case WatchExpired:
		what = fmt.Sprintf("the watch of %s loses its events from %s, and expires", f.Resource, at)
	case Overtaken:
		what = "the next step arrives just before " + at
	case Deleted:
		return fmt.Sprintf("after %s, someone deletes %s", StepName(f.Step), f.Object)
	case StaleRestart:
		when := "before that step"
		if f.Nth > 1 {
			when = fmt.Sprintf("during %s (version %d from its end)", StepName(f.Step-1), f.Nth)
		}
		return fmt.Sprintf("after %s, the operator restarts, and a lagging API server shows it %s as they were %s", StepName(f.Step), f.Resource, when)
	default:
		what = string(f.Mishap)
	}
	return fmt.Sprintf("in %s, %s", StepName(f.Step), what)
}

// Describe says what a run was put through.
func Describe(faults []Fault) string {
	var texts []string
	for _, f := range faults {
		texts = append(texts, f.String())
	}
	return cmp.Or(strings.Join(texts, "; then "), "none; the trial fails without one")
}

// StepName names a step in a sentence.
func StepName(step int) string {
	if step == 0 {
		return "the operator's start"
	}
	return fmt.Sprintf("step %d", step)
}
