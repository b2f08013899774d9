package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
)

func busyPlan() *plan.Plan {
	steps := make([]plan.Step, 4)
	for step := 1; step < len(steps); step++ {
		steps[step] = plan.Step{Watched: map[string]bool{"pods": true}, Made: []string{"Pod a"}, Changes: map[string]int{"widgets": 100}}
		for i := range 30 {
			steps[step].Writes = append(steps[step].Writes, plan.Write{Target: fmt.Sprint("create pods ", i/2), Resource: "pods", Nth: 1 + i%2})
		}
	}
	return plan.New(steps)
}

func TestEveryKindOfFaultInEveryStepComesBeforeAnyComesTwice(t *testing.T) {
	p := busyPlan()
	kind := func(turn plan.Turn) string {
		if turn.Pairs {
			return fmt.Sprint("pairs", turn.Fault.Step)
		}
		return fmt.Sprint(turn.Fault.Mishap, turn.Fault.Step)
	}
	turns, kinds, alone := p.Turns(), sets.New[string](), sets.New[plan.Fault]()
	for _, turn := range turns {
		if kinds.Insert(kind(turn)); !turn.Pairs {
			alone.Insert(turn.Fault)
		}
	}
	if !alone.Equal(sets.New(p.Faults...)) || !slices.Equal(turns, p.Turns()) {
		t.Errorf("%d of %d faults have a turn, or the order varies", len(alone), len(p.Faults))
	}
	early, steps := sets.New[string](), sets.New[int]()
	for i, turn := range turns[:len(kinds)] {
		if early.Insert(kind(turn)); i < 5 {
			steps.Insert(turn.Fault.Step)
		}
		if turn.Fault.Nth > 1 {
			t.Errorf("%s, a repeat, has turn %d", turn.Fault.Name(), i)
		}
	}
	if !early.Equal(kinds) || len(steps) != 3 {
		t.Errorf("the first turns lack %v, and the first five are in steps %v", kinds.Difference(early), steps)
	}
}

func TestStaleRestartsAreSpreadOverVeryManyVersions(t *testing.T) {
	var versions []int
	for _, f := range busyPlan().Faults {
		if f.Mishap == plan.StaleRestart && f.Step == 2 {
			versions = append(versions, f.Nth)
		}
	}
	if len(versions) != 16 || versions[0] != 1 || versions[15] != 100 {
		t.Errorf("got the versions %v", versions)
	}
}
