package report

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
)

// A failure is a subtest that has failed.
type failure struct {
	judge.Verdict
	again string // the command that repeats it
	cause int    // its number, once all are known
}

// blamed returns the fault after which the harm came, or none for the clean run.
func (f *failure) blamed() plan.Fault {
	if len(f.Faults) == 0 {
		return plan.Fault{}
	}
	return f.Faults[len(f.Faults)-1]
}

// causes sorts failures by the bug that they seem to share.
type causes struct {
	plan     *plan.Plan
	survived sets.Set[plan.Fault]
	failures []*failure
}

// add reports whether f is unlike all that came before it.
func (c *causes) add(f *failure) (novel bool) {
	novel = !slices.ContainsFunc(c.failures, func(other *failure) bool { return c.alike(f, other) })
	c.failures = append(c.failures, f)
	return novel
}

// number groups the failures that are alike, or are both like a third, and gives each its group's number.
func (c *causes) number() (groups [][]*failure) {
	for _, first := range c.failures {
		if first.cause != 0 {
			continue
		}
		first.cause = len(groups) + 1
		group := []*failure{first}
		for i := 0; i < len(group); i++ {
			for _, other := range c.failures {
				if other.cause == 0 && c.alike(group[i], other) {
					other.cause, group = first.cause, append(group, other)
				}
			}
		}
		groups = append(groups, group)
	}
	return groups
}

// alike reports whether two failures seem to come from one bug. A bug is open for a stretch of
// writes, and what it harms depends on where in that stretch the fault strikes, and in which step.
func (c *causes) alike(a, b *failure) bool {
	at, bt := a.blamed(), b.blamed()
	overlap := slices.ContainsFunc(a.Harmed, func(key string) bool { return slices.Contains(b.Harmed, key) })
	switch {
	case len(a.Faults) == 0 || len(b.Faults) == 0:
		return false
	case a.Gist == b.Gist && !a.Differs && !slices.Contains(a.Harmed, judge.CheckFailed):
		return true // a panic or a missing rule names its own place
	case (at.Mishap == plan.StaleRestart) != (bt.Mishap == plan.StaleRestart) && at.Mishap != plan.WatchHeld && bt.Mishap != plan.WatchHeld:
		return false // trust in an old copy is a bug of its own, whatever it harms
	case a.Gist == b.Gist, a.Serial && b.Serial:
		return true
	case at.Write != "" && written(at) == written(bt):
		return overlap
	case at.Mishap != bt.Mishap:
		return false
	case at.Mishap == plan.Deleted:
		return overlap || (slices.Contains(a.Harmed, at.Object) && slices.Contains(b.Harmed, bt.Object))
	case at.Write == "" || bt.Write == "":
		return overlap
	}
	return at.Step == bt.Step && !c.survived.HasAny(c.plan.Between(at, bt)...) && (overlap || (harmsItsTarget(a) && harmsItsTarget(b)))
}

// written is the target of a fault without its verb: the code that creates an object in one step updates it in the next.
func written(f plan.Fault) string {
	_, object, _ := strings.Cut(f.Write, " ")
	return object
}

// harmsItsTarget reports whether all that is wrong is the object of the write that was struck, as when a loop drops its errors.
func harmsItsTarget(f *failure) bool {
	if len(f.Harmed) != 1 {
		return false
	}
	_, name, named := strings.Cut(f.Harmed[0], " ")
	return named && strings.HasSuffix(f.blamed().Write, " "+name)
}
