package dag

import (
	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// A set that is torn down keeps its data until the other steps are done, since one may take it over.
// This file sees to it that those steps do not in turn wait for the set.

// handToPass keeps the pass pending for a step that lingers, but not the graph: the steps after that must have their turn.
func (w *walk[T]) handToPass(action ctrlkit.Action) {
	object.Remember(link.PassOf(w.req).Scratch(), func(all *link.Lingering[ctrlkit.Action]) { *all = append(*all, action) })
}

// passOnLingering makes a graph that is torn down as a whole linger, if that is all that keeps it from being done.
func (w *walk[T]) passOnLingering() {
	lingers, isBusy := false, false
	for _, s := range w.states {
		if r := s.result; r != nil && !r.finished() {
			lingers, isBusy = lingers || r.lingers, isBusy || !r.lingers
		}
	}
	if w.deleting && lingers && !isBusy {
		w.place.Lingers.Store(true) // without it, no step could have lingered
	}
}
