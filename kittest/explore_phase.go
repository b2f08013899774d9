package kittest

import (
	"slices"
	"sync"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// A phase is what a run did in one step.
type phase struct {
	writes    []write         // those that are worth a fault
	watched   map[string]bool // the resources whose watches brought events
	echoes    map[string]bool // those with no event before the operator's first write to them
	cycle     time.Duration   // see rhythm.cycle
	bounded   bool            // the step set its own time
	overtaken bool            // the next step cut it short
	end       int             // how many requests had been sent by its end

	places []wire.Place     // where objects were looked for
	state  compare.Snapshot // nil if the step was not judged
	made   []string         // the keys of the new objects that someone may delete
}

type write struct {
	target, resource string
	nth              int  // among the step's writes with that target, from 1
	index            int  // among the run's requests
	duringStep       bool // the user had not finished the step
}

// A recording becomes a phase.
type recording struct {
	run          *run
	step         int
	from, taken  int // requests before the step, and by the time that the user had taken it
	eventsBefore map[string]int
	observer     *wire.Injection
	bound        time.Duration
	takenAt      time.Time

	mu     sync.Mutex
	echoes map[string]bool
	times  []time.Time // of the writes
}

func (r *run) record(step int) *recording {
	tap := &r.cluster.tap
	if r.clean != nil {
		// The clean run may have written a kind that this one only should have.
		r.cluster.footprint.Include(r.clean[step].places)
	}
	rec := &recording{run: r, step: step, from: tap.Len(), eventsBefore: tap.Events(), echoes: map[string]bool{}}
	rec.observer = tap.Inject(wire.Fault{Match: func(req wire.Request) bool {
		if req.IsWrite() {
			rec.mu.Lock()
			defer rec.mu.Unlock()
			rec.times = append(rec.times, time.Now())
			if _, seen := rec.echoes[req.Resource]; !seen {
				rec.echoes[req.Resource] = tap.Events()[req.Resource] == rec.eventsBefore[req.Resource]
			}
		}
		return false
	}})
	return rec
}

func (rec *recording) stepTaken(bound time.Duration) {
	rec.taken, rec.takenAt, rec.bound = rec.run.cluster.tap.Len(), time.Now(), bound
}

func (rec *recording) phase() phase {
	r, tap := rec.run, &rec.run.cluster.tap
	rec.observer.Remove()
	rec.mu.Lock()
	defer rec.mu.Unlock()
	p := phase{echoes: rec.echoes, watched: map[string]bool{}, bounded: rec.bound > 0, end: tap.Len(), places: r.cluster.footprint.Places()}
	p.overtaken = slices.ContainsFunc(r.faults, func(f *armed) bool { return f.mishap == overtaken && f.step == rec.step })
	if cycle := r.rhythm.cycle(); !p.bounded && rec.step > 0 {
		p.cycle = cycle
	}
	for resource, events := range tap.Events() {
		if events > rec.eventsBefore[resource] && resource != "events" && resource != "leases" {
			p.watched[resource] = true
		}
	}
	p.writes = rec.writes(p.cycle)
	return p
}

// writes leaves out the repeats of an operator that never rests, and what comes
// too late in a bounded step for the operator to recover.
func (rec *recording) writes(cycle time.Duration) (writes []write) {
	const alike, perTargetWhenBounded = 3, 6
	type content struct{ target, body string }
	r := rec.run
	if r.clean != nil {
		cycle = r.clean[rec.step].cycle
	}
	nth, identical, times := map[string]int{}, map[content]int{}, rec.times
	for i, req := range r.cluster.tap.Requests(rec.from) {
		if !req.IsWrite() || len(times) == 0 {
			continue
		}
		elapsed, idle := times[0].Sub(rec.takenAt), time.Since(times[0]) < fakePace.quiet
		times = times[1:]
		stable := r.names.stable(req)
		r.namesUsed.Insert(stable.Namespace, stable.Name)
		w := write{target: r.names.target(req), resource: req.Resource, index: rec.from + i, duringStep: rec.from+i < rec.taken}
		nth[w.target]++
		identical[content{w.target, req.Body}]++
		w.nth = nth[w.target]
		repeats := identical[content{w.target, req.Body}]
		switch {
		case repeats > alike:
		case cycle > 0 && elapsed > cycle/2 && w.nth > 1 && (repeats > 1 || idle):
		case rec.bound > 0 && (w.nth > perTargetWhenBounded || elapsed > max(rec.bound/2, rec.bound-fakePace.lead)):
		default:
			writes = append(writes, w)
		}
	}
	return writes
}

// aftermath returns, by step, the writes that followed a run's only fault.
func (r *run) aftermath() (writes [][]write) {
	if len(r.faults) != 1 || !r.trial.Thorough {
		return nil
	}
	for _, p := range r.phases {
		writes = append(writes, slices.DeleteFunc(p.writes, func(w write) bool { return int64(w.index) < r.faults[0].at.Load() }))
	}
	return writes
}
