package kittest

import (
	"iter"
	"regexp"
	"strings"
	"testing"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
)

// Matching is Explore for the faults whose names match a pattern, as they are asked for.
// Two faults are named "first+second", and only an empty pattern or one with that plus
// matches them. A plan that fails ends the test.
func Matching(t *testing.T, opts Options, newTrial func() Trial, pattern string) iter.Seq[Verdict] {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	j, err := newJudge(t, opts, newTrial)
	if err != nil {
		t.Fatal(err)
	}
	return func(yield func(Verdict) bool) {
		offer := func(name string, try func() judge.Verdict) bool {
			if !wanted.MatchString(name) {
				return true
			}
			v := try()
			return yield(Verdict{Fault: name, Outcome: string(v.Outcome), Report: v.Report})
		}
		for _, f := range j.Plan.Faults {
			if !offer(f.Name(), func() judge.Verdict { return j.Try(t, f) }) {
				return
			}
		}
		for _, first := range j.Plan.Faults {
			if !first.LeadsAPair() || (pattern != "" && !strings.Contains(pattern, `\+`)) || !wanted.MatchString(first.Name()+"+") {
				continue
			}
			for _, second := range j.Seconds(t, first) {
				if !offer(first.Name()+"+"+second.Name(), func() judge.Verdict { return j.TryBoth(t, first, second) }) {
					return
				}
			}
		}
	}
}
