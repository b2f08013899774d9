package judge

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// variations is how many varied runs show what is arbitrary. With only one, a
// value that takes few forms would too often agree by chance.
const variations = 3

// New makes the runs without faults. It fails if they cannot serve to judge others.
func New(t *testing.T, setup run.Setup) (*Judge, error) {
	j := &Judge{setup: setup, skipping: map[plan.Fault]course{}, verdicts: map[plan.Fault]Verdict{}}
	runs, err := j.cleanRuns(t)
	if err != nil {
		return nil, err
	}
	if names := compare.LearnNames(runs[0].NamesUsed, runs[1].NamesUsed); names.Vary() {
		j.setup.Names = names
		if runs, err = j.cleanRuns(t); err != nil {
			return nil, err
		}
	}
	clean := runs[0].Phases
	j.setup.Clean, j.expected = clean, courseOf(runs)
	// Otherwise every fault would be blamed for what differs anyway.
	for _, r := range runs[1:] {
		if v := verdictOn(r, j.expected); v.Outcome != Survived {
			return nil, unrepeatable(v.Report)
		}
	}
	if slices.ContainsFunc(clean, func(p run.Phase) bool { return p.Cycle > 0 }) {
		// An operator may poll for a while and then act, which a hurried run would miss.
		j.hurried = verdictOn(j.play(t, run.Script{Hurried: true}), j.expected).Outcome == Survived
	}
	var steps []plan.Step
	for _, p := range clean {
		steps = append(steps, p.Step)
	}
	j.Plan = plan.New(steps)
	return j, nil
}

func (j *Judge) cleanRuns(t *testing.T) ([]*run.Record, error) {
	first := j.play(t, run.Script{})
	if first.Err == nil && first.Idle {
		first.Err = errors.New("the operator made no write, so the trial proves nothing; give it work in a step, or Check what it does outside the cluster")
	}
	if v := verdictOn(first, nil); v.Outcome != Survived {
		return nil, errors.New(v.Report)
	}
	runs := []*run.Record{first}
	for i := range variations {
		r := j.play(t, run.Script{Variation: i + 1})
		if r.Err == nil && len(r.Phases) != len(first.Phases) {
			r.Err = run.ErrOtherSteps
		}
		if v := verdictOn(r, nil); v.Outcome != Survived {
			return nil, unrepeatable(v.Report)
		}
		runs = append(runs, r)
	}
	return runs, nil
}

func unrepeatable(report string) error {
	return fmt.Errorf("a second run without faults went differently; newTrial must share nothing between runs\n%s", report)
}

// A course is what runs without faults led to in each step. It is nil for a step that was not judged.
type course []compare.Expected

func courseOf(runs []*run.Record) course {
	c := make(course, len(runs[0].Phases))
	for step, p := range runs[0].Phases {
		var others []compare.Snapshot
		for _, r := range runs[1:] {
			others = append(others, r.Phases[step].State)
		}
		if p.State != nil {
			c[step] = compare.Expect(p.State, others...)
		}
	}
	return c
}
