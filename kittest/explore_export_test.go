package kittest

import (
	"iter"
	"regexp"
	"testing"
)

// Matching is Explore for the faults whose names match a pattern, as they are asked for.
// Two faults are named "first+second", and a plan that fails ends the test.
func Matching(t *testing.T, opts Options, newTrial func() Trial, pattern string) iter.Seq[Verdict] {
	t.Helper()
	e, wanted := &explorer{opts: opts, newTrial: newTrial}, regexp.MustCompile(pattern)
	faults, err := e.plan(t)
	if err != nil {
		t.Fatal(err)
	}
	return func(yield func(Verdict) bool) {
		offer := func(name string, try func() verdict) bool {
			if !wanted.MatchString(name) {
				return true
			}
			v := try()
			return yield(Verdict{Fault: name, Outcome: string(v.outcome), Report: v.report})
		}
		for _, f := range faults {
			if !offer(f.name(), func() verdict { return e.try(t, f) }) {
				return
			}
		}
		for _, first := range e.firstOfTwo {
			if !wanted.MatchString(first.name() + "+") {
				continue
			}
			for _, second := range e.secondFaults(t, first) {
				if !offer(first.name()+"+"+second.name(), func() verdict { return e.tryBoth(t, first, second) }) {
					return
				}
			}
		}
	}
}
