package dag

import (
	"slices"
	"strings"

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

// tellCaller says, through the graph's own link.Step, what keeps it from being done.
func (w *walk[T]) tellCaller() {
	if w.place.Unfinished != nil {
		w.place.Unfinished.ComeBefore = w.unfinishedComeBefore
	}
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

// unfinishedComeBefore is link.Unfinished.ComeBefore.
func (w *walk[T]) unfinishedComeBefore(path string) bool {
	isBefore, leadsThere := make([]bool, len(w.nodes)), make([]bool, len(w.nodes))
	for i, n := range slices.Backward(w.nodes) {
		isBefore[i] = slices.ContainsFunc(n.dependents, func(after int) bool { return leadsThere[after] })
		leadsThere[i] = isBefore[i] || strings.HasPrefix(path+"/", w.place.Below(n.Name).Path+"/")
	}
	for i, s := range w.states {
		switch r := s.result; {
		case r.finished() && r.inner.ComeBefore == nil, s.tornDown && isBefore[i]:
		case r == nil || r.inner.ComeBefore == nil || !r.inner.ComeBefore(path):
			return false
		}
	}
	return true
}
