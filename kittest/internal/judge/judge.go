// Package judge learns how a trial goes without faults, and gives the verdicts on runs with faults.
package judge

import (
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// A Judge knows one trial. It is not safe for concurrent use.
type Judge struct {
	// Plan has the faults to try.
	Plan *plan.Plan
	// Clean is the verdict on the runs without faults.
	Clean Verdict
	// Budget is the trial's.
	Budget time.Duration

	setup    run.Setup
	hurried  bool // see run.Script
	expected course
	skipping map[plan.Fault]course // what the runs that skip a state led to; nil where there can be none
	verdicts map[plan.Fault]Verdict
}

// Masked returns, by object, the paths whose values differ between runs without faults.
func (j *Judge) Masked() map[string][]string { return j.expected.masked() }

// Deadline returns the time at which a run is given up, or zero.
func (j *Judge) Deadline() time.Time { return j.setup.Deadline }

// Reached returns the steps of the clean run.
func (j *Judge) Reached() []run.Phase { return j.setup.Clean }

// Try gives the verdict on a single fault.
func (j *Judge) Try(t *testing.T, f plan.Fault) Verdict {
	if _, known := j.verdicts[f]; !known {
		j.verdicts[f] = j.try(t, f)
	}
	return j.verdicts[f]
}

// Seconds returns the faults to try after first. Of a run that fails, there are none.
func (j *Judge) Seconds(t *testing.T, first plan.Fault) []plan.Fault {
	if v := j.Try(t, first); v.Outcome == Survived {
		return j.Plan.Seconds(first, v.aftermath)
	}
	return nil
}

// TryBoth blames a failure on the second fault alone, if that is enough to cause it.
func (j *Judge) TryBoth(t *testing.T, first, second plan.Fault) Verdict {
	both := j.try(t, first, second)
	if both.Outcome != Failed {
		return both
	}
	for _, f := range j.Plan.Alone(second) {
		if alone := j.Try(t, f); alone.Outcome == Failed && alone.Gist == both.Gist {
			return alone
		}
	}
	return both
}

// try takes the cheapest way to a verdict. A failure stands only once the run has had its full time.
func (j *Judge) try(t *testing.T, faults ...plan.Fault) Verdict {
	r := j.play(t, run.Script{Faults: faults, Hurried: j.hurried})
	v := j.verdict(t, r)
	// More time may bring a write that has not come, but no event into a hold that is over.
	atWatch := faults[0].Mishap == plan.WatchHeld || faults[0].Mishap == plan.WatchExpired
	if r.Hurried && (v.Outcome == Failed || (v.neverFired && !atWatch)) {
		v = j.verdict(t, j.play(t, run.Script{Faults: faults}))
	}
	return v
}

// verdict compares a run with the clean one and, if it differs, with those that skip a state which its fault can hide.
func (j *Judge) verdict(t *testing.T, r *run.Record) Verdict {
	v := verdictOn(r, j.expected)
	if !v.Differs || len(r.Script.Faults) == 0 {
		return v
	}
	var alternatives []course
	for _, skip := range r.Script.Faults[0].Skips() {
		if _, known := j.skipping[skip]; !known {
			j.skipping[skip] = j.courseWith(t, skip)
		}
		if c := j.skipping[skip]; c != nil {
			alternatives = append(alternatives, c)
		} else if !j.setup.Deadline.IsZero() && time.Now().After(j.setup.Deadline) {
			return Verdict{Outcome: Late} // that run may have been given up, and would have excused this one
		}
	}
	return verdictOn(r, j.expected, alternatives...)
}

// courseWith returns nil if the trial cannot skip that state, as when a step needs the operator.
func (j *Judge) courseWith(t *testing.T, skip plan.Fault) course {
	var runs []*run.Record
	for variation := range 2 {
		r := j.play(t, run.Script{Faults: []plan.Fault{skip}, Variation: variation, Unchecked: true})
		if r.Frozen != nil || r.Err != nil {
			return nil
		}
		runs = append(runs, r)
	}
	return courseOf(runs)
}

// play repeats a run whose writes have stopped the clock. Only a clean run decides that for
// the others, so that the verdict on a fault does not depend on which were tried before it.
func (j *Judge) play(t *testing.T, s run.Script) *run.Record {
	setup := j.setup
	r := run.Play(t, setup, s)
	if r.Frozen == nil || !r.Frozen.OnPause || setup.Instant {
		return r
	}
	t.Log("kittest: the operator writes under a contended mutex, which stops a fake clock; " +
		"its writes now take no time, so verdicts may depend on the scheduler")
	setup.Instant, j.setup.Instant = true, len(s.Faults) == 0
	return run.Play(t, setup, s)
}
