// Package report turns the verdicts on a trial into subtests and a summary.
package report

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
)

// Findings are the verdicts on a trial's subtests.
type Findings struct {
	counts map[judge.Outcome]int
	causes []*cause
}

// New returns empty findings.
func New() *Findings { return &Findings{counts: map[judge.Outcome]int{}} }

// A cause is a group of failures that are alike.
type cause struct {
	gist     string
	failures int
	shortest string // of their reports
}

// Subtest does nothing once a run is stuck, since each further one would take as long to give up.
func (f *Findings) Subtest(t *testing.T, name string, try func(*testing.T) judge.Verdict) {
	t.Helper()
	f.Group(t, name, func(t *testing.T) {
		t.Helper()
		v := try(t)
		f.counts[v.Outcome]++
		switch v.Outcome {
		case judge.Untried:
			t.Skip(v.Report)
		case judge.Failed, judge.Stuck:
			again := fmt.Sprintf("run it alone: go test -run '%s'", runPattern(t.Name()))
			t.Errorf("cause %d: %.200s\n%s", f.add(v.Gist, v.Report+again), v.Gist, again)
		}
	})
}

// Group runs subtests under a common name.
func (f *Findings) Group(t *testing.T, name string, body func(*testing.T)) {
	t.Helper()
	if f.counts[judge.Stuck] > 0 {
		return
	}
	t.Run(name, func(t *testing.T) {
		t.Helper()
		// go test prints a subtest when it ends. A parallel one ends after its parent, and so below the causes.
		if body(t); t.Failed() {
			t.Parallel()
		}
	})
}

// add returns the number of the cause.
func (f *Findings) add(gist, report string) int {
	i := slices.IndexFunc(f.causes, func(c *cause) bool { return c.gist == gist })
	if i < 0 {
		i, f.causes = len(f.causes), append(f.causes, &cause{gist: gist, shortest: report})
	}
	c := f.causes[i]
	if c.failures++; strings.Count(report, "\n") < strings.Count(c.shortest, "\n") {
		c.shortest = report
	}
	return i + 1
}

// Summarize logs the counts and the causes.
func (f *Findings) Summarize(t *testing.T, masked map[string][]string) {
	t.Helper()
	var b strings.Builder
	failures := f.counts[judge.Failed] + f.counts[judge.Stuck]
	fmt.Fprintf(&b, "kittest: of %d faults, %d were survived, %d failed and %d were skipped\n",
		f.counts[judge.Survived]+failures+f.counts[judge.Untried], f.counts[judge.Survived], failures, f.counts[judge.Untried])
	for i, c := range f.causes {
		fmt.Fprintf(&b, "\ncause %d of %d, behind %d of the failures; the shortest story:\n%s\n", i+1, len(f.causes), c.failures, c.shortest)
	}
	if f.counts[judge.Stuck] > 0 {
		b.WriteString("\nno further fault was tried, since a run is stuck\n")
	}
	if len(masked) > 0 {
		b.WriteString("\nmasked, since they differ between runs without faults:\n")
	}
	for _, key := range slices.Sorted(maps.Keys(masked)) {
		fmt.Fprintf(&b, "  %s: %s\n", key, strings.Join(masked[key], ", "))
	}
	t.Log(b.String())
}

// runPattern matches one subtest and no other.
func runPattern(name string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(level), "'", ".") + "$"
	}
	return strings.Join(levels, "/")
}
