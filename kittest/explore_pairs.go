package kittest

import (
	"cmp"
	"hash/crc32"
	"slices"
	"testing"
)

// pairBudget is about how many runs with two faults a trial gets, or two for each first fault if that is more.
const pairBudget = 128

// leadsAPair reports whether the operator is left to recover from f within its step.
func (f fault) leadsAPair() bool {
	return f.mishap == deleted || slices.Contains(writeMishaps, f.mishap)
}

// secondFaults samples the faults that can follow first. It goes by that one
// run alone, so that -run finds the same sample. Of a run that fails, there are none.
func (e *explorer) secondFaults(t *testing.T, first fault) []fault {
	v := e.try(t, first)
	if v.outcome != survived {
		return nil
	}
	var candidates []fault
	for step, writes := range v.aftermath {
		for _, w := range writes {
			for _, m := range writeMishaps {
				candidates = append(candidates, w.fault(m, step))
			}
		}
	}
	lot := func(f fault) uint32 { return crc32.ChecksumIEEE([]byte(first.name() + f.name())) }
	slices.SortFunc(candidates, func(a, b fault) int {
		return cmp.Or(cmp.Compare(e.rank(first, a), e.rank(first, b)), cmp.Compare(lot(a), lot(b)))
	})
	share := max(2, pairBudget/len(e.firstOfTwo))
	// No single fault reaches a novel write, so two of them get every mishap.
	for share < min(len(candidates), 2*len(writeMishaps)) && e.rank(first, candidates[share]) == atNovelWrite {
		share++
	}
	return candidates[:min(len(candidates), share)]
}

// A rank says how soon a second fault is sampled. Code that only a fault
// reaches is the least likely to have been tested.
type rank int

const (
	atNovelWrite rank = iota // one that the clean run does not make
	refusedAgain
	duringRecovery
	anywhere
)

func (e *explorer) rank(first, second fault) rank {
	switch last := e.lastOf(second); {
	case last == 0:
		return atNovelWrite
	case second.nth > last && second.mishap == refused:
		return refusedAgain
	case second.nth > last, second.step == first.step && second.mishap == refused:
		return duringRecovery
	}
	return anywhere
}

// lastOf returns the number of the last write like f's that the clean run offers for a fault, or 0.
func (e *explorer) lastOf(f fault) (nth int) {
	for _, w := range e.clean[f.step].writes {
		if w.target == f.write {
			nth = max(nth, w.nth)
		}
	}
	return nth
}

// tryBoth blames a failure on the second fault alone, if that is enough to cause it.
func (e *explorer) tryBoth(t *testing.T, first, second fault) verdict {
	both := e.judge(t, first, second)
	if both.outcome != failed {
		return both
	}
	for second.nth = min(second.nth, e.lastOf(second)); second.nth > 0; second.nth-- {
		if alone := e.try(t, second); alone.outcome == failed && alone.cause == both.cause {
			return alone
		}
	}
	return both
}
