package kittest

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest/internal/judge"
	"github.com/ctrlkit/ctrlkit/kittest/internal/report"
	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Trial is an operator and the story to put it through.
type Trial struct {
	// Operator runs until ctx ends, and is started again after a crash. What it
	// keeps in memory must be made inside this function, so that a crash loses it.
	Operator func(ctx context.Context, cluster *rest.Config) error
	// Steps are what a user does. The cluster settles after each, unless it is a [Within].
	Steps []func(ctx context.Context, c client.Client) error
	// Check is optional, and is called each time that a step has settled. It is
	// the place to compare the cluster with the fakes of external systems.
	Check func(ctx context.Context, c client.Client) error
	// Ignore is optional, and leaves objects out of the comparison with the clean
	// run: those that rightly depend on history, such as a record of each attempt.
	Ignore func(client.Object) bool
	// Outside is optional. The calls that the fakes make through it meet the same faults as writes.
	Outside *Outside
	// Normalize is optional. It removes from a copy of each object what rightly
	// depends on history, such as a count of retries, before runs are compared. A
	// change that it removes does not keep the cluster from settling.
	Normalize func(*unstructured.Unstructured)
	// Budget is optional, and in real time. Once it is spent no further fault is
	// tried, and the trial passes on those that were. The most telling come first.
	Budget time.Duration
}

// Explore runs a trial without faults, and then once for each of these, as
// subtests, every time on a new in-memory cluster and a fake clock:
//
//   - each write, or call to Outside, is refused, or its reply is lost;
//   - the operator crashes in place of each write or call, or just after it;
//   - a watch is held back for 65 seconds, or expires and loses its events, from
//     each write and each step on;
//   - the operator crashes, at each write or while idle, and comes back only
//     after the user's next step;
//   - the user's next step arrives at each write, with the operator up;
//   - someone deletes each object that the operator has made;
//   - the operator restarts after each step, and a lagging API server shows it its
//     own kind in each version of the step before;
//   - a fixed sample of two faults in one run.
//
// After every step that ends with the operator up, a run must settle, pass
// Check, and match the clean run in which objects exist and in all their fields,
// but for values that differ between clean runs. Nothing may have been made or
// deleted more often. A run in which the operator missed a state may instead
// match a run without faults that skips that state. A panic fails any run.
//
// The clean run itself fails if every pass for an object logs an error, if the
// operator makes children for an owner that has gone, or if it makes no write
// in a trial with no Check.
//
// Faults of every kind and step come early, and each new failure is printed at
// once. The report groups failures by cause, gives for each the shortest story
// and the -run pattern that repeats it, and shows what the clean run reached. A
// fault that never fired is skipped, and does not count as survived. If the test's
// deadline comes before the last fault, or -run matches none, the test fails.
//
// newTrial is called for every run and makes new fakes of external systems,
// which outlive crashes. Neither they nor the operator may use the network;
// [Manager] makes a manager that does not. A crash cuts the operator off from the
// cluster and from Outside and ends its context, but cannot stop its code: let
// other fakes refuse a context that has ended.
func Explore(t *testing.T, opts Options, newTrial func() Trial) {
	t.Helper()
	start := time.Now()
	j, err := newJudge(t, opts, newTrial)
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	limits := report.Limits{Deadline: j.Deadline()}
	if j.Budget > 0 {
		limits.Budget = start.Add(j.Budget)
	}
	found := report.New(j.Plan, limits, os.Stdout)
	if found.Clean(t, j.Clean) {
		tryFaults(t, j, found)
	}
	found.Summarize(t, j.Reached(), j.Masked())
}

func tryFaults(t *testing.T, j *judge.Judge, found *report.Findings) {
	t.Helper()
	for _, turn := range j.Plan.Turns() {
		first := turn.Fault
		if !turn.Pairs {
			found.Try(t, first, func(t *testing.T) judge.Verdict { return j.Try(t, first) })
			continue
		}
		found.After(t, first, func(t *testing.T) {
			t.Helper()
			for _, second := range j.Seconds(t, first) {
				found.Try(t, second, func(t *testing.T) judge.Verdict { return j.TryBoth(t, first, second) })
			}
		})
	}
}

// lastMoment leaves time to print the report before go test ends the process. It is zero if there is no deadline.
func lastMoment(t *testing.T) time.Time {
	deadline, ok := t.Deadline()
	if !ok {
		return time.Time{}
	}
	return deadline.Add(-min(max(time.Until(deadline)/20, 2*time.Second), 15*time.Second))
}

// newJudge makes the runs without faults.
func newJudge(t *testing.T, opts Options, newTrial func() Trial) (*judge.Judge, error) {
	if newTrial == nil {
		return nil, errors.New("newTrial is nil")
	}
	if testbed.Bubble() != "" {
		return nil, errors.New("call Explore outside synctest.Test: it brings its own fake clock")
	}
	holdToRole, err := shareRole(t, &opts)
	if err != nil {
		return nil, err
	}
	opts.CRDs = withoutDescriptions(opts.CRDs)
	return judge.New(t, run.Setup{
		Workloads: opts.Workloads,
		Deadline:  lastMoment(t),
		Builtin: func(group string) bool {
			return builtinScheme().IsGroupRegistered(group) || group == apiextensionsv1.GroupName
		},
		NewTrial: func() run.Trial { return newTrial().forRun() },
		NewCluster: func(variation int, repeatable bool) (*testbed.Cluster, error) {
			c, err := newInMemory(opts, tuning{variation: variation, repeatable: repeatable, slowNamespaces: true})
			if err != nil {
				return nil, err
			}
			holdToRole(c)
			return c.testbed(), nil
		},
	})
}

func (t Trial) forRun() run.Trial {
	trial := run.Trial{Operator: t.Operator, Steps: t.Steps, Check: t.Check, Ignore: t.Ignore, Normalize: t.Normalize, Budget: t.Budget}
	if t.Outside != nil {
		trial.Outside = &t.Outside.line
	}
	return trial
}
