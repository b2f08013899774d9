package inspect

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const (
	// maxSpans bounds the ended spans that are kept of one trace, and again those that are running.
	maxSpans = 200
	// maxSorts bounds the sorts of write that are counted.
	maxSorts = 100
)

// runningTrace is one of the kit's traces whose root has not ended.
type runningTrace struct {
	key storyKey
	// spans begins with the root.
	spans          []keptSpan
	ended, omitted int
	// writes counts each sort of write, also those whose spans are omitted.
	writes map[string]int
}

// keptSpan is a span with the attributes that it began with, until it ends. The SDK rewrites a
// running span's attributes whenever they are read, and shares them with the snapshot that
// exporters get, so they are read only once, before the span can end.
type keptSpan struct {
	sdktrace.ReadOnlySpan
	attributes []attribute.KeyValue
	ended      bool
	// worth is the span's duration, and more if it has failed.
	worth time.Duration
}

func begun(span sdktrace.ReadOnlySpan) keptSpan {
	return keptSpan{ReadOnlySpan: span, attributes: slices.Clone(span.Attributes())}
}

func (s keptSpan) value(key attribute.Key) (value attribute.Value) {
	if i := slices.IndexFunc(s.attributes, func(attr attribute.KeyValue) bool { return attr.Key == key }); i >= 0 {
		value = s.attributes[i].Value
	}
	return value
}

func (s keptSpan) isWrite() bool {
	verb := s.value(telemetry.RequestVerb).AsString()
	return verb != "" && verb != "get" && verb != "list" && verb != "track" && !s.value(telemetry.DryRun).AsBool()
}

// refusal is the status code of a request that the server has refused, and else empty.
func (s keptSpan) refusal() string {
	if code := s.value(telemetry.StatusCode).AsInt64(); code != 0 {
		return strconv.FormatInt(code, 10)
	}
	return ""
}

func newTrace(root sdktrace.ReadOnlySpan) *runningTrace {
	kept := begun(root)
	return &runningTrace{
		key:   storyKey{kept.value(telemetry.ControllerName).AsString(), kept.value(telemetry.ResourceUID).AsString()},
		spans: []keptSpan{kept}, writes: map[string]int{},
	}
}

func (t *runningTrace) begin(span sdktrace.ReadOnlySpan) {
	if len(t.spans)-t.ended < maxSpans {
		t.spans = append(t.spans, begun(span))
	} else {
		t.omitted++
	}
}

// end puts the snapshot of an ended span in place of the live one. For room, the quickest goes.
func (t *runningTrace) end(span sdktrace.ReadOnlySpan) {
	kept := keptSpan{ReadOnlySpan: span, attributes: span.Attributes(), ended: true, worth: span.EndTime().Sub(span.StartTime())}
	failed := span.Status().Code == codes.Error
	if failed {
		kept.worth += time.Second
	}
	if kept.isWrite() {
		sort := span.Name()
		if code := kept.refusal(); code != "" {
			sort += " (" + code + ")"
		} else if failed {
			sort += " (no answer)"
		}
		if len(t.writes) >= maxSorts && t.writes[sort] == 0 {
			sort = "others"
		}
		t.writes[sort]++
	}
	id := span.SpanContext().SpanID()
	if i := slices.IndexFunc(t.spans, func(s keptSpan) bool { return !s.ended && s.SpanContext().SpanID() == id }); i >= 0 {
		t.spans[i] = kept
	} else {
		t.spans, t.omitted = append(t.spans, kept), t.omitted-1 // too many were running when it began
	}
	t.ended++
	if t.ended <= maxSpans {
		return
	}
	quickest := 0
	for i, candidate := range t.spans {
		if i > 0 && candidate.ended && (quickest == 0 || candidate.worth <= t.spans[quickest].worth) {
			quickest = i
		}
	}
	t.spans, t.ended, t.omitted = slices.Delete(t.spans, quickest, quickest+1), t.ended-1, t.omitted+1
}

func (t *runningTrace) clone() runningTrace {
	return runningTrace{spans: slices.Clone(t.spans), omitted: t.omitted, writes: maps.Clone(t.writes)}
}
