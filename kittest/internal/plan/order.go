package plan

import (
	"cmp"
	"hash/crc32"
	"slices"
)

// A Turn is a fault to try alone or, with Pairs, the sample of second faults after it.
type Turn struct {
	Fault Fault
	Pairs bool
}

// byYield has the mishaps that most often show a bug first.
var byYield = []Mishap{Refused, CrashAfter, StaleRestart, Downtime, Deleted, WatchHeld, DowntimeAfter, Overtaken, ReplyLost, CrashBefore, WatchExpired, DowntimeAt}

// Turns puts everything in the order in which it is tried. Each round takes one fault
// of every mishap from every step, so that a run which is cut short has seen some of each.
func (p *Plan) Turns() []Turn {
	type pile struct{ mishap, step int }
	piles := map[pile][]Turn{}
	for _, f := range p.Faults {
		alone := pile{slices.Index(byYield, f.Mishap), f.Step}
		piles[alone] = append(piles[alone], Turn{Fault: f})
		if pairs := (pile{len(byYield), f.Step}); f.LeadsAPair() {
			piles[pairs] = append(piles[pairs], Turn{Fault: f, Pairs: true})
		}
	}
	type place struct {
		Turn
		round, lap, mishap int
	}
	var places []place
	for pile, turns := range piles {
		// A repeat of a write tells less than its first time. The lot makes each pile begin at another object.
		slices.SortStableFunc(turns, func(a, b Turn) int {
			return cmp.Or(max(1, a.Fault.Nth)-max(1, b.Fault.Nth), cmp.Compare(lot(a.Fault), lot(b.Fault)))
		})
		for round, turn := range turns {
			if turn.Pairs {
				round *= 4 // they are several runs, and most bugs need only one fault
			}
			// Within a round, the step changes with the mishap.
			places = append(places, place{turn, round, (pile.step + pile.mishap) % len(p.clean), pile.mishap})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(a.round-b.round, a.lap-b.lap, a.mishap-b.mishap) })
	turns := make([]Turn, len(places))
	for i, place := range places {
		turns[i] = place.Turn
	}
	return turns
}

// lot orders faults as if by chance, but alike in every run.
func lot(faults ...Fault) uint32 {
	var names string
	for _, f := range faults {
		names += f.Name()
	}
	return crc32.ChecksumIEEE([]byte(names))
}
