package children

import (
	"slices"
	"testing"
)

func TestThePlan(t *testing.T) {
	var (
		missing  = situation{}
		current  = situation{exists: true, upToDate: true, ready: true}
		starting = situation{exists: true, upToDate: true}
		old      = situation{exists: true, ready: true}
		broken   = situation{exists: true}
		leaving  = situation{exists: true, terminating: true, ready: true}
	)
	with := func(s situation, edit func(*situation)) situation { edit(&s); return s }
	for name, c := range map[string]struct {
		kind        Kind
		children    []situation
		want        []move
		checkParent bool
	}{
		"in place":         {Kind{}, []situation{missing, current, old, leaving}, []move{create, leave, update, leave}, false},
		"one that was had": {Kind{}, []situation{{existedBefore: true}}, []move{create}, true},
		"on delete":        {Kind{Update: OnDelete}, []situation{old, with(old, func(s *situation) { s.needsMarks = true })}, []move{leave, repairMarks}, false},
		"recreate":         {Kind{Update: Recreate}, []situation{old, with(old, func(s *situation) { s.retained = true })}, []move{replaceIfDifferent, update}, true},
		"if immutable":     {Kind{Update: RecreateIfImmutable}, []situation{old, with(old, func(s *situation) { s.refusedInPlace = true })}, []move{update, replace}, true},
		"in a fight":       {Kind{}, []situation{{limited: true, existedBefore: true}, with(old, func(s *situation) { s.limited = true })}, []move{awaitPeace, awaitPeace}, false},

		"a rollout goes in order":    {Kind{MaxUnavailable: 2}, []situation{current, old, old, old}, []move{leave, update, update, awaitTurn}, false},
		"it waits for a later child": {Kind{MaxUnavailable: 1}, []situation{old, starting}, []move{awaitTurn, leave}, false},
		"for one that is missing":    {Kind{MaxUnavailable: 1}, []situation{old, missing}, []move{awaitTurn, create}, false},
		"for one that is going":      {Kind{MaxUnavailable: 1}, []situation{leaving, old}, []move{leave, awaitTurn}, false},
		"for a write that failed":    {Kind{MaxUnavailable: 1}, []situation{with(old, func(s *situation) { s.failed = true }), old}, []move{leave, awaitTurn}, false},
		"broken ones go at once":     {Kind{MaxUnavailable: 1}, []situation{old, broken, broken}, []move{awaitTurn, update, update}, false},
	} {
		k := &kind{Kind: c.kind}
		for i := range c.children {
			c.children[i].kind = k
		}
		if got := makePlan(c.children); !slices.Equal(got.moves, c.want) || got.checkParent != c.checkParent {
			t.Errorf("%s: got %+v, want %v and checkParent=%t", name, got, c.want, c.checkParent)
		}
	}
}
