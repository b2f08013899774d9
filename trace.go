package ctrlkit

import (
	"slices"

	"go.opentelemetry.io/otel/trace"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// This file tells a trace why a pass has run, and how it has ended.

// originOf describes an event for the trace of the pass that it causes, or returns nil if there are no traces.
func (e *engine[T]) originOf(kind string, event view.Event) *queue.Origin {
	if event.Initial || !e.traced.Load() {
		return nil
	}
	origin := &queue.Origin{Kind: kind, Key: client.ObjectKeyFromObject(event.Object()), Version: event.Version()}
	origin.IsDelete = event.New == nil || event.Old != nil && !object.Terminating(event.Old) && object.Terminating(event.New)
	if !origin.IsDelete {
		origin.Manager = object.LastManager(event.Old, event.New)
	}
	return origin
}

// wholeOriginOf is originOf for an event that has all of another object, and so tells what has changed.
func (e *engine[T]) wholeOriginOf(kind string, event view.Event) *queue.Origin {
	origin := e.originOf(kind, event)
	if origin != nil && !origin.IsDelete && event.Old != nil {
		origin.Fields, origin.Manager = changeBetween(event.Old, event.New, origin.Manager)
	}
	return origin
}

// changeBetween lists the paths that differ, and who owns them unless that is the suspect. Times have
// whole seconds, so owners tell better than times.
func changeBetween(before, after client.Object, suspect string) (fields []string, manager string) {
	paths := object.ChangedPaths(before, after)
	if owners := object.Managers(after, paths); len(owners) > 0 && !slices.Contains(owners, suspect) {
		suspect = owners[0]
	}
	return object.Texts(paths), suspect
}

// describeTracked completes the cause of a pass once it has read the tracked object that woke it, whose events have only its name.
func (p *pass[T]) describeTracked(span trace.Span) func(view.Ref, client.Object, client.Object) {
	origin := p.turn.Origin
	return func(ref view.Ref, before, after client.Object) {
		if origin != nil && ref.Kind.Kind == origin.Kind && ref.Key == origin.Key {
			var cause telemetry.Cause
			cause.TriggerFields, cause.Manager = changeBetween(before, after, origin.Manager)
			telemetry.DescribeCause(span, cause)
		}
	}
}

// describeCause tells a recorded span what woke the pass, and returns that change.
func (p *pass[T]) describeCause(span trace.Span) telemetry.Change {
	if !span.IsRecording() {
		return telemetry.Change{}
	}
	p.engine.traced.Store(true)
	own := telemetry.Change{Kind: p.engine.kind.GVK.Kind, Key: client.ObjectKeyFromObject(p.object), Version: p.object.GetResourceVersion()}
	var cause telemetry.Cause
	switch origin := p.turn.Origin; {
	case origin != nil:
		cause.Change, cause.Manager = telemetry.Change{Kind: origin.Kind, Key: origin.Key, Version: origin.Version}, origin.Manager
		if cause.TriggerFields = origin.Fields; origin.IsDelete {
			cause.Change.Version = telemetry.Deleted
		}
	case p.turn.Trigger == queue.Create:
		cause.Change, cause.Manager = own, object.LastManager(nil, p.object)
	case p.turn.Trigger == queue.Update:
		cause.Change = own
	}
	if handled := p.record.Handled(); handled != nil && handled.GetResourceVersion() != own.Version {
		var manager string
		if cause.Fields, manager = changeBetween(handled, p.object, cause.Manager); p.turn.Trigger == queue.Update {
			cause.Manager = manager
		}
	}
	p.others.OnChange = p.describeTracked(span)
	telemetry.DescribeCause(span, cause)
	return cause.Change
}

func (p *pass[T]) endSpan(span trace.Span, cause telemetry.Change, result outcome) {
	end := telemetry.PassEnd{
		Generation: p.object.GetGeneration(), Path: p.path(), Pending: result.pending, Err: result.err,
		Next: result.delay, HasNext: result.timed, Cause: cause,
	}
	if p.used != nil && span.IsRecording() {
		end.Uses = p.used.Names()
	}
	telemetry.DescribeOutcome(span, result.reason, result.message)
	telemetry.EndPass(span, end)
}
