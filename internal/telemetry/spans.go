package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The spans of the kit's own writes.
const (
	AddFinalizerSpan    = "add finalizer"
	RemoveFinalizerSpan = "remove finalizer"
	SaveStatusSpan      = "save status"
)

const (
	// FinalizerNames is on the spans that add and remove finalizers.
	FinalizerNames = attribute.Key("finalizer.names")
	controllerName = attribute.Key("controller.name")

	traceparentAnnotation = "tracing.k8s.io/traceparent"
)

// PassStart is what is known of a pass before it runs.
type PassStart struct {
	Controller string
	Kind       schema.GroupVersionKind
	Object     client.Object
	Trigger    string
	Attempt    int
	Queued     time.Duration
}

// StartPass starts the root span of a pass. What is known beforehand is given at the
// start, where a sampler can see it.
func StartPass(ctx context.Context, tracer trace.Tracer, pass PassStart) (context.Context, trace.Span) {
	obj := pass.Object
	attrs := append(make([]attribute.KeyValue, 0, 10),
		controllerName.String(pass.Controller),
		attribute.String("resource.api_version", pass.Kind.GroupVersion().String()),
		attribute.String("resource.kind", pass.Kind.Kind),
		attribute.String("resource.name", obj.GetName()),
		attribute.String("resource.namespace", obj.GetNamespace()),
		attribute.String("resource.uid", string(obj.GetUID())),
		attribute.String("reconcile.trigger", pass.Trigger),
		attribute.Int("reconcile.attempt", pass.Attempt),
		attribute.Float64("reconcile.queued_seconds", pass.Queued.Seconds()),
	)
	if obj.GetNamespace() != "" {
		attrs = append(attrs, attribute.String("k8s.namespace.name", obj.GetNamespace()))
	}
	opts := []trace.SpanStartOption{trace.WithNewRoot(), trace.WithAttributes(attrs...)}
	// A link and not a parent: the annotation outlives the request that set it.
	if header := obj.GetAnnotations()[traceparentAnnotation]; header != "" {
		origin := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": header})
		if link := trace.LinkFromContext(origin); link.SpanContext.IsValid() {
			opts = append(opts, trace.WithLinks(link))
		}
	}
	return tracer.Start(ctx, "reconcile "+pass.Kind.Kind, opts...)
}

// PassEnd is how a pass ended.
type PassEnd struct {
	Generation int64
	Path       string
	Pending    bool
	Err        error
}

// EndPass ends the root span of a pass.
func EndPass(span trace.Span, pass PassEnd) {
	if span.IsRecording() {
		span.SetAttributes(
			attribute.Int64("resource.generation", pass.Generation),
			Path.String(pass.Path),
			Outcome.String(OutcomeOf(pass.Pending, pass.Err)),
		)
	}
	End(span, pass.Err)
}

// StartLifecycle starts the span of a controller's start or stop.
func StartLifecycle(ctx context.Context, tracer trace.Tracer, verb, name string) (context.Context, trace.Span) {
	return tracer.Start(ctx, verb+" controller", trace.WithAttributes(controllerName.String(name)))
}
