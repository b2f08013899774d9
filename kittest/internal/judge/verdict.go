package judge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// An Outcome is how a run went.
type Outcome string

// Only a fault that was survived counts in the operator's favour.
const (
	Survived Outcome = "survived"
	Failed   Outcome = "failed"
	Untried  Outcome = "untried" // the fault never fired, or the user could not go on
	Stuck    Outcome = "stuck"   // the fake clock stopped
	Late     Outcome = "late"    // the test's deadline came first
)

// CheckFailed is in Verdict.Harmed if the trial's own Check has failed.
const CheckFailed = "Check failed"

// A Verdict is how a run went, and why.
type Verdict struct {
	Outcome Outcome
	Report  string       // the fault, the harm and the story
	Gist    string       // one line, the same for failures that are alike
	Faults  []plan.Fault // that are to blame
	Harmed  []string     // the keys of the objects that differ, or a word for any other harm
	Differs bool         // the run failed by departing from the clean one
	Serial  bool         // only values differ that look like IDs from a counter
	Fatal   bool         // the clean run is no measure for others

	neverFired bool           // the run did not get to its fault
	aftermath  [][]plan.Write // by step: the writes after the fault
}

// verdictOn judges a run by the first step in which anything is wrong. With no course, it compares nothing.
func verdictOn(r *run.Record, expected course, alternatives ...course) Verdict {
	faults := r.Script.Faults
	switch {
	case r.Frozen == nil:
	case r.Frozen.Late:
		return Verdict{Outcome: Late}
	default:
		return Verdict{Outcome: Stuck, Faults: faults, Gist: "the fake clock has stopped", Report: fmt.Sprintf("fault: %s\n%v\n", plan.Describe(faults), r.Frozen)}
	}
	for step, p := range r.Phases {
		if p.State == nil || expected == nil || r.Forbidden { // whatever differs then follows from the missing rule
			continue
		}
		if differences := expected.differences(r, step, alternatives); len(differences) > 0 {
			return mismatch(r, step, differences)
		}
	}
	switch {
	case r.Err == nil:
		return Verdict{Outcome: Survived, Faults: faults, aftermath: r.Aftermath()}
	case errors.Is(r.Err, run.ErrUntried):
		return Verdict{Outcome: Untried, Report: r.Err.Error(), neverFired: errors.Is(r.Err, run.ErrNeverFired)}
	}
	firstLine, _, _ := strings.Cut(r.Err.Error(), "\n")
	gist := incidental.ReplaceAllString(compare.HideUIDs(afterStep.ReplaceAllString(firstLine, "")), "#")
	what, _, _ := strings.Cut(gist, ":")
	return Verdict{Outcome: Failed, Faults: faults, Report: reportOf(r, len(r.Phases), r.Err.Error()), Gist: gist, Harmed: []string{what}}
}

func mismatch(r *run.Record, step int, differences []compare.Difference) Verdict {
	v := Verdict{Outcome: Failed, Faults: r.Script.Faults, Gist: compare.Gist(differences), Harmed: compare.Harmed(differences), Differs: true}
	harm := "the cluster differs from the clean run:\n" + compare.Describe(differences)
	if err := r.Phases[step].CheckErr; err != nil {
		harm, v.Harmed = fmt.Sprintf("Check failed: %v\n%s", err, harm), append(v.Harmed, CheckFailed)
	} else if path, serial := compare.Serial(differences); serial {
		harm += "if a provider picks " + path + ", let its fake pick at random, or remove the field in Trial.Normalize"
		v.Serial = true
	}
	v.Report = reportOf(r, step, "after "+plan.StepName(step)+", "+harm)
	return v
}

// whereStale is for a reader who doubts that a cache can go back in time.
const whereStale = "this can happen where a cluster has several API servers, and an informer's first list is not streamed:\n" +
	"  by default, before Kubernetes 1.34 (but for 1.32) or client-go v0.35; ask the manager's APIReader before acting on what may be old\n"

var (
	afterStep  = regexp.MustCompile(`^after [^,]*, `)
	incidental = regexp.MustCompile(`\w*\d\w*`) // counts, times and most random IDs
)

func reportOf(r *run.Record, step int, harm string) string {
	report := fmt.Sprintf("fault: %s\n%s\n", plan.Describe(r.Script.Faults), strings.TrimRight(harm, "\n"))
	if !r.Struck(step) {
		report += "the fault had not fired, so this can happen without it\n"
	}
	if slices.ContainsFunc(r.Script.Faults, func(f plan.Fault) bool { return f.Mishap == plan.StaleRestart }) {
		report += whereStale
	}
	if story := r.Story(step); story != "" {
		report += "what led there:\n" + story
	}
	return report
}
