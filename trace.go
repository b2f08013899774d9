package ctrlkit

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const (
	addFinalizerSpan    = "add finalizer"
	removeFinalizerSpan = "remove finalizer"
	saveStatusSpan      = "save status"

	controllerName = attribute.Key("controller.name")
	finalizerNames = attribute.Key("finalizer.names")

	traceparentAnnotation = "tracing.k8s.io/traceparent"
)

// startSpan starts the root span of a pass. What is known beforehand is given at
// the start, where a sampler can see it.
func (p *pass[T]) startSpan(ctx context.Context) (context.Context, trace.Span) {
	attrs := []attribute.KeyValue{
		controllerName.String(p.cfg.Name),
		attribute.String("resource.api_version", p.kind.GroupVersion().String()),
		attribute.String("resource.kind", p.kind.Kind),
		attribute.String("resource.name", p.key.Name),
		attribute.String("resource.namespace", p.key.Namespace),
		attribute.String("resource.uid", string(p.object.GetUID())),
		attribute.String("reconcile.trigger", string(p.turn.Trigger)),
		attribute.Int("reconcile.attempt", p.turn.Attempt),
		attribute.Float64("reconcile.queued_seconds", p.turn.Queued.Seconds()),
	}
	if p.key.Namespace != "" {
		attrs = append(attrs, attribute.String("k8s.namespace.name", p.key.Namespace))
	}
	opts := []trace.SpanStartOption{trace.WithNewRoot(), trace.WithAttributes(attrs...)}
	// A link and not a parent: the annotation outlives the request that set it.
	if header := p.object.GetAnnotations()[traceparentAnnotation]; header != "" {
		origin := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": header})
		if link := trace.LinkFromContext(origin); link.SpanContext.IsValid() {
			opts = append(opts, trace.WithLinks(link))
		}
	}
	return p.tracer.Start(ctx, "reconcile "+p.kind.Kind, opts...)
}

func (p *pass[T]) endSpan(span trace.Span, result outcome) {
	if span.IsRecording() {
		span.SetAttributes(
			attribute.Int64("resource.generation", p.object.GetGeneration()),
			telemetry.Path.String(p.path()),
			telemetry.Outcome.String(telemetry.OutcomeOf(result.pending, result.err)),
		)
	}
	telemetry.End(span, result.err)
}

func (p *pass[T]) path() string {
	if p.leaving {
		return telemetry.PathDelete
	}
	return telemetry.PathCreateOrUpdate
}

// startLifecycleSpan starts the span of Start or Stop.
func startLifecycleSpan(ctx context.Context, tracer trace.Tracer, verb, name string) (context.Context, trace.Span) {
	return tracer.Start(ctx, verb+" controller", trace.WithAttributes(controllerName.String(name)))
}
