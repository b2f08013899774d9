package kittest

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ctrlkit/ctrlkit/internal/wire"
)

// A story is what happened in a run between the requests.
type story struct {
	mu    sync.Mutex
	notes map[int][]string // by the number of requests before them
}

func (s *story) add(requests int, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.notes == nil {
		s.notes = map[int][]string{}
	}
	firstLine, _, _ := strings.Cut(text, "\n")
	s.notes[requests] = append(s.notes[requests], firstLine)
}

// tell merges the notes with the writes. A line that keeps coming up is counted
// and not repeated, so that retries do not bury the fault.
func (s *story) tell(requests []wire.Request) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var (
		lines   []string
		repeats []int
	)
	add := func(line string) {
		recent := max(0, len(lines)-3)
		if i := slices.Index(lines[recent:], line); i >= 0 && count(lines[max(0, len(lines)-8):], line) >= 2 {
			repeats[recent+i]++
			return
		}
		lines, repeats = append(lines, line), append(repeats, 0)
	}
	for i := range len(requests) + 1 {
		for _, note := range s.notes[i] {
			add("- " + note)
		}
		if i < len(requests) && requests[i].IsWrite() {
			add("    " + requests[i].String())
		}
	}
	for i, n := range repeats {
		if n > 0 {
			lines[i] += fmt.Sprintf(" (and %d more)", n)
		}
	}
	return lastLines(lines, 100)
}

func count(lines []string, line string) (n int) {
	for _, l := range lines {
		if l == line {
			n++
		}
	}
	return n
}
