package telemetry

import (
	"context"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"
)

// Change names one state of one object, so that its event can be traced to the write that made it.
type Change struct {
	Kind string
	Key  types.NamespacedName
	// Version is a resourceVersion, or Deleted.
	Version string
}

// Deleted is the Version of a delete, whose reply does not tell one.
const Deleted = "deleted"

// maxWrites bounds each of the two generations of recent writes. An event follows its
// write within moments, so few are needed.
const maxWrites = 4096

// deleteMemory is how long a delete counts as a cause. Having no version, it cannot be told
// from a later one of a namesake.
const deleteMemory = time.Minute

type noted struct {
	span trace.SpanContext
	at   time.Time
}

// writes holds the spans of the recorded writes of all controllers in the process.
var writes struct {
	sync.Mutex
	newer, older map[Change]noted
}

// noteWrite keeps the first write of a change: a later one has changed nothing, or has only
// let a deleted object go.
func noteWrite(change Change, lives bool, span trace.SpanContext) {
	writes.Lock()
	defer writes.Unlock()
	if lives {
		namesake := Change{Kind: change.Kind, Key: change.Key, Version: Deleted}
		delete(writes.newer, namesake)
		delete(writes.older, namesake)
	}
	if writes.newer == nil || len(writes.newer) >= maxWrites {
		writes.newer, writes.older = map[Change]noted{}, writes.newer
	}
	if !writerOf(change).IsValid() {
		writes.newer[change] = noted{span: span, at: time.Now()}
	}
}

// WriterOf returns the span that made a change, which is invalid if none in this process did.
func WriterOf(change Change) trace.SpanContext {
	writes.Lock()
	defer writes.Unlock()
	return writerOf(change)
}

func writerOf(change Change) trace.SpanContext {
	write, ok := writes.newer[change]
	if !ok {
		write = writes.older[change]
	}
	if change.Version == Deleted && time.Since(write.at) > deleteMemory {
		return trace.SpanContext{}
	}
	return write.span
}

type changedFieldsKey struct{}

// WithChangedFields has the applies under ctx say which fields differed. fields is only
// called if they are recorded.
func WithChangedFields(ctx context.Context, fields func() []string) context.Context {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return ctx
	}
	return context.WithValue(ctx, changedFieldsKey{}, fields())
}

// Propagating adds the global propagator's headers to the requests of a recorded span.
func Propagating(next http.RoundTripper) http.RoundTripper { return propagating{next} }

type propagating struct{ next http.RoundTripper }

func (p propagating) RoundTrip(req *http.Request) (*http.Response, error) {
	if trace.SpanFromContext(req.Context()).IsRecording() {
		req = req.Clone(req.Context())
		otel.GetTextMapPropagator().Inject(req.Context(), propagation.HeaderCarrier(req.Header))
	}
	return p.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (p propagating) WrappedRoundTripper() http.RoundTripper { return p.next }
