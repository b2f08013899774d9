package inspect

import (
	"cmp"
	"container/list"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// maxPasses bounds the story of one object, in which repeats count once.
const maxPasses = 30

// notSlow is a duration up to which a repeat is not worth its room.
const notSlow = 100 * time.Millisecond

// story is the recent passes of one object. It never changes once it is made, so that a
// page can read it with no lock.
type story struct {
	identity
	// passes ends with the newest.
	passes []*pass
	// forgotten counts its passes that are no longer kept.
	forgotten int
	bytes     int
}

func (s *story) last() *pass { return s.passes[len(s.passes)-1] }

// kept yields every pass that can be opened.
func (s *story) kept(yield func(*pass) bool) {
	for _, p := range s.passes {
		if !yield(p) || p.Slowest != nil && !yield(p.Slowest) {
			return
		}
	}
}

// asDeparted is the object of a story, once no controller has it.
func (s *story) asDeparted() sighting {
	last, gone := s.last(), sighting{identity: s.identity}
	gone.State, gone.Since = telemetry.Departed, last.Start
	if s.shelf() == shelfDeparted {
		gone.Reason, gone.Message = last.Reason, last.Message
	} else {
		gone.Reason, gone.Message = "Gone", "no controller in this process has it now"
	}
	return gone
}

// shelf says how readily the story makes room.
func (s *story) shelf() int {
	switch last := s.last(); {
	case last.Outcome != telemetry.OutcomeDone:
		return shelfStuck
	case last.Path == telemetry.PathDelete:
		return shelfDeparted
	}
	return shelfHealthy
}

// with returns the story that goes on with p. s may be nil.
func (s *story) with(who identity, p *pass) *story {
	next := &story{identity: who}
	if s != nil {
		*next = *s
		if last := s.last(); p.repeats(last) {
			p.Count, p.Since, next.passes = last.Count+1, last.Since, s.passes[:len(s.passes)-1]
			if slowest := cmp.Or(last.Slowest, last); slowest.Duration() > max(p.Duration(), notSlow) {
				alone := *slowest
				alone.Count, alone.Since, p.Slowest = 1, alone.Start, &alone
			}
		}
	}
	next.passes = append(append(make([]*pass, 0, len(next.passes)+1), next.passes...), p)
	return next.keepingLast(maxPasses)
}

// keepingLast drops all but the newest passes. It is for a story that nobody else has yet.
func (s *story) keepingLast(n int) *story {
	if extra := len(s.passes) - n; extra > 0 {
		for _, p := range s.passes[:extra] {
			s.forgotten += p.Count
		}
		s.passes = append([]*pass(nil), s.passes[extra:]...)
	}
	// The fixed parts are those of the structs and of their entries in the history's maps,
	// with room for the slack of both. A benchmark compares the sum with the heap.
	s.bytes = 560 + textBytes(s.Controller, s.UID, s.Kind, s.Namespace, s.Name)
	for p := range s.kept {
		s.bytes += 480 + 72*len(p.Spans) + textBytes(p.Reason, p.Message, p.TriggerObject, p.TriggerManager) + textBytes(p.Fields()...) + textBytes(p.Writes...) + textBytes(p.Uses...)
		if p.cause != nil {
			s.bytes += p.cause.bytes()
		}
		for _, span := range p.Spans {
			s.bytes += textBytes(span.Name, span.Note)
		}
	}
	return s
}

func textBytes(texts ...string) (n int) {
	for _, text := range texts {
		if text != "" {
			n += 24 + len(text)*9/8
		}
	}
	return n
}

type storyKey struct{ controller, uid string }

// The shelves, in the order in which they are emptied.
const (
	shelfDeparted = iota
	shelfHealthy
	shelfStuck
	shelves
)

// history holds the stories within a limit. The inspector's lock guards it.
type history struct {
	maxBytes, bytes int
	stories         map[storyKey]*entry
	byTrace         map[traceID]*entry
	folded          foldedWriters
	// shelves holds the entries, the one whose last pass is oldest first.
	shelves [shelves]list.List
	// dropped counts the objects that were dropped from each shelf.
	dropped [shelves]int
}

type entry struct {
	story *story
	shelf int
	place *list.Element
}

func newHistory(maxBytes int) *history {
	folded := foldedWriters{maxBytes: maxBytes / 32, links: map[traceID]passLink{}}
	return &history{maxBytes: maxBytes - folded.maxBytes, stories: map[storyKey]*entry{}, byTrace: map[traceID]*entry{}, folded: folded}
}

func (h *history) add(who identity, p *pass) {
	var before *story
	if e := h.stories[who.key()]; e != nil {
		before = e.story
		h.remove(e)
	} else if p.Trigger == triggerGone {
		return // it was dropped already
	}
	s := before.with(who, p)
	if p.Count > 1 && len(p.Writes) > 0 {
		h.folded.add(linkTo(who, before.last()))
	}
	if s.bytes > h.maxBytes/4 {
		s.keepingLast(1)
	}
	h.put(s)
	for h.bytes > h.maxBytes {
		h.makeRoom()
	}
}

func (h *history) put(s *story) {
	e := &entry{story: s, shelf: s.shelf()}
	e.place = h.shelves[e.shelf].PushBack(e)
	h.stories[s.key()] = e
	for p := range s.kept {
		h.byTrace[p.TraceID] = e
	}
	h.bytes += s.bytes
}

func (h *history) remove(e *entry) {
	h.shelves[e.shelf].Remove(e.place)
	delete(h.stories, e.story.key())
	for p := range e.story.kept {
		delete(h.byTrace, p.TraceID)
	}
	h.bytes -= e.story.bytes
}

// makeRoom drops the story that matters least. One that is stuck first loses its past.
func (h *history) makeRoom() {
	shelf := shelfDeparted
	for h.shelves[shelf].Len() == 0 {
		shelf++
	}
	e := h.shelves[shelf].Front().Value.(*entry)
	h.remove(e)
	if shelf == shelfStuck && len(e.story.passes) > 1 {
		shorter := *e.story
		h.put(shorter.keepingLast(1))
		return
	}
	h.dropped[shelf]++
}
