package judge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// variations is how many varied runs show what is arbitrary. With only one, a
// value that takes few forms would too often agree by chance.
const variations = 3

var errLate = errors.New("incomplete: the test's deadline came during the runs without faults; raise go test's -timeout")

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
	if slices.ContainsFunc(clean, func(p run.Phase) bool { return p.Cycle > 0 || p.Silent }) {
		// An operator may wait for a while and then act, which a hurried run would miss.
		j.hurried = verdictOn(j.play(t, run.Script{Hurried: true}), j.expected).Outcome == Survived
	}
	var steps []plan.Step
	for _, p := range clean {
		steps = append(steps, p.Step)
	}
	j.Plan, j.Clean, j.Budget = plan.New(steps), cleanVerdict(runs), runs[0].Budget
	return j, nil
}

func (j *Judge) cleanRuns(t *testing.T) ([]*run.Record, error) {
	first := j.play(t, run.Script{})
	if first.Frozen != nil && first.Frozen.Late {
		return nil, errLate
	}
	if first.Err == nil && first.Idle {
		first.Err = errors.New("the operator made no write, so the trial proves nothing; give it work in a step, or Check what it does outside the cluster")
	}
	if v := verdictOn(first, nil); v.Outcome != Survived {
		return nil, errors.New(v.Report)
	}
	runs := []*run.Record{first}
	for i := range variations {
		r := j.play(t, run.Script{Variation: i + 1})
		if r.Frozen != nil && r.Frozen.Late {
			return nil, errLate
		}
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

// cleanVerdict finds what is wrong without any fault, and so is the same in every run.
func cleanVerdict(runs []*run.Record) Verdict {
	first := runs[0]
	if len(first.Unmended) > 0 {
		f := first.Unmended[0]
		harm := fmt.Sprintf("after %s, every pass for %s fails, and no later step mends that:\n  %s\n"+
			"if that is meant, add the step that mends it, or leave the subtest out with -skip /clean-run", plan.StepName(f.Step), f.Object, f.Err)
		return Verdict{Outcome: Failed, Fatal: true, Gist: "every pass for " + f.Object + " fails", Report: reportOf(first, f.Step, harm)}
	}
	for step, p := range first.Phases {
		// What the scheduler brought about in one run only is a race that any operator can lose.
		if !slices.ContainsFunc(runs, func(r *run.Record) bool { return len(r.Phases[step].Orphans) == 0 }) {
			gist := "the operator makes " + strings.Join(p.Orphans, ", ") + " for an owner that has gone"
			harm := fmt.Sprintf("in %s, %s\nlet a pass end once it finds that its object is being deleted", plan.StepName(step), gist)
			return Verdict{Outcome: Failed, Gist: gist, Report: reportOf(first, step, harm)}
		}
	}
	return Verdict{Outcome: Survived}
}
