//go:build unix

package main

import (
	"slices"
	"sync"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func attributesOf(span sdktrace.ReadOnlySpan) map[string]any {
	attributes := map[string]any{}
	for _, a := range span.Attributes() {
		attributes[string(a.Key)] = a.Value.AsInterface()
	}
	return attributes
}

// passesOf returns the root spans of db's finished passes.
func passesOf(db object) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(spans.Ended(), func(span sdktrace.ReadOnlySpan) bool {
		return span.Name() != "reconcile Database" || attributesOf(span)["resource.uid"] != string(db.UID)
	})
}

func TestATraceShowsTheStepsAndTheIndependentOnesOverlap(t *testing.T) {
	r := newRig(t)
	// Each of two writes waits for the other, so the overlap does not depend on timing.
	arrived := map[string]chan struct{}{"secrets": make(chan struct{}), "services": make(chan struct{})}
	for resource, other := range map[string]string{"secrets": "services", "services": "secrets"} {
		r.Inject(kittest.Fault{
			Match: func(req kittest.Request) bool { return req.IsWrite() && req.Resource == resource },
			Before: sync.OnceFunc(func() {
				close(arrived[resource])
				select {
				case <-arrived[other]:
				case <-time.After(time.Minute):
				}
			}),
		})
	}
	r.operate()
	db := r.create(r.shop())
	eventually(t, "the first pass", func() bool { return len(passesOf(db)) > 0 })

	pass := passesOf(db)[0]
	under := map[string]sdktrace.ReadOnlySpan{}
	for _, span := range spans.Ended() {
		if span.Parent().SpanID() == pass.SpanContext().SpanID() {
			under[span.Name()] = span
			t.Logf("%-16s %8v to %8v", span.Name(), span.StartTime().Sub(pass.StartTime()).Round(time.Millisecond), span.EndTime().Sub(pass.StartTime()).Round(time.Millisecond))
		}
	}
	chain := []string{"add finalizer", "step secret", "step role", "step database", "step migration", "save status"}
	for _, name := range append([]string{"step service"}, chain...) {
		if under[name] == nil {
			t.Fatalf("the pass has no span %q", name)
		}
	}
	for i, name := range chain[1:] {
		if under[name].StartTime().Before(under[chain[i]].EndTime()) {
			t.Errorf("%q started before %q had ended", name, chain[i])
		}
	}
	if a, b := under["step secret"], under["step service"]; !a.StartTime().Before(b.EndTime()) || !b.StartTime().Before(a.EndTime()) {
		t.Error("the steps secret and service did not overlap")
	}
	if outcome := attributesOf(under["step migration"])["reconcile.outcome"]; outcome != "pending" || under["step deployment"] != nil {
		t.Errorf("want the migration pending and no span for the deployment; the migration is %v", outcome)
	}
}
