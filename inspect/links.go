package inspect

import (
	"net/url"
	"strconv"

	"go.opentelemetry.io/otel/trace"
)

// passLink finds a pass. Its trace ID alone would not do: a failing object is retried while
// its story is being read, and only the newest of its repeats is kept.
type passLink struct {
	trace traceID
	// The story and the start, in Unix nanoseconds, find the repeats that it is one of.
	story storyKey
	start int64
}

func linkTo(who identity, p *pass) passLink {
	return passLink{p.TraceID, storyKey{who.Controller, who.UID}, p.Start.UnixNano()}
}

// readPassLink refuses nothing, since what is not valid is not found.
func readPassLink(query url.Values) passLink {
	id, _ := trace.TraceIDFromHex(query.Get("trace"))
	start, _ := strconv.ParseInt(query.Get("start"), 10, 64)
	return passLink{traceID(id), storyKey{query.Get("controller"), query.Get("uid")}, start}
}

// Href is the link as a bare query.
func (l passLink) Href() string {
	query := url.Values{"trace": {l.trace.String()}}
	if l.story.uid != "" {
		query.Set("controller", l.story.controller)
		query.Set("uid", l.story.uid)
		query.Set("start", strconv.FormatInt(l.start, 10))
	}
	return "?" + query.Encode()
}

// Cause links to the pass that woke p.
func (p *pass) Cause() passLink {
	if p.cause != nil {
		return *p.cause
	}
	return passLink{trace: p.CausedBy}
}

// find returns the pass, or else the repeat that it was folded into, or else nil.
func (h *history) find(link passLink) (identity, *pass) {
	if e := h.byTrace[link.trace]; e != nil {
		for _, p := range e.story.passes {
			if p.TraceID == link.trace {
				return e.story.identity, p
			}
		}
	}
	if e := h.stories[link.story]; e != nil {
		for _, p := range e.story.passes {
			if p.Count > 1 && p.Since.UnixNano() <= link.start && link.start <= p.Start.UnixNano() {
				return e.story.identity, p
			}
		}
	}
	return identity{}, nil
}
