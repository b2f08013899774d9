package inspect

import (
	"net/url"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/trace"
)

type passView struct {
	Object identity `json:"object"`
	Pass   *pass    `json:"pass"`
	// Folded is the trace that was asked for, if Pass is only a repeat of it.
	Folded traceID `json:"foldedTraceID,omitzero"`
	// Link is a lasting one to the pass that was asked for.
	Link passLink `json:"-"`
}

func viewOf(who identity, p *pass) passView {
	return passView{Object: who, Pass: p, Link: linkTo(who, p)}
}

// passLink finds a pass. Its trace ID alone would not do: a failing object is retried while
// its story is being read, and only the newest of its repeats is kept.
type passLink struct {
	TraceID traceID
	// The story and the start, in Unix nanoseconds, find the repeats that it is one of.
	story storyKey
	start int64
}

func linkTo(who identity, p *pass) passLink {
	return passLink{p.TraceID, who.key(), p.Start.UnixNano()}
}

// readPassLink refuses nothing, since what is not valid is not found.
func readPassLink(query url.Values) passLink {
	id, err := trace.TraceIDFromHex(query.Get("trace"))
	if err != nil {
		return passLink{}
	}
	start, _ := strconv.ParseInt(query.Get("start"), 10, 64)
	return passLink{traceID(id), storyKey{query.Get("controller"), query.Get("uid")}, start}
}

// Href is the link as a bare query.
func (l passLink) Href() string {
	query := url.Values{"trace": {l.TraceID.String()}}
	if l.story.uid != "" {
		query.Set("controller", l.story.controller)
		query.Set("uid", l.story.uid)
		query.Set("start", strconv.FormatInt(l.start, 10))
	}
	return "?" + query.Encode()
}

// Start is when the pass began.
func (l passLink) Start() time.Time { return time.Unix(0, l.start) }

// bytes has room for an entry in a map that keeps turning over.
func (l passLink) bytes() int { return 304 + textBytes(l.story.controller, l.story.uid) }

// Cause links to the pass that woke p.
func (p *pass) Cause() passLink {
	if p.cause != nil {
		return *p.cause
	}
	return passLink{TraceID: p.CausedBy}
}

// foldedWriters has the links to the last passes that wrote and were folded. A pass that one
// of them woke may still be waiting or running, and will know only the trace ID.
type foldedWriters struct {
	maxBytes, bytes int
	links           map[traceID]passLink
	oldestFirst     []traceID
}

func (f *foldedWriters) add(link passLink) {
	if _, known := f.links[link.TraceID]; known {
		return // a provider's generator may repeat its IDs
	}
	f.links[link.TraceID], f.oldestFirst = link, append(f.oldestFirst, link.TraceID)
	for f.bytes += link.bytes(); f.bytes > f.maxBytes; f.oldestFirst = f.oldestFirst[1:] {
		f.bytes -= f.links[f.oldestFirst[0]].bytes()
		delete(f.links, f.oldestFirst[0])
	}
}

// find returns the pass, or else the repeat that it was folded into, or else a view with no pass.
func (h *history) find(link passLink) passView {
	if e := h.byTrace[link.TraceID]; e != nil {
		for p := range e.story.kept {
			if p.TraceID == link.TraceID {
				return viewOf(e.story.identity, p)
			}
		}
	}
	if whole, ok := h.folded.links[link.TraceID]; ok {
		link = whole
	}
	if e := h.stories[link.story]; e != nil {
		for _, p := range e.story.passes {
			if p.Count > 1 && p.Since.UnixNano() <= link.start && link.start <= p.Start.UnixNano() {
				return passView{Object: e.story.identity, Pass: p, Folded: link.TraceID, Link: link}
			}
		}
	}
	return passView{}
}
