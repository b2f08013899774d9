package judge

import (
	"slices"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// A course is what runs without faults led to in each step.
type course []milestone

// A milestone is empty for a step that was not judged.
type milestone struct {
	state compare.Expected
	churn compare.Churn
}

func courseOf(runs []*run.Record) course {
	c := make(course, len(runs[0].Phases))
	for step, p := range runs[0].Phases {
		if p.State == nil {
			continue
		}
		var others []compare.Snapshot
		for _, r := range runs {
			others, c[step].churn = append(others, r.Phases[step].State), compare.Most(c[step].churn, r.Phases[step].Churn)
		}
		c[step].state = compare.Expect(p.State, others[1:]...)
	}
	return c
}

// differences lists how one step of a run departs from c and from all the alternatives.
func (c course) differences(r *run.Record, step int, alternatives []course) []compare.Difference {
	p, faults := r.Phases[step], r.Script.Faults
	anyNumber := r.Timed && slices.ContainsFunc(faults, plan.Fault.ShiftsTime)
	differences, limit := c[step].state.Differences(p.State, anyNumber), c[step].churn
	for _, alternative := range alternatives {
		if other := alternative[step]; other.state != nil {
			differences, limit = compare.Shared(differences, other.state.Differences(p.State, anyNumber)), compare.Most(limit, other.churn)
		}
	}
	if anyNumber {
		return differences
	}
	return compare.Merge(differences, p.Churn.Beyond(limit, leeway(faults)))
}

// leeway goes by the first fault, since the second of a pair gives none.
func leeway(faults []plan.Fault) compare.Leeway {
	if len(faults) == 0 {
		return compare.NoLeeway
	}
	switch faults[0].Mishap {
	case plan.Deleted:
		return compare.Sabotaged
	case plan.DowntimeAt, plan.DowntimeAfter, plan.Overtaken:
		return compare.HalfDone
	}
	return compare.NoLeeway
}

func (c course) masked() map[string][]string {
	var states []compare.Expected
	for _, m := range c {
		states = append(states, m.state)
	}
	return compare.Masked(states...)
}
