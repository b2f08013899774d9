package kittest

import (
	"testing"
	"time"
)

// Verdict is how one fault went.
type Verdict struct{ Fault, Outcome, Report string }

// Verdicts is Explore, but returns what it finds and does not fail the test.
func Verdicts(t *testing.T, opts Options, newTrial func() Trial) ([]Verdict, error) {
	e := &explorer{opts: opts, newTrial: newTrial}
	faults, err := e.plan(t)
	var verdicts []Verdict
	for _, f := range faults {
		v := e.try(t, f)
		verdicts = append(verdicts, Verdict{Fault: f.name(), Outcome: string(v.outcome), Report: v.report})
	}
	return verdicts, err
}

// Dump is what a failed test logs.
func Dump(c *Cluster) string { return c.dump() }

// SetPatience shortens Explore's wait for a frozen run.
func SetPatience(d time.Duration) { patience = d }
