package inspect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// maxText bounds any text that is kept.
const maxText = 1024

// triggerGone marks the end of a story that no pass has told of.
const triggerGone = "gone"

// identity is one object as one controller sees it.
type identity struct {
	Controller string `json:"controller"`
	UID        string `json:"uid"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// Title is the object as the kit's messages name it.
func (id identity) Title() string {
	return id.Kind + " " + strings.TrimPrefix(id.Namespace+"/"+id.Name, "/")
}

// pass is one trace. It never changes once it is made.
type pass struct {
	TraceID traceID   `json:"traceID"`
	Start   time.Time `json:"start"`
	Running bool      `json:"running,omitempty"`
	// Count is how many passes in a row were like this one, the first of them at Since.
	Count int       `json:"count"`
	Since time.Time `json:"since"`

	Path    string `json:"path,omitempty"`
	Outcome string `json:"outcome,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`

	Trigger        string   `json:"trigger,omitempty"`
	TriggerObject  string   `json:"triggerObject,omitempty"`
	TriggerManager string   `json:"triggerManager,omitempty"`
	ChangedFields  []string `json:"changedFields,omitempty"`
	CausedBy       traceID  `json:"causedBy,omitzero"`
	Uses           []string `json:"uses,omitempty"`
	// Next is when the next pass is due, if one is.
	Next time.Time `json:"next,omitzero"`

	// Spans begins with the root, and has each span after its parent.
	Spans   []span `json:"spans"`
	Omitted int    `json:"omittedSpans,omitempty"`

	// cause links to the pass CausedBy. It is nil if that was no longer kept when this one ended.
	cause *passLink
}

type traceID trace.TraceID

func (id traceID) String() string               { return trace.TraceID(id).String() }
func (id traceID) IsValid() bool                { return trace.TraceID(id).IsValid() }
func (id traceID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

type span struct {
	Name string `json:"name"`
	// Note has the name in a request, its changed fields, or an error.
	Note     string        `json:"note,omitempty"`
	Offset   time.Duration `json:"offsetNanoseconds"`
	Duration time.Duration `json:"durationNanoseconds"`
	Depth    int16         `json:"depth"`
	IsWrite  bool          `json:"write,omitempty"`
	Failed   bool          `json:"failed,omitempty"`
	Running  bool          `json:"running,omitempty"`
}

func readTrace(t runningTrace) (who identity, p *pass) {
	root := t.spans[0]
	p = &pass{
		TraceID: traceID(root.SpanContext().TraceID()), Start: root.StartTime(), Since: root.StartTime(),
		Running: root.EndTime().IsZero(), Count: 1, Omitted: t.omitted,
	}
	texts := map[attribute.Key]*string{
		telemetry.ControllerName: &who.Controller, telemetry.ResourceUID: &who.UID, telemetry.ResourceKind: &who.Kind,
		telemetry.ResourceNamespace: &who.Namespace, telemetry.ResourceName: &who.Name,
		telemetry.Path: &p.Path, telemetry.Outcome: &p.Outcome, telemetry.Reason: &p.Reason, telemetry.Message: &p.Message,
		telemetry.Trigger: &p.Trigger, telemetry.TriggerObject: &p.TriggerObject, telemetry.TriggerManager: &p.TriggerManager,
	}
	for _, attr := range root.Attributes() {
		switch text := texts[attr.Key]; {
		case text != nil:
			*text = errkit.Cut(attr.Value.AsString(), maxText)
		case attr.Key == telemetry.ChangedFields:
			p.ChangedFields = attr.Value.AsStringSlice()
		case attr.Key == telemetry.ForgottenUID:
			who.UID, p.Path, p.Outcome = attr.Value.AsString(), telemetry.PathDelete, telemetry.OutcomeDone
			p.Trigger, p.Reason, p.Message = triggerGone, "Gone", "it has left this controller's cache"
		case attr.Key == telemetry.Uses:
			p.Uses = attr.Value.AsStringSlice()
		case attr.Key == telemetry.NextSeconds:
			p.Next = root.EndTime().Add(time.Duration(attr.Value.AsFloat64() * float64(time.Second)))
		}
	}
	for _, link := range root.Links() {
		if !link.SpanContext.IsRemote() { // unlike one from an annotation
			p.CausedBy = traceID(link.SpanContext.TraceID())
		}
	}
	children := map[trace.SpanID][]sdktrace.ReadOnlySpan{}
	for _, s := range t.spans[1:] {
		children[s.Parent().SpanID()] = append(children[s.Parent().SpanID()], s)
	}
	p.Spans = make([]span, 0, len(t.spans))
	p.addSpan(root, children, 0)
	return who, p
}

func (p *pass) addSpan(from sdktrace.ReadOnlySpan, children map[trace.SpanID][]sdktrace.ReadOnlySpan, depth int16) {
	s := span{Name: errkit.Cut(from.Name(), maxText), Offset: from.StartTime().Sub(p.Start), Depth: depth, Running: from.EndTime().IsZero()}
	s.Duration = from.EndTime().Sub(from.StartTime())
	if s.Running {
		s.Duration = time.Since(from.StartTime())
	}
	var notes []string
	for _, attr := range from.Attributes() {
		switch {
		case depth == 0:
		case attr.Key == telemetry.RequestVerb:
			s.IsWrite = attr.Value.AsString() != "get" && attr.Value.AsString() != "list"
		case attr.Key == telemetry.DryRun: // which follows the verb
			s.IsWrite, notes = false, append(notes, "dry run")
		case attr.Key == telemetry.RequestName:
			notes = append(notes, attr.Value.AsString())
		case attr.Key == telemetry.ChangedFields:
			notes = append(notes, strings.Join(attr.Value.AsStringSlice(), ", "))
		}
	}
	if status := from.Status(); status.Code == codes.Error {
		s.Failed, notes = true, append(notes, status.Description)
	}
	s.Note = errkit.Cut(strings.Join(notes, ": "), maxText)
	p.Spans = append(p.Spans, s)
	below := children[from.SpanContext().SpanID()]
	slices.SortStableFunc(below, func(a, b sdktrace.ReadOnlySpan) int { return a.StartTime().Compare(b.StartTime()) })
	for _, child := range below {
		p.addSpan(child, children, depth+1)
	}
}

// Duration is how long the pass took, or has taken so far.
func (p *pass) Duration() time.Duration { return p.Spans[0].Duration }

// Writes lists the pass's writes, each sort once.
func (p *pass) Writes() (writes []string) {
	counts := map[string]int{}
	for _, s := range p.Spans {
		if s.IsWrite {
			counts[s.Name]++
			if counts[s.Name] == 1 {
				writes = append(writes, s.Name)
			}
		}
	}
	for i, name := range writes {
		if counts[name] > 1 {
			writes[i] = fmt.Sprintf("%s ×%d", name, counts[name])
		}
	}
	return writes
}

// repeats reports whether p tells nothing that the pass before it did not.
func (p *pass) repeats(before *pass) bool {
	return p.Path == before.Path && p.Outcome == before.Outcome && p.Reason == before.Reason && p.Message == before.Message &&
		p.Trigger == before.Trigger && p.TriggerObject == before.TriggerObject && p.TriggerManager == before.TriggerManager &&
		slices.Equal(p.ChangedFields, before.ChangedFields) && slices.Equal(p.Writes(), before.Writes())
}

const barWidth = 32

func waterfallText(p *pass) string {
	var text strings.Builder
	column := func(d time.Duration) int { return min(int(barWidth*d/max(p.Duration(), 1)), barWidth) }
	for i, s := range p.Spans {
		from := max(min(column(s.Offset), barWidth-1), 0)
		bar := strings.Repeat(" ", from) + strings.Repeat("█", max(column(s.Offset+s.Duration)-from, 1))
		fmt.Fprintf(&text, "%-24s %-*s %6.1fms", strings.Repeat("  ", int(s.Depth))+s.Name, barWidth, bar, s.Duration.Seconds()*1000)
		if i == 0 && p.Path != "" {
			fmt.Fprintf(&text, "  %s %s (%s)", p.Path, p.Outcome, p.Trigger)
		}
		text.WriteString("\n")
	}
	// Quoted, since a message may hold anything, and this may be a terminal.
	if root := p.Spans[0]; root.Failed {
		fmt.Fprintf(&text, "  error: %q\n", root.Note)
	} else if p.Outcome == telemetry.OutcomePending {
		fmt.Fprintf(&text, "  %s: %q\n", p.Reason, p.Message)
	}
	return text.String()
}
