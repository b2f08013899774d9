package run

import (
	"slices"
	"sync"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// A Phase is what a run did in one step, and what that led to.
type Phase struct {
	plan.Step
	State    compare.Snapshot // nil if the operator did not see the step through
	Churn    compare.Churn
	Own      []string // the keys of the objects that the operator is for; only in a clean run
	Standard []string // those of the objects that every cluster has; only in a clean run
	Orphans  []string // the keys of what the operator made for an owner that it knew to have gone
	Failing  []Failing
	CheckErr error
	Cycle    time.Duration // above 0 if the operator polls; see rhythm.cycle
	Silent   bool          // it did nothing while the step was watched for changes; only in a clean run
	End      int           // how many requests had been sent by its end

	events    map[string]int // by resource, how many the watches had brought by its end
	overtaken bool           // the next step cut it short
	places    []wire.Place   // where objects were looked for
	told      mark
}

// A recording becomes a phase.
type recording struct {
	run              *run
	step             int
	from, taken      int // requests before the step, and by the time that the user had taken it
	deletesBefore    int
	eventsBefore     map[string]int
	observer         *wire.Injection
	bound            time.Duration
	begunAt, takenAt time.Time
	deletedAtRest    bool // the user deleted something, and the operator did not write meanwhile or just before

	mu     sync.Mutex
	echoes map[string]bool
	times  []time.Time // of the writes
}

func (r *run) record(step int) *recording {
	tap := r.cluster.Tap
	if r.Clean != nil {
		// The clean run may have written a kind that this one only should have.
		r.cluster.Footprint.Include(r.Clean[step].places)
	}
	rec := &recording{run: r, step: step, begunAt: time.Now(), deletesBefore: r.history.usersDeletes(), from: tap.Len(), eventsBefore: tap.Events(), echoes: map[string]bool{}}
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
	rec.taken, rec.takenAt, rec.bound = rec.run.cluster.Tap.Len(), time.Now(), bound
	last := rec.run.lastWrite.Load()
	rec.deletedAtRest = rec.run.history.usersDeletes() > rec.deletesBefore && (last == nil || last.Before(rec.begunAt.Add(-time.Second)))
}

func (rec *recording) phase() Phase {
	r, tap := rec.run, rec.run.cluster.Tap
	rec.observer.Remove()
	rec.mu.Lock()
	defer rec.mu.Unlock()
	p := Phase{Step: plan.Step{Echoes: rec.echoes, Watched: map[string]bool{}, Bounded: rec.bound > 0}, events: tap.Events(), End: tap.Len(), places: r.cluster.Footprint.Places()}
	p.overtaken = slices.ContainsFunc(r.faults, func(f *armed) bool { return f.Mishap == plan.Overtaken && f.Step == rec.step })
	p.Silent = rec.step > 0 && !p.Bounded && r.rhythm.silent()
	if cycle := r.rhythm.cycle(); !p.Bounded && rec.step > 0 {
		p.Cycle = cycle
	}
	for resource, events := range p.events {
		if events > rec.eventsBefore[resource] && resource != "events" && resource != "leases" {
			p.Watched[resource] = true
		}
	}
	if r.Clean == nil {
		p.Changes = map[string]int{}
		for _, resource := range r.history.own(r.Builtin) {
			p.Changes[resource] = len(versions(r.history.of(resource)[rec.eventsBefore[resource]:p.events[resource]]))
		}
	}
	p.Writes = rec.writes(p.Cycle)
	return p
}

// writes leaves out the repeats of an operator that never rests, and what comes
// too late in a bounded step for the operator to recover.
func (rec *recording) writes(cycle time.Duration) (writes []plan.Write) {
	const alike, perTargetWhenBounded = 3, 6
	type content struct{ target, body string }
	r := rec.run
	if r.Clean != nil {
		cycle = r.Clean[rec.step].Cycle
	}
	nth, identical, times := map[string]int{}, map[content]int{}, rec.times
	for i, req := range r.cluster.Tap.Requests(rec.from) {
		if !req.IsWrite() || len(times) == 0 {
			continue
		}
		elapsed, idle := times[0].Sub(rec.takenAt), time.Since(times[0]) < testbed.FakePace.Quiet
		times = times[1:]
		stable := r.names.stable(req)
		r.namesUsed.Insert(stable.Namespace, stable.Name)
		w := plan.Write{Target: r.names.target(req), Resource: req.Resource, Index: rec.from + i, DuringStep: rec.from+i < rec.taken}
		nth[w.Target]++
		identical[content{w.Target, req.Body}]++
		w.Nth = nth[w.Target]
		repeats := identical[content{w.Target, req.Body}]
		switch {
		case repeats > alike:
		case cycle > 0 && elapsed > cycle/2 && w.Nth > 1 && (repeats > 1 || idle):
		case rec.bound > 0 && (w.Nth > perTargetWhenBounded || elapsed > max(rec.bound/2, rec.bound-testbed.FakePace.Lead)):
		default:
			writes = append(writes, w)
		}
	}
	return writes
}
