// Package telemetry is how the kit tells what it does: spans, a client that traces
// its requests, metrics, events and the log.
package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// Scope is the instrumentation scope of every span.
const Scope = "github.com/ctrlkit/ctrlkit"

// Attributes that more than one kind of span has.
const (
	Path      = attribute.Key("reconcile.path")
	Outcome   = attribute.Key("reconcile.outcome")
	ErrorType = attribute.Key("error.type")
)

// Values of Path and Outcome.
const (
	PathCreateOrUpdate = "create_or_update"
	PathDelete         = "delete"

	OutcomeDone    = "done"
	OutcomePending = "pending"
	OutcomeError   = "error"
)

const maxDescription = 1024

// Start starts a child of the span in ctx, with that span's provider. Below a
// span that is not recorded it costs nothing.
func Start(ctx context.Context, name string, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return ctx, trace.SpanFromContext(context.Background())
	}
	return parent.TracerProvider().Tracer(Scope).Start(ctx, name, trace.WithAttributes(attrs...))
}

// End ends span, as a failure if err is not nil.
func End(span trace.Span, err error) {
	if err != nil && span.IsRecording() {
		span.SetStatus(codes.Error, errkit.Cut(err.Error(), maxDescription))
		span.SetAttributes(ErrorType.String(TypeOf(err)))
	}
	span.End()
}

// OutcomeOf names the result of a pass or a step.
func OutcomeOf(pending bool, err error) string {
	switch {
	case err != nil:
		return OutcomeError
	case pending:
		return OutcomePending
	default:
		return OutcomeDone
	}
}

// TypeOf puts err in one of a few classes, for error.type.
func TypeOf(err error) string {
	var panicked *errkit.Panic
	switch reason := apierrors.ReasonForError(err); {
	case errors.As(err, &panicked):
		return "panic"
	case errkit.IsTerminal(err):
		return "terminal"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case reason != "":
		return string(reason)
	default:
		return "_OTHER"
	}
}
