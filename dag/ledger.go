package dag

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ctrlkit/ctrlkit/internal/status"
)

// A turn numbers one call of a step, such that it is higher than that of every
// call it had to wait for.
type turn = int

// view is the status as one step sees it. Views are shared, and never change.
type view struct {
	tree status.Tree
	// writers has the turns whose changes are in tree.
	writers bitset
}

// ledger collects the status changes of one pass. It is safe for concurrent use.
type ledger struct {
	base status.Tree

	mu      sync.Mutex
	stored  status.Tree
	entries map[turn]entry
	writers bitset
	fields  field
	clashes []clash
}

type entry struct {
	step    string
	changes []status.Change
}

// clash is a field that two independent steps set differently.
type clash struct {
	first, second turn
	path          []string
	err           error
}

// field indexes writers by path, so that a step is compared with those alone
// that touched the same fields.
type field struct {
	inner         map[string]*field
	here, beneath bitset
	// All writers here set sample's value unless mixed.
	sample status.Change
	mixed  bool
}

func newLedger(base status.Tree) *ledger {
	return &ledger{base: base, stored: base, entries: map[turn]entry{}}
}

// join returns the view that has the changes of all the given ones.
func (l *ledger) join(views []view) view {
	if len(views) == 0 {
		return view{tree: l.base}
	}
	first := views[0]
	joined := first
	for _, v := range views[1:] {
		joined.writers = joined.writers.union(v.writers)
	}
	if slices.Equal(joined.writers, first.writers) {
		return first
	}
	joined.tree = first.tree.Clone()
	l.mu.Lock()
	defer l.mu.Unlock()
	for writer := range joined.writers.except(first.writers) {
		joined.tree.Apply(l.entries[writer].changes...)
	}
	return joined
}

// record notes that a step has so far turned the status that it saw into tree.
// It returns the view of the steps after it, and a clash that the step is in.
func (l *ledger) record(t turn, step string, saw view, tree status.Tree) (view, error) {
	changes := status.Diff(saw.tree, tree)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(changes) == 0 {
		delete(l.entries, t)
		return saw, l.clashOf(t)
	}
	l.entries[t], l.writers = entry{step: step, changes: changes}, l.writers.with(t)
	after := view{tree: tree, writers: saw.writers.with(t)}
	for _, change := range changes {
		for rival := range l.fields.claim(t, change).except(after.writers) {
			if slices.ContainsFunc(l.entries[rival].changes, change.Clashes) {
				l.addClash(min(t, rival), max(t, rival), change)
				break
			}
		}
	}
	return after, l.clashOf(t)
}

// claim adds a writer of a field, and returns the writers that may clash with it.
func (f *field) claim(t turn, change status.Change) (rivals bitset) {
	for depth, key := range change.Path {
		if rivals = rivals.union(f.here); depth > 0 {
			f.beneath = f.beneath.with(t)
		}
		if f.inner == nil {
			f.inner = map[string]*field{}
		}
		if f.inner[key] == nil {
			f.inner[key] = &field{}
		}
		f = f.inner[key]
	}
	if f.here == nil {
		f.sample = change
	}
	if f.mixed = f.mixed || f.sample.Clashes(change); f.mixed {
		rivals = rivals.union(f.here)
	}
	f.here = f.here.with(t)
	return rivals.union(f.beneath)
}

func (l *ledger) addClash(first, second turn, change status.Change) {
	if slices.ContainsFunc(l.clashes, func(c clash) bool {
		return c.first == first && c.second == second && overlap(c.path, change.Path)
	}) {
		return
	}
	l.clashes = append(l.clashes, clash{first: first, second: second, path: change.Path, err: fmt.Errorf(
		"steps %q and %q set %s differently: put one after the other, or give each its own field",
		l.entries[first].step, l.entries[second].step, change)})
}

func (l *ledger) clashOf(t turn) error {
	for _, c := range l.clashes {
		if c.first == t || c.second == t {
			return c.err
		}
	}
	return nil
}

// allClashes returns the clashes in an order that does not depend on timing.
func (l *ledger) allClashes() []clash {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(slices.Values(l.clashes), func(a, b clash) int {
		return strings.Compare(a.err.Error(), b.err.Error())
	})
}

// whole returns the status with every change recorded so far.
func (l *ledger) whole() status.Tree {
	l.mu.Lock()
	defer l.mu.Unlock()
	tree := l.base.Clone()
	for writer := range l.writers.except(nil) {
		tree.Apply(l.entries[writer].changes...)
	}
	if len(l.clashes) == 0 {
		return tree
	}
	// A contested field keeps its stored value. If either step won, it would seem
	// to change nothing in the next pass, and the two would take turns unnoticed.
	for _, undo := range status.Diff(tree, l.stored) {
		if slices.ContainsFunc(l.clashes, func(c clash) bool { return overlap(c.path, undo.Path) }) {
			tree.Apply(undo)
		}
	}
	return tree
}

func (l *ledger) setStored(tree status.Tree) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored = tree
}

func overlap(a, b []string) bool {
	shared := min(len(a), len(b))
	return slices.Equal(a[:shared], b[:shared])
}
