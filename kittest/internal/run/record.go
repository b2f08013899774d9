// Package run puts an operator through a trial once, on a fake clock and under
// the faults that it is given, and records what happened. It compares nothing.
package run

import (
	"context"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/plan"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Trial is kittest.Trial, where the fields are documented.
type Trial struct {
	Operator  func(context.Context, *rest.Config) error
	Steps     []func(context.Context, client.Client) error
	Check     func(context.Context, client.Client) error
	Ignore    func(client.Object) bool
	Normalize func(*unstructured.Unstructured)
	Outside   *Outside
	Budget    time.Duration
}

// Setup is what the runs of one trial share.
type Setup struct {
	NewTrial func() Trial
	// NewCluster is called inside the run's bubble. See Script for variation, and wire.Tap for repeatable.
	NewCluster func(variation int, repeatable bool) (*testbed.Cluster, error)
	Builtin    func(group string) bool
	Deadline   time.Time     // on the real clock, at which a run is given up; optional
	Workloads  bool          // stand-ins write the status of workloads
	Instant    bool          // writes take no fake time
	Names      compare.Names // the parts of names that vary
	Clean      []Phase       // nil until the clean runs are over
}

// A Script says how one run is to go.
type Script struct {
	Faults    []plan.Fault
	Variation int  // above 0, the run has other UIDs, versions and times
	Hurried   bool // it may cut short the waits in which the clean run saw nothing new
	Unchecked bool // Trial.Check is not called
}

// A Record is what happened in a run.
type Record struct {
	Script Script
	Frozen *Frozen // if it is set, nothing below is known

	Phases    []Phase   // by step, as far as the run got
	Err       error     // what ended it early
	Forbidden bool      // Err is about a rule that the role lacks
	Hurried   bool      // some wait was cut short
	Timed     bool      // some step bounded its own time
	Idle      bool      // the operator made no write, and the trial has no Check
	Unmended  []Failing // that no later step has put right
	Budget    time.Duration
	NamesUsed sets.Set[string]

	run *run
}

// Play makes one run.
func Play(t *testing.T, setup Setup, script Script) *Record {
	r := &run{Setup: setup, script: script}
	r.names.varying = setup.Names
	for _, f := range script.Faults {
		r.faults = append(r.faults, &armed{Fault: f})
	}
	if frozen := r.watchdog.inBubble(t, setup.Deadline, r.play); frozen != nil {
		return &Record{Script: script, Frozen: frozen}
	}
	return &Record{
		Script: script, Phases: r.phases, Err: r.err, Forbidden: r.forbidden, Timed: r.timed, Hurried: r.hurried, NamesUsed: r.namesUsed, run: r,
		Unmended: r.passes.neverMended(), Budget: r.trial.Budget,
		Idle: r.trial.Check == nil && !slices.ContainsFunc(r.requests, wire.Request.IsWrite),
	}
}

// Story tells what happened up to the end of a step, or of the run if that came first.
// It leaves out the steps before the first fault, which went as in the clean run.
func (r *Record) Story(step int) string {
	if r.run.cluster == nil {
		return ""
	}
	until := r.run.story.mark(len(r.run.requests))
	if step < len(r.Phases) {
		until = r.Phases[step].told
	}
	var from mark
	if faults := r.Script.Faults; len(faults) > 0 && faults[0].Step > 0 && faults[0].Step <= min(step, len(r.Phases)) {
		from = r.Phases[faults[0].Step-1].told
	}
	return r.run.story.tell(r.run.requests, from, until, &r.run.names)
}

// Struck reports whether every fault had fired by the end of a step.
func (r *Record) Struck(step int) bool {
	return !slices.ContainsFunc(r.run.faults, func(f *armed) bool { return !f.fired.Load() || f.Step > step })
}

// Aftermath returns, by step, the writes that followed a run's only fault.
func (r *Record) Aftermath() (writes [][]plan.Write) {
	if len(r.run.faults) != 1 {
		return nil
	}
	struck := r.run.faults[0].at.Load()
	for _, p := range r.Phases {
		writes = append(writes, slices.DeleteFunc(slices.Clone(p.Writes), func(w plan.Write) bool { return int64(w.Index) < struck }))
	}
	return writes
}
