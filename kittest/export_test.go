package kittest

import (
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// Verdict is how one fault went.
type Verdict struct{ Fault, Outcome, Report string }

// Verdicts is Explore, but returns what it finds and does not fail the test.
func Verdicts(t *testing.T, opts Options, newTrial func() Trial) ([]Verdict, error) {
	j, err := newJudge(t, opts, newTrial)
	if err != nil {
		return nil, err
	}
	var verdicts []Verdict
	for _, f := range j.Plan.Faults {
		v := j.Try(t, f)
		verdicts = append(verdicts, Verdict{Fault: f.Name(), Outcome: string(v.Outcome), Report: v.Report})
	}
	return verdicts, nil
}

// CleanVerdict is Explore's verdict on the run without faults.
func CleanVerdict(t *testing.T, opts Options, newTrial func() Trial) Verdict {
	t.Helper()
	j, err := newJudge(t, opts, newTrial)
	if err != nil {
		t.Fatal(err)
	}
	return Verdict{Outcome: string(j.Clean.Outcome), Report: j.Clean.Report}
}

// Dump is what a failed test logs.
func Dump(c *Cluster) string { return c.dump() }

// SetPatience shortens Explore's wait for a frozen run.
func SetPatience(d time.Duration) { run.Patience = d }
