// Package report turns the verdicts on a trial into subtests and a summary.
package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
)

// Limits say when no further fault is tried. Both are on the real clock, and optional.
type Limits struct {
	Budget   time.Time // the trial passes on what has been tried by then
	Deadline time.Time // it fails as incomplete
}

// Findings are the verdicts on a trial's subtests.
type Findings struct {
	limits Limits
	live   io.Writer // go test holds a test's log back until it ends
	spoke  time.Time

	selected  bool // some subtest has matched go test's patterns
	noMeasure bool // the clean run cannot serve to judge others
	stop      stop
	counts    map[judge.Outcome]int
	left      []plan.Turn
	causes    causes
}

// A stop is the reason that no further fault is tried.
type stop string

const (
	overBudget stop = "the Budget was spent"
	tooLate    stop = "the test's deadline was near"
	runIsStuck stop = "a run is stuck" // each further one would take as long to give up
)

// New returns empty findings, which tell live of each new cause as it is found.
func New(p *plan.Plan, limits Limits, live io.Writer) *Findings {
	return &Findings{limits: limits, live: live, spoke: time.Now(), counts: map[judge.Outcome]int{}, causes: causes{plan: p, survived: sets.New[plan.Fault]()}}
}

// Clean gives the run without faults its subtest, and reports whether faults are worth trying.
func (f *Findings) Clean(t *testing.T, v judge.Verdict) (goOn bool) {
	t.Helper()
	t.Run("clean-run", func(t *testing.T) {
		t.Helper()
		f.selected, f.noMeasure = true, v.Fatal
		if v.Outcome == judge.Failed {
			f.fail(t, v)
		}
	})
	return !f.noMeasure
}

// Try gives a fault its subtest.
func (f *Findings) Try(t *testing.T, fault plan.Fault, try func(*testing.T) judge.Verdict) {
	t.Helper()
	t.Run(fault.Name(), func(t *testing.T) {
		t.Helper()
		f.selected = true
		f.skipIfStopped(t, plan.Turn{Fault: fault})
		v := try(t)
		if v.Outcome == judge.Late {
			f.stop = tooLate
			f.skipIfStopped(t, plan.Turn{Fault: fault})
		}
		f.counts[v.Outcome]++
		f.showProgress(t)
		switch v.Outcome {
		case judge.Survived:
			if len(v.Faults) == 1 {
				f.causes.survived.Insert(fault)
			}
		case judge.Untried:
			t.Skip(v.Report)
		case judge.Stuck:
			f.stop = runIsStuck
			f.fail(t, v)
		default:
			f.fail(t, v)
		}
	})
}

// After groups the subtests of the faults that follow first.
func (f *Findings) After(t *testing.T, first plan.Fault, body func(*testing.T)) {
	t.Helper()
	t.Run("after_"+first.Name(), func(t *testing.T) {
		t.Helper()
		f.skipIfStopped(t, plan.Turn{Fault: first, Pairs: true})
		body(t)
		if past(f.limits.Deadline) && f.stop == "" {
			f.stop = tooLate // the run of the first fault may have been given up
		}
		if t.Failed() {
			t.Parallel() // see fail
		}
	})
}

func (f *Findings) skipIfStopped(t *testing.T, turn plan.Turn) {
	t.Helper()
	switch {
	case f.stop != "":
	case past(f.limits.Budget) && f.tried() > 0: // a pass on no fault at all would mean nothing
		f.stop = overBudget
	case past(f.limits.Deadline):
		f.stop = tooLate
	default:
		return
	}
	f.selected, f.left = true, append(f.left, turn)
	t.Skipf("not tried: %s", f.stop)
}

func past(limit time.Time) bool { return !limit.IsZero() && time.Now().After(limit) }

func (f *Findings) failed() int { return f.counts[judge.Failed] + f.counts[judge.Stuck] }
func (f *Findings) tried() int  { return f.counts[judge.Survived] + f.failed() }

// fail ends a subtest once all are tried. Only then are the causes known, and
// go test prints a parallel subtest after its parent, and so below the summary.
func (f *Findings) fail(t *testing.T, v judge.Verdict) {
	t.Helper()
	found := &failure{Verdict: v, again: fmt.Sprintf("run it alone: go test -run '%s'", runPattern(t.Name()))}
	if f.causes.add(found) {
		f.say("kittest: found a failure: %s\n    %s\n", clip(v.Gist), found.again)
	}
	t.Fail()
	t.Parallel()
	t.Logf("cause %d: %s", found.cause, clip(v.Gist))
}

func (f *Findings) showProgress(t *testing.T) {
	if time.Since(f.spoke) > time.Minute {
		f.say("kittest: %d faults tried, of which %d failed; now at %s\n", f.tried(), f.failed(), t.Name())
	}
}

func (f *Findings) say(format string, args ...any) {
	f.spoke = time.Now()
	fmt.Fprintf(f.live, format, args...)
}

func clip(text string) string {
	const width = 160
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width]) + "…"
	}
	return text
}

// runPattern matches one subtest and no other.
func runPattern(name string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(level), "'", ".") + "$"
	}
	return strings.Join(levels, "/")
}
