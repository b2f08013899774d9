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
		if origin.IsDelete {
			cause.Change.Version = telemetry.Deleted
		}
	case p.turn.Trigger == queue.Create:
		cause.Change, cause.Manager = own, object.LastManager(nil, p.object)
	case p.turn.Trigger == queue.Update:
		cause.Change = own
	}
	if handled := p.record.Handled(); handled != nil && handled.GetResourceVersion() != own.Version {
		paths := object.ChangedPaths(handled, p.object)
		cause.Fields = object.Texts(paths)
		// Times have whole seconds, so who owns what has changed tells better.
		if owners := object.Managers(p.object, paths); p.turn.Trigger == queue.Update && len(owners) > 0 && !slices.Contains(owners, cause.Manager) {
			cause.Manager = owners[0]
		}
	}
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
