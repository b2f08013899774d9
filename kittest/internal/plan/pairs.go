package plan

import (
	"cmp"
	"slices"
)

// pairBudget is about how many runs with two faults a trial gets, or two for each first fault if that is more.
const pairBudget = 128

// LeadsAPair reports whether the operator is left to recover from f within its step.
func (f Fault) LeadsAPair() bool {
	return f.Mishap == Deleted || slices.Contains(writeMishaps, f.Mishap)
}

// Seconds samples the faults that can follow first, given the writes after it by
// step. It goes by that one run alone, so that -run finds the same sample.
func (p *Plan) Seconds(first Fault, aftermath [][]Write) []Fault {
	var candidates []Fault
	for step, writes := range aftermath {
		for _, w := range writes {
			for _, m := range writeMishaps {
				candidates = append(candidates, w.fault(m, step))
			}
		}
	}
	slices.SortFunc(candidates, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(p.rank(first, a), p.rank(first, b)), cmp.Compare(lot(first, a), lot(first, b)))
	})
	share := max(2, pairBudget/p.leaders)
	// No single fault reaches a novel write, so two of them get every mishap.
	for share < min(len(candidates), 2*len(writeMishaps)) && p.rank(first, candidates[share]) == atNovelWrite {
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

func (p *Plan) rank(first, second Fault) rank {
	switch last := p.lastOf(second); {
	case last == 0:
		return atNovelWrite
	case second.Nth > last && second.Mishap == Refused:
		return refusedAgain
	case second.Nth > last, second.Step == first.Step && second.Mishap == Refused:
		return duringRecovery
	}
	return anywhere
}

// lastOf returns the number of the last write like f's that the clean run offers for a fault, or 0.
func (p *Plan) lastOf(f Fault) (nth int) {
	for _, w := range p.clean[f.Step].Writes {
		if w.Target == f.Write {
			nth = max(nth, w.Nth)
		}
	}
	return nth
}

// Alone returns the single faults that are like the second of a pair, the likest first.
func (p *Plan) Alone(second Fault) (faults []Fault) {
	for second.Nth = min(second.Nth, p.lastOf(second)); second.Nth > 0; second.Nth-- {
		faults = append(faults, second)
	}
	return faults
}
