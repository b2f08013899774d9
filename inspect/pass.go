package inspect

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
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

func (id identity) key() storyKey { return storyKey{id.Controller, id.UID} }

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
	// Slowest is the one of them that took longest, unless that is this one.
	Slowest *pass `json:"slowest,omitempty"`

	Path    string `json:"path,omitempty"`
	Outcome string `json:"outcome,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`

	Trigger        string   `json:"trigger,omitempty"`
	TriggerObject  string   `json:"triggerObject,omitempty"`
	TriggerManager string   `json:"triggerManager,omitempty"`
	ChangedFields  []string `json:"changedFields,omitempty"`
	CausedBy       traceID  `json:"causedBy,omitzero"`
	TriggerFields  []string `json:"triggerFields,omitempty"`
	Uses           []string `json:"uses,omitempty"`
	// Writes has each sort of write once, with its count and with the code of a refusal.
	Writes []string `json:"writes,omitempty"`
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
	Refused  bool          `json:"refused,omitempty"`
	Running  bool          `json:"running,omitempty"`
}

func readTrace(t runningTrace) (who identity, p *pass) {
	root := t.spans[0]
	p = &pass{
		TraceID: traceID(root.SpanContext().TraceID()), Start: root.StartTime(), Since: root.StartTime(),
		Running: !root.ended, Count: 1, Omitted: t.omitted,
	}
	for _, sort := range slices.Sorted(maps.Keys(t.writes)) {
		if count := t.writes[sort]; count > 1 {
			sort = fmt.Sprintf("%s ×%d", sort, count)
		}
		p.Writes = append(p.Writes, sort)
	}
	texts := map[attribute.Key]*string{
		telemetry.ControllerName: &who.Controller, telemetry.ResourceUID: &who.UID, telemetry.ResourceKind: &who.Kind,
		telemetry.ResourceNamespace: &who.Namespace, telemetry.ResourceName: &who.Name,
		telemetry.Path: &p.Path, telemetry.Outcome: &p.Outcome, telemetry.Reason: &p.Reason, telemetry.Message: &p.Message,
		telemetry.Trigger: &p.Trigger, telemetry.TriggerObject: &p.TriggerObject, telemetry.TriggerManager: &p.TriggerManager,
	}
	for _, attr := range root.attributes {
		switch text := texts[attr.Key]; {
		case text != nil:
			*text = errkit.Cut(attr.Value.AsString(), maxText)
		case attr.Key == telemetry.ChangedFields:
			p.ChangedFields = attr.Value.AsStringSlice()
		case attr.Key == telemetry.TriggerFields:
			p.TriggerFields = attr.Value.AsStringSlice()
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
	children := make(map[trace.SpanID][]keptSpan, len(t.spans))
	for _, s := range t.spans {
		children[s.SpanContext().SpanID()] = nil
	}
	for _, s := range t.spans[1:] {
		parent := s.Parent().SpanID()
		if _, isKept := children[parent]; !isKept {
			parent = root.SpanContext().SpanID()
		}
		children[parent] = append(children[parent], s)
	}
	p.Spans = make([]span, 0, len(t.spans))
	p.addSpan(root, children, 0)
	return who, p
}

func (p *pass) addSpan(from keptSpan, children map[trace.SpanID][]keptSpan, depth int16) {
	s := span{Name: errkit.Cut(from.Name(), maxText), Offset: from.StartTime().Sub(p.Start), Depth: depth, Running: !from.ended, IsWrite: from.isWrite()}
	s.Duration = from.EndTime().Sub(from.StartTime())
	if s.Running {
		s.Duration = time.Since(from.StartTime())
	}
	var notes []string
	for _, attr := range from.attributes {
		switch {
		case depth == 0:
		case attr.Key == telemetry.DryRun:
			notes = append(notes, "dry run")
		case attr.Key == telemetry.RequestName:
			notes = append(notes, attr.Value.AsString())
		case attr.Key == telemetry.ChangedFields:
			notes = append(notes, strings.Join(attr.Value.AsStringSlice(), ", "))
		case attr.Key == telemetry.StatusCode:
			s.Refused, notes = true, append(notes, from.refusal()+" "+http.StatusText(int(attr.Value.AsInt64())))
		}
	}
	if status := from.Status(); status.Code == codes.Error {
		s.Failed, notes = true, append(notes, status.Description)
	}
	s.Note = errkit.Cut(strings.Join(notes, ": "), maxText)
	p.Spans = append(p.Spans, s)
	below := children[from.SpanContext().SpanID()]
	slices.SortStableFunc(below, func(a, b keptSpan) int { return a.StartTime().Compare(b.StartTime()) })
	for _, child := range below {
		p.addSpan(child, children, depth+1)
	}
}

// Duration is how long the pass took, or has taken so far.
func (p *pass) Duration() time.Duration { return p.Spans[0].Duration }

// Fields lists what has changed in the object that woke the pass, and then in its own.
func (p *pass) Fields() []string { return slices.Concat(p.TriggerFields, p.ChangedFields) }

// Spread is the time from the first of its repeats to the last.
func (p *pass) Spread() time.Duration { return p.Start.Sub(p.Since) }

// repeats reports whether p tells nothing that the pass before it did not.
func (p *pass) repeats(before *pass) bool {
	return p.Path == before.Path && p.Outcome == before.Outcome && p.Reason == before.Reason && p.Message == before.Message &&
		p.Trigger == before.Trigger && p.TriggerObject == before.TriggerObject && p.TriggerManager == before.TriggerManager &&
		slices.Equal(p.Fields(), before.Fields()) && slices.Equal(p.Writes, before.Writes)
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
