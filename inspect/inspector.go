package inspect

import (
	"cmp"
	"context"
	"io"
	"sync"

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

const defaultMaxBytes = 32 << 20

// Inspector is an sdktrace.SpanProcessor that keeps the recent passes of each object, and
// an http.Handler that shows them under any path. It binds no port.
type Inspector struct {
	print   io.Writer
	printMu sync.Mutex

	mu      sync.Mutex
	running map[trace.TraceID]*runningTrace
	// inPass has the same by their objects.
	inPass  map[storyKey]*runningTrace
	history *history
}

// New returns an empty Inspector. Give it to a tracer provider, or use [Install].
func New(opts Options) *Inspector {
	return &Inspector{
		print:   opts.Print,
		running: map[trace.TraceID]*runningTrace{},
		inPass:  map[storyKey]*runningTrace{},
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
		t = newTrace(span)
		in.running[id], in.inPass[t.key] = t, t
	case t != nil:
		t.begin(span)
	}
}

// OnEnd implements sdktrace.SpanProcessor.
func (in *Inspector) OnEnd(span sdktrace.ReadOnlySpan) {
	id := span.SpanContext().TraceID()
	in.mu.Lock()
	t := in.running[id]
	if t != nil {
		t.end(span)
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
	if delete(in.running, id); in.inPass[t.key] == t {
		delete(in.inPass, t.key)
	}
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

// The methods below copy only pointers under the lock, since passes wait for that.

func (in *Inspector) storyOf(key storyKey) *story {
	in.mu.Lock()
	defer in.mu.Unlock()
	if e := in.history.stories[key]; e != nil {
		return e.story
	}
	return nil
}

func (in *Inspector) departed() (stories []*story, counts dropped) {
	in.mu.Lock()
	defer in.mu.Unlock()
	h := in.history
	for place := h.shelves[shelfDeparted].Front(); place != nil; place = place.Next() {
		stories = append(stories, place.Value.(*entry).story)
	}
	return stories, dropped{h.dropped[shelfDeparted], h.dropped[shelfHealthy], h.dropped[shelfStuck]}
}

// runningPass returns that of an object, or nil.
func (in *Inspector) runningPass(key storyKey) *pass {
	in.mu.Lock()
	var current runningTrace
	if t := in.inPass[key]; t != nil {
		current = t.clone()
	}
	in.mu.Unlock()
	if len(current.spans) == 0 {
		return nil
	}
	_, p := readTrace(current)
	return p
}

func (in *Inspector) pass(link passLink) (view passView, found bool) {
	in.mu.Lock()
	var current runningTrace
	if t := in.running[[16]byte(link.TraceID)]; t != nil {
		current = t.clone()
	} else {
		view = in.history.find(link)
	}
	in.mu.Unlock()
	if len(current.spans) > 0 {
		view = viewOf(readTrace(current))
	}
	return view, view.Pass != nil
}

// Shutdown implements sdktrace.SpanProcessor. The history stays as it is.
func (*Inspector) Shutdown(context.Context) error { return nil }

// ForceFlush implements sdktrace.SpanProcessor. There is nothing to flush.
func (*Inspector) ForceFlush(context.Context) error { return nil }
