// Package judge learns how a trial goes without faults, and gives the verdicts on runs with faults.
package judge

import (
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// A Judge knows one trial. It is not safe for concurrent use.
type Judge struct {
	// Plan has the faults to try.
	Plan *plan.Plan

	setup    run.Setup
	hurried  bool // the operator polls, and runs wait for no more than two of its cycles
	expected course
	skipping map[plan.Fault]course // what the runs that skip a state led to; nil where there can be none
	verdicts map[plan.Fault]Verdict
}

// Masked returns, by object, the paths whose values differ between runs without faults.
func (j *Judge) Masked() map[string][]string { return compare.Masked(j.expected...) }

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
	v := j.verdict(t, j.play(t, run.Script{Faults: faults, Hurried: j.hurried}))
	// More time may bring a write that has not come, but no event into a hold that is over.
	atWatch := faults[0].Mishap == plan.WatchHeld || faults[0].Mishap == plan.WatchExpired
	if j.hurried && (v.Outcome == Failed || (v.neverFired && !atWatch)) {
		v = j.verdict(t, j.play(t, run.Script{Faults: faults}))
	}
	return v
}

// verdict compares a run with the clean one and, if it differs, with those that skip a state which its fault can hide.
func (j *Judge) verdict(t *testing.T, r *run.Record) Verdict {
	v := verdictOn(r, j.expected)
	if !v.differs || len(r.Script.Faults) == 0 {
		return v
	}
	var alternatives []course
	for _, skip := range r.Script.Faults[0].Skips() {
		if _, known := j.skipping[skip]; !known {
			j.skipping[skip] = j.courseWith(t, skip)
		}
		if c := j.skipping[skip]; c != nil {
			alternatives = append(alternatives, c)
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

func (j *Judge) play(t *testing.T, s run.Script) *run.Record {
	r := run.Play(t, j.setup, s)
	if r.Frozen != nil && r.Frozen.OnPause && !j.setup.Instant {
		t.Log("kittest: the operator writes under a contended mutex, which stops a fake clock; " +
			"writes take no time from here on, so verdicts may depend on the scheduler")
		j.setup.Instant = true
		return j.play(t, s)
	}
	return r
}
