package kittest

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
	// Thorough compares objects whole, and tries the further faults that [Explore] lists.
	// A deleted namespace then takes seconds to go, as on a real cluster.
	Thorough bool
	// Normalize is optional. It removes from a copy of each object what rightly
	// depends on history, such as a count of retries, before runs are compared. A
	// change that it removes does not keep the cluster from settling.
	Normalize func(*unstructured.Unstructured)
}

// Explore runs a trial without faults, and then once for each of these, as
// subtests, every time on a new in-memory cluster and a fake clock:
//
//   - each write, or call to Outside, is refused, or its reply is lost;
//   - the operator crashes in place of each write or call, or just after it;
//   - a watch is held back for 65 seconds, or expires and loses its events, from
//     each write and each step on;
//   - the operator crashes, at each write or while idle, and comes back only
//     after the user's next step.
//
// Thorough adds these:
//
//   - the user's next step arrives at each write, with the operator up;
//   - someone deletes each object that the operator has made;
//   - a fixed sample of two faults in one run.
//
// After every step that ends with the operator up, a run must settle, pass
// Check, and match the clean run in which objects exist, their finalizers and
// their conditions' statuses. Under Thorough it must match in all their fields,
// but for values that differ between clean runs. A run in which the operator
// missed a state may instead match a run without faults that skips that state.
// A panic fails any run.
//
// The report groups failures by cause, and gives for each the shortest story
// and the -run pattern that repeats it. A fault that never fired is skipped, and
// does not count as survived. A trial with no Check in which the operator makes
// no write proves nothing, and fails.
//
// newTrial is called for every run and makes new fakes of external systems,
// which outlive crashes. Neither they nor the operator may use the network;
// [Manager] makes a manager that does not. A crash cuts the operator off from the
// cluster and from Outside and ends its context, but cannot stop its code: let
// other fakes refuse a context that has ended.
func Explore(t *testing.T, opts Options, newTrial func() Trial) {
	t.Helper()
	e := &explorer{opts: opts, newTrial: newTrial}
	faults, err := e.plan(t)
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	found := &findings{counts: map[outcome]int{}}
	for _, f := range faults {
		found.subtest(t, f.name(), func(t *testing.T) verdict { return e.try(t, f) })
	}
	for _, first := range e.firstOfTwo {
		found.group(t, "after_"+first.name(), func(t *testing.T) {
			t.Helper()
			for _, second := range e.secondFaults(t, first) {
				found.subtest(t, second.name(), func(t *testing.T) verdict { return e.tryBoth(t, first, second) })
			}
		})
	}
	found.report(t, e.masked())
}
