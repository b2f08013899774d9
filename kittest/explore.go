package kittest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Trial is an operator and the story to put it through.
type Trial struct {
	// Operator runs until ctx ends, and is started again after a crash. What it
	// keeps in memory must be made inside this function, so that a crash loses it.
	Operator func(ctx context.Context, cluster *rest.Config) error
	// Steps are what a user does. The cluster settles after each.
	Steps []func(ctx context.Context, c client.Client) error
	// Check is optional, and is called each time that a step has settled. It is
	// the place to compare the cluster with the fakes of external systems.
	Check func(ctx context.Context, c client.Client) error
	// Ignore is optional, and leaves objects out of the comparison with the clean
	// run: those that rightly depend on history, such as a retained child, which
	// is never made if its parent comes and goes while the operator is down.
	Ignore func(client.Object) bool
}

// Explore runs a trial without faults, and then once for each of these, as
// subtests, every time on a new in-memory cluster and a fake clock:
//
//   - each write is refused, or its reply is lost;
//   - the operator crashes in place of each write, or just after it;
//   - a watch is held back for 65 seconds, or expires and loses its events, from
//     each write and each step on;
//   - the operator crashes, at each write or while idle, and comes back only
//     after the user's next step.
//
// After every step that ends with the operator up, a run must settle, pass
// Check, and match the clean run in which objects exist, their finalizers and
// their conditions' statuses. A failure gives the fault, the writes that led
// there and the -run pattern that repeats it. A fault that never fired is
// skipped, and does not count as survived. A trial with no Check in which the
// operator makes no write proves nothing, and fails.
//
// newTrial is called for every run and makes new fakes of external systems,
// which outlive crashes. Neither they nor the operator may use the network, so
// turn off the manager's metrics server. A crash cuts the operator off from the
// cluster and ends its context, but cannot stop its code: let fakes refuse a
// context that has ended.
func Explore(t *testing.T, opts Options, newTrial func() Trial) {
	t.Helper()
	e := &explorer{opts: opts, newTrial: newTrial}
	faults, err := e.plan(t)
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	counts := map[outcome]int{}
	for _, f := range faults {
		t.Run(f.name(), func(t *testing.T) {
			t.Helper()
			v := e.try(t, f)
			counts[v.outcome]++
			switch v.outcome {
			case untried:
				t.Skip(v.report)
			case failed, stuck:
				t.Errorf("%srun it alone: go test -run '%s'", v.report, runPattern(t.Name()))
			}
		})
		if counts[stuck] > 0 {
			t.Fatal("kittest: no further fault is tried while a run is stuck")
		}
	}
	t.Logf("kittest: of %d faults, %d were survived, %d failed and %d were skipped",
		len(faults), counts[survived], counts[failed], counts[untried])
}

type outcome string

const (
	survived outcome = "survived"
	failed   outcome = "failed"
	untried  outcome = "untried" // the fault never fired, or the user could not go on
	stuck    outcome = "stuck"   // the fake clock stopped
)

type verdict struct {
	outcome outcome
	report  string
}

type explorer struct {
	opts     Options
	newTrial func() Trial
	instant  bool // writes take no fake time
	clean    []phase
}

// plan records the clean run and lists the faults to try.
func (e *explorer) plan(t *testing.T) ([]fault, error) {
	if e.newTrial == nil {
		return nil, errors.New("newTrial is nil")
	}
	if bubble() != "" {
		return nil, errors.New("call Explore outside synctest.Test: it brings its own fake clock")
	}
	first, v := e.execute(t, fault{})
	if v.outcome != survived {
		return nil, errors.New(v.report)
	}
	e.clean = first.phases
	// Otherwise every fault would be blamed for what differs anyway.
	if _, v := e.execute(t, fault{}); v.outcome != survived {
		return nil, fmt.Errorf("a second run without faults went differently; newTrial must share nothing "+
			"between runs, and names may be random only through generateName or a whole UID\n%s", v.report)
	}
	return listFaults(e.clean), nil
}

func (e *explorer) try(t *testing.T, f fault) verdict {
	_, v := e.execute(t, f)
	return v
}

func (e *explorer) execute(t *testing.T, f fault) (*run, verdict) {
	r := &run{explorer: *e, fault: f}
	frozen := r.watchdog.inBubble(t, r.play)
	switch {
	case frozen == nil:
		return r, r.verdict()
	case frozen.onPause && !e.instant:
		t.Log("kittest: the operator writes under a contended mutex, which stops a fake clock; " +
			"writes take no time from here on, so verdicts may depend on the scheduler")
		e.instant = true
		return e.execute(t, f)
	}
	return r, verdict{stuck, fmt.Sprintf("fault: %v\n%v\n", f, frozen)}
}

// runPattern matches one subtest and no other.
func runPattern(name string) string {
	levels := strings.Split(name, "/")
	for i, level := range levels {
		levels[i] = "^" + strings.ReplaceAll(regexp.QuoteMeta(level), "'", ".") + "$"
	}
	return strings.Join(levels, "/")
}
