package children

// This file decides what to do about each desired child. It sends no request and keeps
// no state.

// situation is all that the plan needs to know of one desired child.
type situation struct {
	kind *kind

	exists, terminating bool
	// existedBefore means that the set has had a child of this name.
	existedBefore bool
	upToDate      bool
	// needsMarks means that its labels, annotations or owner reference are wrong.
	needsMarks bool
	retained   bool
	// ready is only worked out for a kind that has a MaxUnavailable.
	ready bool
	// failed means that a request for it has failed in this run.
	failed bool
	// held means that it waits for an earlier stage.
	held bool
	// refusedInPlace means that the server has refused to update it in this run.
	refusedInPlace bool
	// limited means that writing it has to wait for the limiter.
	limited bool
	// unguarded means that its write will not name a version, and could put back an owner reference that was just stripped.
	unguarded bool
}

// move is what to do about one child.
type move int

const (
	leave move = iota
	// awaitTurn leaves a child until more of its kind are ready, and awaitPeace until the
	// limiter lets it be written.
	awaitTurn
	awaitPeace
	create
	repairMarks
	update
	// replaceIfDifferent asks the server first whether the child itself would change.
	replaceIfDifferent
	replace
)

// changesChild reports whether a move may take a ready child out of service.
func (m move) changesChild() bool { return m >= update }

// plan is a move for each desired child, in their order.
type plan struct {
	moves []move
	// checkParent is set if a move might undo the garbage collector's work.
	checkParent bool
}

func makePlan(situations []situation) plan {
	unavailable := map[*kind]int{}
	for _, s := range situations {
		// A write that failed may have landed all the same.
		if !s.isAvailable() || s.failed {
			unavailable[s.kind]++
		}
	}
	p := plan{moves: make([]move, len(situations))}
	for i, s := range situations {
		m := s.move()
		if limit := s.kind.MaxUnavailable; limit > 0 && s.isAvailable() && m.changesChild() {
			if unavailable[s.kind] >= limit {
				m = awaitTurn
			}
			unavailable[s.kind]++
		}
		if s.limited && (m == create || m.changesChild()) {
			m = awaitPeace
		}
		p.moves[i] = m
		p.checkParent = p.checkParent || m >= replaceIfDifferent || m == create && s.existedBefore || m >= repairMarks && s.unguarded
	}
	return p
}

func (s situation) isAvailable() bool { return s.exists && !s.terminating && s.ready }

// move is what the child needs, whatever the others do.
func (s situation) move() move {
	switch {
	case s.failed, s.terminating, s.held:
		return leave
	case !s.exists:
		return create
	case (s.upToDate || s.kind.Update == OnDelete) && s.needsMarks:
		return repairMarks
	case s.upToDate || s.kind.Update == OnDelete:
		return leave
	case s.retained:
		return update
	case s.kind.Update == Recreate:
		return replaceIfDifferent
	case s.refusedInPlace:
		return replace
	default:
		return update
	}
}
