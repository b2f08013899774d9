// Package fights tells a fight with another writer from an object that merely changes
// often, and says how long to stand back. The status, the finalizer and children all
// use it.
package fights

import (
	"fmt"
	"strings"
	"time"
)

const (
	// PromptRounds is how many rounds in a row are answered at once.
	PromptRounds = 3
	// Peace is how long after a wait has ended the next round still belongs to the same fight.
	Peace = time.Minute
	// maxNamed bounds the fields that one report names.
	maxNamed = 5
)

// Backoff returns the delay that follows so many earlier delays in a row.
type Backoff func(earlier int) time.Duration

// Fight counts the rounds over one thing. In a round the kit writes again what someone
// else has undone. The zero value has had none.
type Fight struct {
	rounds int
	// wait is the delay that the last round earned, and until its end.
	wait  time.Duration
	until time.Time
}

// Round records a round, and returns how long the next one must wait.
func (f *Fight) Round(backoff Backoff) time.Duration {
	if f.IsOver() {
		*f = Fight{}
	}
	f.rounds++
	if f.rounds > PromptRounds {
		f.wait = backoff(f.rounds - PromptRounds - 1)
	}
	f.until = time.Now().Add(f.wait)
	return f.wait
}

// Remaining is how much of that wait is left.
func (f *Fight) Remaining() time.Duration {
	if f.wait == 0 {
		return 0
	}
	return max(time.Until(f.until), 0)
}

// IsOver reports whether the other writer has kept quiet for long enough. It may be
// backing off as we do, so that is longer after a long wait.
func (f *Fight) IsOver() bool { return time.Since(f.until) > Peace+f.wait }

// Report says who keeps changing what, for an event.
type Report struct {
	// Object names the object, unless it is the one that the event is about.
	Object string
	// Managers are the other field managers, where the server tells.
	Managers []string
	Fields   []string
}

func (r Report) String() string {
	who := "another writer"
	if len(r.Managers) > 0 {
		who = fmt.Sprintf("field manager %q", r.Managers[0])
	}
	what := strings.Join(r.Fields[:min(len(r.Fields), maxNamed)], ", ")
	if more := len(r.Fields) - maxNamed; more > 0 {
		what += fmt.Sprintf(" and %d more", more)
	}
	switch {
	case what == "":
		what = r.Object
	case r.Object != "":
		what += " of " + r.Object
	}
	return who + " keeps changing " + what
}
