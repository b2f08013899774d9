package run

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// A story is what happened in a run between the requests.
type story struct {
	mu    sync.Mutex
	notes map[int][]line // by the number of requests before them
}

type line struct {
	text  string
	turn  bool // a step, a crash or the like, which begins a chapter
	fault bool // a write that was struck
}

// A mark is a place in a story.
type mark struct {
	requests int
	notes    int // those after the last of the requests
}

func (s *story) mark(requests int) mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	return mark{requests: requests, notes: len(s.notes[requests])}
}

func (s *story) add(requests int, text string, turn bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.notes == nil {
		s.notes = map[int][]line{}
	}
	firstLine, _, _ := strings.Cut(text, "\n")
	s.notes[requests] = append(s.notes[requests], line{text: "- " + firstLine, turn: turn})
}

// tell merges the notes with the writes, from the beginning of a step to a mark. Each chapter is shortened by itself,
// so that a loop or a retry does not bury what set it off.
func (s *story) tell(requests []wire.Request, from, until mark, names *namer) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var (
		told    []string
		chapter []line
	)
	requests = requests[:min(until.requests, len(requests))]
	for i := from.requests; i <= len(requests); i++ {
		notes := s.notes[i]
		if i == len(requests) {
			notes = notes[:min(until.notes, len(notes))]
		}
		if i == from.requests {
			notes = notes[min(from.notes, len(notes)):]
		}
		for _, note := range notes {
			if note.turn {
				told, chapter = append(told, abridge(fold(chapter))...), nil
			}
			chapter = append(chapter, note)
		}
		if i < len(requests) && requests[i].IsWrite() {
			chapter = append(chapter, line{text: "    " + names.stable(requests[i]).String(), fault: requests[i].Fault != ""})
		}
	}
	return testbed.LastLines(append(told, abridge(fold(chapter))...), 60)
}

// fold gives a line that keeps coming up once, with its count. It looks for no
// cycle, which concurrent workers would break.
func fold(lines []line) (folded []line) {
	const often = 4
	counts := map[line]int{}
	for _, l := range lines {
		counts[l]++
	}
	for _, l := range lines {
		switch n := counts[l]; {
		case n >= often:
			counts[l] = 0
			l.text += fmt.Sprintf(" (%d times)", n)
		case n == 0:
			continue
		}
		folded = append(folded, l)
	}
	return folded
}

// abridge keeps the start, the end and the first fault of a long chapter.
func abridge(lines []line) (kept []string) {
	const ends = 8
	fault, skipped := slices.IndexFunc(lines, func(l line) bool { return l.fault }), 0
	for i, l := range lines {
		if len(lines) > 3*ends && i >= ends && i < len(lines)-ends && i != fault {
			skipped++
			continue
		}
		if skipped > 0 {
			kept, skipped = append(kept, fmt.Sprintf("    (%d more)", skipped)), 0
		}
		kept = append(kept, l.text)
	}
	return kept
}
