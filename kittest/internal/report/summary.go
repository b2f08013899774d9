package report

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// Summarize logs the counts, the causes, what was not tried and what the clean run
// reached. It fails a test that tried nothing, or that its deadline cut short.
func (f *Findings) Summarize(t *testing.T, reached []run.Phase, masked map[string][]string) {
	t.Helper()
	if !f.selected {
		t.Error("kittest: go test's -run and -skip patterns leave no fault to try; the trial may have changed since the pattern was printed, and -v lists the faults")
		return
	}
	var b strings.Builder
	if skipped := f.counts[judge.Untried]; f.noMeasure {
		b.WriteString("kittest: no fault was tried, since the clean run is no measure for others\n")
	} else {
		fmt.Fprintf(&b, "kittest: of %d faults, %d were survived, %d failed and %d were skipped\n", f.tried()+skipped, f.counts[judge.Survived], f.failed(), skipped)
	}
	f.describeLeft(&b)
	groups := f.causes.number()
	for i, group := range groups {
		fmt.Fprintf(&b, "\ncause %d of %d, behind %d of the failures; the shortest story:\n%s", i+1, len(groups), len(group), describeCause(group))
	}
	describeReached(&b, reached)
	describeMasked(&b, masked)
	if t.Log(b.String()); f.stop == tooLate {
		t.Error("kittest: incomplete: the test's deadline came before all faults were tried; raise go test's -timeout, or set Trial.Budget to pass on what fits")
	}
}

func (f *Findings) describeLeft(b *strings.Builder) {
	if len(f.left) == 0 {
		return
	}
	byStep, byMishap, pairs := map[string]int{}, map[string]int{}, 0
	for _, turn := range f.left {
		if turn.Pairs {
			pairs++
			continue
		}
		byStep[plan.StepName(turn.Fault.Step)]++
		byMishap[string(turn.Fault.Mishap)]++
	}
	fmt.Fprintf(b, "not tried, since %s: %d more faults, and the second faults after %d\n", f.stop, len(f.left)-pairs, pairs)
	if len(byStep) > 0 {
		fmt.Fprintf(b, "  by step: %s\n  by kind: %s\n", tally(byStep), tally(byMishap))
	}
}

func tally(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return strings.Join(parts, ", ")
}

// describeCause tells one story, and adds what only the others show.
func describeCause(group []*failure) string {
	shortest := slices.MinFunc(group, func(a, b *failure) int {
		return cmp.Or(len(a.Faults)-len(b.Faults), strings.Count(a.Report, "\n")-strings.Count(b.Report, "\n"), len(a.again)-len(b.again), strings.Compare(a.again, b.again))
	})
	mishaps, harmed := map[string]int{}, sets.New[string]()
	for _, f := range group {
		mishaps[string(f.blamed().Mishap)]++
		harmed.Insert(f.Harmed...)
	}
	text := shortest.Report + shortest.again + "\n"
	if len(mishaps) > 1 {
		text += "the faults that reach it: " + tally(mishaps) + "\n"
	}
	if others := harmed.Delete(shortest.Harmed...); len(others) > 0 {
		text += "in other runs it harms: " + some(sets.List(others), 8) + "\n"
	}
	return text
}

func some(items []string, most int) string {
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// describeReached shows what the faults were measured against. An operator that is stuck early survives them all.
func describeReached(b *strings.Builder, phases []run.Phase) {
	const mostOwn = 3
	b.WriteString("\nthe clean run reached:\n")
	for step, p := range phases {
		if p.State == nil {
			continue
		}
		own, others := p.Own[:min(len(p.Own), mostOwn)], map[string]int{}
		for key, group := range p.State {
			if kind, _, _ := strings.Cut(strings.Fields(key)[0], "."); !slices.Contains(own, key) && !slices.Contains(p.Standard, key) {
				others[kind] += len(group)
			}
		}
		fmt.Fprintf(b, "  %s: %s\n", plan.StepName(step), cmp.Or(tally(others), "no other object"))
		for _, key := range own {
			fmt.Fprintf(b, "    %s is %s\n", key, p.State.Outline(key))
		}
		for _, f := range p.Failing[:min(len(p.Failing), mostOwn)] {
			fmt.Fprintf(b, "    every pass for %s fails: %s\n", f.Object, clip(f.Err))
		}
	}
}

// obvious matches the fields that nobody expects to be compared.
var obvious = regexp.MustCompile(`(?i)(uid|time|timestamp|startedAt|resourceVersion)\]?$`)

func describeMasked(b *strings.Builder, masked map[string][]string) {
	heading := "\nmasked, since they differ between runs without faults, besides UIDs and times:\n"
	for _, key := range slices.Sorted(maps.Keys(masked)) {
		if paths := slices.DeleteFunc(masked[key], obvious.MatchString); len(paths) > 0 {
			fmt.Fprintf(b, "%s  %s: %s\n", heading, key, strings.Join(paths, ", "))
			heading = ""
		}
	}
}
