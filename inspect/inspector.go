// Package inspect shows what a controller is doing, and why an object is stuck, with no
// tracing backend. An [Inspector] reads the kit's spans and nothing else, and serves them as a
// page and as JSON.
//
// Its history is bounded, and neither the page nor an exporter that is down slows a pass.
// The page shows names, field paths and your own messages, so keep it from strangers.
package inspect

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Options configure an [Inspector]. The zero value works.
type Options struct {
	// Print, if set, gets a waterfall of each of the kit's traces when it ends. The pass waits for that.
	Print io.Writer
	// MaxBytes bounds the history. Default 32 MiB.
	MaxBytes int
}

const (
	defaultMaxBytes = 32 << 20
	// maxSpans bounds the spans that are kept of one trace.
	maxSpans = 200
)

// Inspector is an sdktrace.SpanProcessor that keeps the recent passes of each object, and
// an http.Handler that shows them under any path. It binds no port.
type Inspector struct {
	print   io.Writer
	printMu sync.Mutex

	mu      sync.Mutex
	running map[trace.TraceID]*runningTrace
	history *history
}

// runningTrace is one of the kit's traces whose root has not ended.
type runningTrace struct {
	// spans begins with the root.
	spans   []sdktrace.ReadOnlySpan
	omitted int
}

// liveSpan is a running span with the attributes that it began with. The SDK rewrites a
// running span's attributes whenever they are read, and shares them with the snapshot that
// exporters get, so they are read only once, before the span can end.
type liveSpan struct {
	sdktrace.ReadOnlySpan
	attributes []attribute.KeyValue
}

func live(span sdktrace.ReadOnlySpan) liveSpan {
	return liveSpan{ReadOnlySpan: span, attributes: slices.Clone(span.Attributes())}
}

func (s liveSpan) Attributes() []attribute.KeyValue { return s.attributes }

// freeze puts the snapshot of an ended span in place of the live one.
func (t *runningTrace) freeze(ended sdktrace.ReadOnlySpan) {
	id := ended.SpanContext().SpanID()
	for i, span := range slices.Backward(t.spans) {
		if span.SpanContext().SpanID() == id {
			t.spans[i] = ended
			return
		}
	}
}

func (t *runningTrace) clone() runningTrace {
	return runningTrace{spans: slices.Clone(t.spans), omitted: t.omitted}
}

// New returns an empty Inspector. Give it to a tracer provider, or use [Install].
func New(opts Options) *Inspector {
	return &Inspector{
		print:   opts.Print,
		running: map[trace.TraceID]*runningTrace{},
		history: newHistory(cmp.Or(max(opts.MaxBytes, 0), defaultMaxBytes)),
	}
}

// OnStart implements sdktrace.SpanProcessor.
func (in *Inspector) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) {
	id := span.SpanContext().TraceID()
	in.mu.Lock()
	defer in.mu.Unlock()
	switch t := in.running[id]; {
	case t == nil && span.InstrumentationScope().Name == telemetry.Scope && !span.Parent().IsValid():
		in.running[id] = &runningTrace{spans: []sdktrace.ReadOnlySpan{live(span)}}
	case t == nil:
	case len(t.spans) < maxSpans:
		t.spans = append(t.spans, live(span))
	default:
		t.omitted++
	}
}

// OnEnd implements sdktrace.SpanProcessor.
func (in *Inspector) OnEnd(span sdktrace.ReadOnlySpan) {
	id := span.SpanContext().TraceID()
	in.mu.Lock()
	t := in.running[id]
	if t != nil {
		t.freeze(span)
	}
	if t == nil || span.Parent().IsValid() {
		in.mu.Unlock()
		return
	}
	ended := t.clone()
	in.mu.Unlock()
	who, p := readTrace(ended)
	if p.CausedBy.IsValid() {
		if cause, found := in.pass(p.Cause()); found {
			p.cause = new(cause.Link)
		}
	}
	in.mu.Lock()
	delete(in.running, id)
	if who.UID != "" {
		in.history.add(who, p)
	}
	in.mu.Unlock()
	if in.print != nil {
		in.printMu.Lock()
		defer in.printMu.Unlock()
		_, _ = io.WriteString(in.print, waterfallText(p)) // a pass has no use for this error
	}
}

// Shutdown implements sdktrace.SpanProcessor. The page stays as it is.
func (*Inspector) Shutdown(context.Context) error { return nil }

// ForceFlush implements sdktrace.SpanProcessor. There is nothing to flush.
func (*Inspector) ForceFlush(context.Context) error { return nil }
