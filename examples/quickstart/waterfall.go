package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const barWidth = 32

// waterfalls is a span exporter that prints each trace when its root ends.
type waterfalls struct {
	out io.Writer
	// outcomes gets the outcome of each pass, once it is printed.
	outcomes chan string
	children map[trace.SpanID][]sdktrace.ReadOnlySpan
}

func newWaterfalls(out io.Writer) *waterfalls {
	return &waterfalls{out: out, outcomes: make(chan string, 100), children: map[trace.SpanID][]sdktrace.ReadOnlySpan{}}
}

func (w *waterfalls) Shutdown(context.Context) error { return nil }

func (w *waterfalls) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		if parent := span.Parent(); parent.IsValid() {
			w.children[parent.SpanID()] = append(w.children[parent.SpanID()], span)
			continue
		}
		var text strings.Builder
		w.draw(&text, span, span, 0)
		if _, err := io.WriteString(w.out, text.String()); err != nil {
			return err
		}
		if outcome := value(span, "reconcile.outcome"); outcome != "" {
			select {
			case w.outcomes <- outcome:
			default:
			}
		}
	}
	return nil
}

func (w *waterfalls) draw(text *strings.Builder, root, span sdktrace.ReadOnlySpan, depth int) {
	column := func(t time.Time) int {
		return int(barWidth * t.Sub(root.StartTime()) / max(root.EndTime().Sub(root.StartTime()), 1))
	}
	from := min(column(span.StartTime()), barWidth-1)
	bar := strings.Repeat(" ", from) + strings.Repeat("█", max(column(span.EndTime())-from, 1))
	fmt.Fprintf(text, "%-24s %-*s %6.1fms", strings.Repeat("  ", depth)+span.Name(), barWidth, bar, span.EndTime().Sub(span.StartTime()).Seconds()*1000)
	if path := value(span, "reconcile.path"); path != "" {
		fmt.Fprintf(text, "  %s %s (%s)", path, value(span, "reconcile.outcome"), value(span, "reconcile.trigger"))
	}
	text.WriteString("\n")

	children := w.children[span.SpanContext().SpanID()]
	delete(w.children, span.SpanContext().SpanID())
	slices.SortFunc(children, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	for _, child := range children {
		w.draw(text, root, child, depth+1)
	}
	if depth == 0 && span.Status().Code == codes.Error {
		fmt.Fprintf(text, "  error: %s\n", span.Status().Description)
	}
}

func value(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	attrs := attribute.NewSet(span.Attributes()...)
	v, _ := attrs.Value(key)
	return v.AsString()
}
