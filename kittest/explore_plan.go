package kittest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
)

// An explorer knows how a trial goes without faults, and judges runs with faults by that.
type explorer struct {
	opts     Options
	newTrial func() Trial
	instant  bool // writes take no fake time
	varied   bool // runs without faults are repeated with other UIDs, versions and times
	hurried  bool // the operator polls, and runs wait for no more than two of its cycles
	names    compare.Names
	clean    []phase
	expected course

	skipping   map[fault]course // what the runs that skip a state led to; nil where there can be none
	verdicts   map[fault]verdict
	firstOfTwo []fault
}

// A course is what runs without faults led to in each step. It is nil for a step that was not judged.
type course []compare.Expected

// variations is how many varied runs show what is arbitrary. With only one, a
// value that takes few forms would too often agree by chance.
const variations = 3

// plan records the clean run and lists the single faults to try.
func (e *explorer) plan(t *testing.T) ([]fault, error) {
	if e.newTrial == nil {
		return nil, errors.New("newTrial is nil")
	}
	if bubble() != "" {
		return nil, errors.New("call Explore outside synctest.Test: it brings its own fake clock")
	}
	e.skipping, e.verdicts = map[fault]course{}, map[fault]verdict{}
	e.opts.CRDs = withoutDescriptions(e.opts.CRDs)
	runs, err := e.cleanRuns(t)
	if err != nil {
		return nil, err
	}
	if names := compare.LearnNames(runs[0].namesUsed, runs[1].namesUsed); e.varied && names.Vary() {
		e.names = names
		if runs, err = e.cleanRuns(t); err != nil {
			return nil, err
		}
	}
	e.clean, e.expected = runs[0].phases, courseOf(runs)
	// Otherwise every fault would be blamed for what differs anyway.
	for _, r := range runs[1:] {
		if err := e.expected.admits(r); err != nil {
			return nil, unrepeatable(r.reportOf(err))
		}
	}
	if slices.ContainsFunc(e.clean, func(p phase) bool { return p.cycle > 0 }) {
		// An operator may poll for a while and then act, which a hurried run would miss.
		_, v := e.execute(t, script{hurried: true})
		e.hurried = v.outcome == survived
	}
	faults := listFaults(e.clean, runs[0].trial.Thorough)
	if runs[0].trial.Thorough {
		e.firstOfTwo = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.leadsAPair() })
	}
	return faults, nil
}

func (e *explorer) cleanRuns(t *testing.T) ([]*run, error) {
	first, v := e.execute(t, script{first: true})
	if v.outcome != survived {
		return nil, errors.New(v.report)
	}
	e.varied = first.trial.Thorough || first.timed
	scripts := []script{{}}
	if e.varied {
		scripts = variedScripts(variations)
	}
	runs := []*run{first}
	for _, s := range scripts {
		r, v := e.execute(t, s)
		if v.outcome == survived && len(r.phases) != len(first.phases) {
			v = verdict{outcome: failed, report: errOtherSteps.Error()}
		}
		if v.outcome != survived {
			return nil, unrepeatable(v.report)
		}
		runs = append(runs, r)
	}
	return runs, nil
}

func variedScripts(n int, faults ...fault) (scripts []script) {
	for i := range n {
		scripts = append(scripts, script{variation: i + 1, faults: faults, model: true})
	}
	return scripts
}

func unrepeatable(report string) error {
	return fmt.Errorf("a second run without faults went differently; newTrial must share nothing between runs, "+
		"and without Thorough names may be random only through generateName or a whole UID\n%s", report)
}

func courseOf(runs []*run) course {
	c := make(course, len(runs[0].phases))
	for step, p := range runs[0].phases {
		var others []compare.Snapshot
		for _, r := range runs[1:] {
			others = append(others, r.phases[step].state)
		}
		if p.state != nil {
			c[step] = compare.Expect(p.state, others...)
		}
	}
	return c
}

// admits returns the first way in which a finished run departs from c.
func (c course) admits(r *run) error {
	for step, p := range r.phases {
		if differences := c[step].Differences(p.state, false); len(differences) > 0 {
			return fmt.Errorf("after %s, %w", stepName(step), mismatch(differences))
		}
	}
	return nil
}

func (e *explorer) masked() map[string][]string { return compare.Masked(e.expected...) }

// try gives the verdict on a single fault.
func (e *explorer) try(t *testing.T, f fault) verdict {
	if _, known := e.verdicts[f]; !known {
		e.verdicts[f] = e.judge(t, f)
	}
	return e.verdicts[f]
}

// judge takes the cheapest way to a verdict. A failure stands only once the run
// has had its full time, and has been compared with the runs that skip a state.
func (e *explorer) judge(t *testing.T, faults ...fault) verdict {
	attempt := func(hurried bool) verdict {
		s := script{faults: faults, hurried: hurried}
		for _, skip := range faults[0].skips() {
			if c := e.skipping[skip]; c != nil {
				s.alternatives = append(s.alternatives, c)
			}
		}
		_, v := e.execute(t, s)
		return v
	}
	v := attempt(e.hurried)
	if v.differs && e.learnSkips(t, faults[0]) {
		v = attempt(e.hurried)
	}
	// More time may bring a write that has not come, but no event into a hold that is over.
	atWatch := faults[0].mishap == watchHeld || faults[0].mishap == watchExpired
	if e.hurried && (v.outcome == failed || (v.neverFired && !atWatch)) {
		if v = attempt(false); v.differs && e.learnSkips(t, faults[0]) {
			v = attempt(false)
		}
	}
	return v
}

// learnSkips makes the runs that skip what f can hide, and reports whether that taught anything new.
func (e *explorer) learnSkips(t *testing.T, f fault) (learned bool) {
	for _, skip := range f.skips() {
		if _, known := e.skipping[skip]; !known {
			e.skipping[skip] = e.courseWith(t, skip)
			learned = learned || e.skipping[skip] != nil
		}
	}
	return learned
}

// courseWith returns nil if the trial cannot skip that state, as when a step needs the operator.
func (e *explorer) courseWith(t *testing.T, skip fault) course {
	scripts := []script{{faults: []fault{skip}, model: true}}
	if e.varied {
		scripts = append(scripts, variedScripts(1, skip)...)
	}
	var runs []*run
	for _, s := range scripts {
		r, v := e.execute(t, s)
		if v.outcome != survived {
			return nil
		}
		runs = append(runs, r)
	}
	return courseOf(runs)
}

func (e *explorer) execute(t *testing.T, s script) (*run, verdict) {
	r := e.newRun(s)
	frozen := r.watchdog.inBubble(t, r.play)
	switch {
	case frozen == nil:
		return r, r.verdict()
	case frozen.onPause && !e.instant:
		t.Log("kittest: the operator writes under a contended mutex, which stops a fake clock; " +
			"writes take no time from here on, so verdicts may depend on the scheduler")
		e.instant = true
		return e.execute(t, s)
	}
	return r, verdict{outcome: stuck, cause: "the fake clock has stopped", report: fmt.Sprintf("fault: %s\n%v\n", describeFaults(s.faults), frozen)}
}

func (e *explorer) newRun(s script) *run {
	r := &run{script: s, opts: e.opts, newTrial: e.newTrial, instant: e.instant, clean: e.clean, expected: e.expected}
	r.names.varying = e.names
	for _, f := range s.faults {
		r.faults = append(r.faults, &armed{fault: f})
	}
	return r
}
