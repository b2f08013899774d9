package kittest

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
)

type outcome string

const (
	survived outcome = "survived"
	failed   outcome = "failed"
	untried  outcome = "untried" // the fault never fired, or the user could not go on
	stuck    outcome = "stuck"   // the fake clock stopped
)

type verdict struct {
	outcome    outcome
	report     string
	cause      string    // one line, the same for failures that are alike
	differs    bool      // the run failed by departing from the clean one
	neverFired bool      // the run did not get to its fault
	aftermath  [][]write // by step: the writes after the fault
}

// A mismatch is how a run departs from the clean one.
type mismatch []compare.Difference

func (m mismatch) Error() string {
	return "the cluster differs from the clean run:\n" + compare.Describe(m)
}

func (r *run) verdict() verdict {
	switch {
	case r.err == nil:
		return verdict{outcome: survived, aftermath: r.aftermath()}
	case errors.Is(r.err, errUntried):
		return verdict{outcome: untried, report: r.err.Error(), neverFired: errors.Is(r.err, errNeverFired)}
	}
	v := verdict{outcome: failed, report: r.reportOf(r.err)}
	if m, ok := errors.AsType[mismatch](r.err); ok {
		v.cause, v.differs = compare.Gist(m), true
	} else {
		firstLine, _, _ := strings.Cut(r.err.Error(), "\n")
		v.cause = incidental.ReplaceAllString(compare.HideUIDs(afterStep.ReplaceAllString(firstLine, "")), "#")
	}
	return v
}

var (
	afterStep  = regexp.MustCompile(`^after [^,]*, `)
	incidental = regexp.MustCompile(`\w*\d\w*`) // counts, times and most random IDs
)

func (r *run) reportOf(err error) string {
	report := fmt.Sprintf("fault: %s\n%s\n", describeFaults(r.script.faults), strings.TrimRight(err.Error(), "\n"))
	if slices.ContainsFunc(r.faults, func(f *armed) bool { return !f.fired.Load() }) {
		report += "the fault had not fired, so this can happen without it\n"
	}
	if r.told != "" {
		report += "what led there:\n" + r.told
	}
	return report
}

// findings are the verdicts on a trial's subtests.
type findings struct {
	counts map[outcome]int
	causes []*cause
}

// A cause is a group of failures that are alike.
type cause struct {
	gist     string
	failures int
	shortest string // of their reports
}

// subtest does nothing once a run is stuck, since each further one would take as long to give up.
func (f *findings) subtest(t *testing.T, name string, try func(*testing.T) verdict) {
	t.Helper()
	f.group(t, name, func(t *testing.T) {
		t.Helper()
		v := try(t)
		f.counts[v.outcome]++
		switch v.outcome {
		case untried:
			t.Skip(v.report)
		case failed, stuck:
			again := fmt.Sprintf("run it alone: go test -run '%s'", runPattern(t.Name()))
			t.Errorf("cause %d: %.200s\n%s", f.add(v.cause, v.report+again), v.cause, again)
		}
	})
}

func (f *findings) group(t *testing.T, name string, body func(*testing.T)) {
	t.Helper()
	if f.counts[stuck] > 0 {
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
func (f *findings) add(gist, report string) int {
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

func (f *findings) report(t *testing.T, masked map[string][]string) {
	t.Helper()
	var b strings.Builder
	failures := f.counts[failed] + f.counts[stuck]
	fmt.Fprintf(&b, "kittest: of %d faults, %d were survived, %d failed and %d were skipped\n",
		f.counts[survived]+failures+f.counts[untried], f.counts[survived], failures, f.counts[untried])
	for i, c := range f.causes {
		fmt.Fprintf(&b, "\ncause %d of %d, behind %d of the failures; the shortest story:\n%s\n", i+1, len(f.causes), c.failures, c.shortest)
	}
	if f.counts[stuck] > 0 {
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
