package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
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

	traceparentAnnotation = "tracing.k8s.io/traceparent"
	tracestateAnnotation  = "tracing.k8s.io/tracestate"
	// maxListed bounds an attribute that is a list.
	maxListed = 20
)

// The attributes that package inspect reads.
const (
	ControllerName    = attribute.Key("controller.name")
	ResourceKind      = attribute.Key("resource.kind")
	ResourceNamespace = attribute.Key("resource.namespace")
	ResourceName      = attribute.Key("resource.name")
	ResourceUID       = attribute.Key("resource.uid")
	Trigger           = attribute.Key("reconcile.trigger")
	TriggerObject     = attribute.Key("reconcile.trigger.object")
	TriggerManager    = attribute.Key("reconcile.trigger.manager")
	ChangedFields     = attribute.Key("reconcile.changed_fields")
	TriggerFields     = attribute.Key("reconcile.trigger.changed_fields")
	StatusCode        = attribute.Key("http.response.status_code")
	Reason            = attribute.Key("reconcile.reason")
	Message           = attribute.Key("reconcile.message")
	NextSeconds       = attribute.Key("reconcile.next_seconds")
	Uses              = attribute.Key("reconcile.uses")
	ForgottenUID      = attribute.Key("forgotten.uid")
	RequestVerb       = attribute.Key("request.verb")
	RequestName       = attribute.Key("request.name")
	DryRun            = attribute.Key("request.dry_run")
)

// PassStart is what is known of a pass before it runs.
type PassStart struct {
	Object  client.Object
	Trigger string
	Attempt int
	Queued  time.Duration
}

// PassTracer starts the passes of one controller.
type PassTracer struct {
	tracer trace.Tracer
	name   string
	// fixed holds the attributes that all passes have alike.
	fixed []attribute.KeyValue
}

// NewPassTracer returns the PassTracer of a controller.
func NewPassTracer(tracer trace.Tracer, controller string, kind schema.GroupVersionKind) PassTracer {
	return PassTracer{tracer: tracer, name: "reconcile " + kind.Kind, fixed: []attribute.KeyValue{
		ControllerName.String(controller), attribute.String("resource.api_version", kind.GroupVersion().String()), ResourceKind.String(kind.Kind),
	}}
}

// Start starts the root span of a pass. What is known beforehand is given at the
// start, where a sampler can see it.
func (t PassTracer) Start(ctx context.Context, pass PassStart) (context.Context, trace.Span) {
	obj := pass.Object
	attrs := append(append(make([]attribute.KeyValue, 0, 10), t.fixed...),
		ResourceName.String(obj.GetName()),
		ResourceNamespace.String(obj.GetNamespace()),
		ResourceUID.String(string(obj.GetUID())),
		Trigger.String(pass.Trigger),
		attribute.Int("reconcile.attempt", pass.Attempt),
		attribute.Float64("reconcile.queued_seconds", pass.Queued.Seconds()),
	)
	if obj.GetNamespace() != "" {
		attrs = append(attrs, attribute.String("k8s.namespace.name", obj.GetNamespace()))
	}
	opts := []trace.SpanStartOption{trace.WithNewRoot(), trace.WithAttributes(attrs...)}
	// A link and not a parent: the annotation outlives the request that set it.
	if header := obj.GetAnnotations()[traceparentAnnotation]; header != "" {
		origin := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": header, "tracestate": obj.GetAnnotations()[tracestateAnnotation]})
		if link := trace.LinkFromContext(origin); link.SpanContext.IsValid() {
			opts = append(opts, trace.WithLinks(link))
		}
	}
	return t.tracer.Start(ctx, t.name, opts...)
}

// Forget says that an object has left the cache with no release by a pass. The span has none
// of a pass's attributes of the object, by which people search for passes.
func (t PassTracer) Forget(controller string, uid types.UID) {
	_, span := t.tracer.Start(context.Background(), "forget object", trace.WithAttributes(ControllerName.String(controller), ForgottenUID.String(string(uid))))
	span.End()
}

// Cause is what woke a pass, as far as that is known.
type Cause struct {
	// Change is zero for a timer.
	Change  Change
	Manager string
	// Fields are the paths that have changed in the pass's own object since its last pass.
	Fields []string
	// TriggerFields are those that have changed in the other object that woke it.
	TriggerFields []string
}

// DescribeCause adds to a recorded span what woke its pass.
func DescribeCause(span trace.Span, cause Cause) {
	if cause.Change.Kind != "" {
		span.SetAttributes(TriggerObject.String(cause.Change.Kind + " " + object.Name(cause.Change.Key)))
	}
	if cause.Manager != "" {
		span.SetAttributes(TriggerManager.String(cause.Manager))
	}
	if len(cause.TriggerFields) > 0 {
		span.SetAttributes(TriggerFields.StringSlice(cause.TriggerFields[:min(len(cause.TriggerFields), maxListed)]))
	}
	if len(cause.Fields) > 0 {
		span.SetAttributes(ChangedFields.StringSlice(cause.Fields[:min(len(cause.Fields), maxListed)]))
	}
}

// DescribeOutcome adds to the span of a pass or a step what its condition says, or would.
func DescribeOutcome(span trace.Span, reason, message string) {
	if !span.IsRecording() {
		return
	}
	if reason != "" {
		span.SetAttributes(Reason.String(reason))
	}
	if message != "" {
		span.SetAttributes(Message.String(errkit.Cut(message, maxDescription)))
	}
}

// PassEnd is how a pass ended.
type PassEnd struct {
	Generation int64
	Path       string
	Pending    bool
	Err        error
	// Next is when the next pass is due, if HasNext.
	Next    time.Duration
	HasNext bool
	// Uses names what the object uses.
	Uses []string
	// Cause is the change that woke the pass.
	Cause Change
}

// EndPass ends the root span of a pass.
func EndPass(span trace.Span, pass PassEnd) {
	if span.IsRecording() {
		span.SetAttributes(
			attribute.Int64("resource.generation", pass.Generation),
			Path.String(pass.Path),
			Outcome.String(OutcomeOf(pass.Pending, pass.Err)),
		)
		if pass.HasNext {
			span.SetAttributes(NextSeconds.Float64(pass.Next.Seconds()))
		}
		if len(pass.Uses) > 0 {
			span.SetAttributes(Uses.StringSlice(pass.Uses[:min(len(pass.Uses), maxListed)]))
		}
		// Only now, since the event of a write may come before its reply.
		if writer := WriterOf(pass.Cause); writer.IsValid() && writer.TraceID() != span.SpanContext().TraceID() {
			span.AddLink(trace.Link{SpanContext: writer})
		}
	}
	End(span, pass.Err)
}

// StartLifecycle starts the span of a controller's start or stop.
func StartLifecycle(ctx context.Context, tracer trace.Tracer, verb, name string) (context.Context, trace.Span) {
	return tracer.Start(ctx, verb+" controller", trace.WithAttributes(ControllerName.String(name)))
}
