package inspect

import (
	"container/list"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const (
	// maxPasses bounds the story of one object, in which repeats count once.
	maxPasses = 30
	// An object is busy if events have woken it so often within busyWindow.
	busyWakes  = 20
	busyWindow = time.Minute
)

// state is what an object's passes say of it, the most pressing first.
type state int

const (
	overdue state = iota
	failing
	terminating
	pending
	busy
	healthy
	departed
)

var stateNames = [...]string{"overdue", "failing", "terminating", "pending", "busy", "healthy", "departed"}

func (s state) String() string               { return stateNames[s] }
func (s state) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// story is the recent passes of one object. It never changes once it is made, so that a
// page can read it with no lock.
type story struct {
	identity
	// passes ends with the newest.
	passes []*pass
	// since is when its outcome and reason became what they are.
	since time.Time
	// wakes counts the passes that events have caused since wakesSince.
	wakes      int
	wakesSince time.Time
	// forgotten counts its passes that are no longer kept.
	forgotten int
	bytes     int
}

func (s *story) last() *pass { return s.passes[len(s.passes)-1] }

func (s *story) state(now time.Time) state {
	switch last := s.last(); {
	case last.Outcome == telemetry.OutcomeError:
		return failing
	case last.Path == telemetry.PathDelete && last.Outcome == telemetry.OutcomeDone:
		return departed
	case last.Path == telemetry.PathDelete:
		return terminating
	case last.Outcome == telemetry.OutcomePending:
		return pending
	case s.wakes >= busyWakes && now.Sub(last.Start) < busyWindow:
		return busy
	}
	return healthy
}

// with returns the story that goes on with p. s may be nil.
func (s *story) with(who identity, p *pass) *story {
	next := &story{identity: who, since: p.Start, wakesSince: p.Start}
	if s != nil {
		*next = *s
		last := s.last()
		if last.Outcome != p.Outcome || last.Reason != p.Reason {
			next.since = p.Start
		}
		if p.repeats(last) {
			p.Count, p.Since, next.passes = last.Count+1, last.Since, s.passes[:len(s.passes)-1]
		}
	}
	// A count that has reached the mark stands for as long as the wakes go on.
	if p.Start.Sub(next.wakesSince) > busyWindow {
		next.wakes, next.wakesSince = next.wakes/2, p.Start
		if p.Start.Sub(s.last().Start) > busyWindow {
			next.wakes = 0
		}
	}
	if p.Trigger != "requeue" && p.Trigger != "retry" {
		next.wakes++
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
	for _, p := range s.passes {
		s.bytes += 448 + 72*len(p.Spans) + textBytes(p.Reason, p.Message, p.TriggerObject, p.TriggerManager) + textBytes(p.ChangedFields...) + textBytes(p.Uses...)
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
	if e := h.stories[storyKey{who.Controller, who.UID}]; e != nil {
		before = e.story
		h.remove(e)
	} else if p.Trigger == triggerGone {
		return // it was dropped already
	}
	s := before.with(who, p)
	if p.Count > 1 && len(p.Writes()) > 0 {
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
	e := &entry{story: s, shelf: shelfStuck}
	switch s.state(s.last().Start) {
	case departed:
		e.shelf = shelfDeparted
	case healthy:
		e.shelf = shelfHealthy
	}
	e.place = h.shelves[e.shelf].PushBack(e)
	h.stories[storyKey{s.Controller, s.UID}] = e
	for _, p := range s.passes {
		h.byTrace[p.TraceID] = e
	}
	h.bytes += s.bytes
}

func (h *history) remove(e *entry) {
	h.shelves[e.shelf].Remove(e.place)
	delete(h.stories, storyKey{e.story.Controller, e.story.UID})
	for _, p := range e.story.passes {
		delete(h.byTrace, p.TraceID)
	}
	h.bytes -= e.story.bytes
}

// makeRoom drops the object that matters least. One that is stuck first loses its past.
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
