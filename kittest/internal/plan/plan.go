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
