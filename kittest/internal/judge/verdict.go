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
)

// A Verdict is how a run went, and why.
type Verdict struct {
	Outcome Outcome
	Report  string // the fault, the harm and the story
	Gist    string // one line, the same for failures that are alike

	differs    bool           // the run failed by departing from the clean one
	neverFired bool           // the run did not get to its fault
	aftermath  [][]plan.Write // by step: the writes after the fault
}

// verdictOn judges a run by the first step in which anything is wrong. With no course, it compares nothing.
func verdictOn(r *run.Record, expected course, alternatives ...course) Verdict {
	if r.Frozen != nil {
		return Verdict{Outcome: Stuck, Gist: "the fake clock has stopped", Report: fmt.Sprintf("fault: %s\n%v\n", plan.Describe(r.Script.Faults), r.Frozen)}
	}
	anyNumber := r.Timed && slices.ContainsFunc(r.Script.Faults, plan.Fault.ShiftsTime)
	for step, p := range r.Phases {
		if p.State == nil || expected == nil {
			continue
		}
		differences := expected[step].Differences(p.State, anyNumber)
		for _, alternative := range alternatives {
			if alternative[step] != nil {
				differences = compare.Shared(differences, alternative[step].Differences(p.State, anyNumber))
			}
		}
		if len(differences) == 0 {
			continue
		}
		harm := "after " + plan.StepName(step) + ", "
		if p.CheckErr != nil {
			harm += fmt.Sprintf("Check failed: %v\n", p.CheckErr)
		}
		harm += "the cluster differs from the clean run:\n" + compare.Describe(differences)
		return Verdict{Outcome: Failed, Report: reportOf(r, step, harm), Gist: compare.Gist(differences), differs: true}
	}
	switch {
	case r.Err == nil:
		return Verdict{Outcome: Survived, aftermath: r.Aftermath()}
	case errors.Is(r.Err, run.ErrUntried):
		return Verdict{Outcome: Untried, Report: r.Err.Error(), neverFired: errors.Is(r.Err, run.ErrNeverFired)}
	}
	firstLine, _, _ := strings.Cut(r.Err.Error(), "\n")
	gist := incidental.ReplaceAllString(compare.HideUIDs(afterStep.ReplaceAllString(firstLine, "")), "#")
	return Verdict{Outcome: Failed, Report: reportOf(r, len(r.Phases), r.Err.Error()), Gist: gist}
}

var (
	afterStep  = regexp.MustCompile(`^after [^,]*, `)
	incidental = regexp.MustCompile(`\w*\d\w*`) // counts, times and most random IDs
)

func reportOf(r *run.Record, step int, harm string) string {
	report := fmt.Sprintf("fault: %s\n%s\n", plan.Describe(r.Script.Faults), strings.TrimRight(harm, "\n"))
	if !r.Struck(step) {
		report += "the fault had not fired, so this can happen without it\n"
	}
	if story := r.Story(step); story != "" {
		report += "what led there:\n" + story
	}
	return report
}
