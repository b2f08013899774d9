// Package plan decides which faults Explore tries, from what a run without faults did.
package plan

import (
	"maps"
	"slices"
	"strings"
)

// A Step is what a run did in one step of its trial.
type Step struct {
	Writes  []Write         // those that are worth a fault
	Watched map[string]bool // the resources whose watches brought events
	Echoes  map[string]bool // those with no event before the operator's first write to them
	Made    []string        // the keys of the new objects that someone may delete
	Changes map[string]int  // how often the objects of each of the operator's own resources changed
	Bounded bool            // the step set its own time
}

// A Write is a request of the operator that changes something.
type Write struct {
	Target, Resource string
	Nth              int  // among the step's writes with that target, from 1
	Index            int  // among the run's requests
	DuringStep       bool // the user had not finished the step
}

// A Plan is the faults for one trial.
type Plan struct {
	// Faults are to be tried one at a time.
	Faults []Fault

	clean   []Step
	leaders int // of pairs
}

// New plans from the steps of the clean run, of which the first is the operator's start.
func New(clean []Step) *Plan {
	p := &Plan{clean: clean}
	for step := range clean {
		p.Faults = append(p.Faults, p.faultsIn(step)...)
	}
	for _, f := range p.Faults {
		if f.LeadsAPair() {
			p.leaders++
		}
	}
	return p
}

func (p *Plan) faultsIn(step int) (faults []Fault) {
	did := p.clean[step]
	if step > 0 {
		faults = append(faults, Fault{Mishap: Downtime, Step: step})
		for _, resource := range slices.Sorted(maps.Keys(did.Watched)) {
			if did.Echoes[resource] {
				continue // the faults at that write are the same
			}
			faults = append(faults,
				Fault{Mishap: WatchHeld, Step: step, Resource: resource},
				Fault{Mishap: WatchExpired, Step: step, Resource: resource})
		}
	}
	faults = append(faults, p.staleRestarts(step)...)
	for _, key := range did.Made {
		faults = append(faults, Fault{Mishap: Deleted, Step: step, Object: key})
	}
	for _, w := range did.Writes {
		mishaps := slices.Clone(writeMishaps)
		if did.Watched[w.Resource] {
			mishaps = append(mishaps, WatchHeld, WatchExpired)
		}
		if step < len(p.clean)-1 {
			mishaps = append(mishaps, DowntimeAt, DowntimeAfter)
			if !w.DuringStep {
				mishaps = append(mishaps, Overtaken)
			}
		}
		for _, m := range mishaps {
			faults = append(faults, w.fault(m, step))
		}
	}
	// Concurrent writes come in any order, and the subtests should not.
	slices.SortStableFunc(faults, func(a, b Fault) int { return strings.Compare(a.Write, b.Write) })
	return faults
}

// staleRestarts go back to each version of the step before, or to an even spread of very many.
func (p *Plan) staleRestarts(step int) (faults []Fault) {
	const most = 16
	if step == 0 || p.clean[step].Bounded {
		return nil
	}
	before, now := p.clean[step-1].Changes, p.clean[step].Changes
	for _, resource := range slices.Sorted(maps.Keys(now)) {
		versions := max(1, before[resource])
		tried := min(versions, most)
		for i := range tried {
			nth := 1 + i*(versions-1)/max(1, tried-1)
			if nth > 1 || now[resource] > 0 { // or else that version is still the newest
				faults = append(faults, Fault{Mishap: StaleRestart, Step: step, Resource: resource, Nth: nth})
			}
		}
	}
	return faults
}

// Between returns the faults of a's mishap at the writes that the clean run made between those of a and b, in their common step.
func (p *Plan) Between(a, b Fault) (faults []Fault) {
	writes := p.clean[a.Step].Writes
	index := func(f Fault) int {
		// The second of a pair may strike a repeat that the clean run does not have.
		nth := min(f.Nth, p.lastOf(f))
		return slices.IndexFunc(writes, func(w Write) bool { return w.Target == f.Write && w.Nth == nth })
	}
	from, to := index(a), index(b)
	for i := min(from, to) + 1; i < max(from, to); i++ {
		faults = append(faults, writes[i].fault(a.Mishap, a.Step))
	}
	return faults
}
