package queue

import (
	"container/list"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// patience is how long a key waits before it gains on higher priorities.
	patience = 10 * time.Second
	// agedShare gives such keys one turn in so many.
	agedShare = 4
)

// fairOrder is the order in which due keys get a worker. The highest priority goes
// first, except that keys which have waited long get a fixed share of the turns.
// Within a priority the namespaces take turns, and within a namespace the oldest key
// goes first.
//
// It is the storage of a client-go work queue, which does the locking.
type fairOrder struct {
	// incoming is the priority of the key that is being added, for which the work
	// queue has no parameter. The Queue's lock guards it.
	incoming Priority

	waiting map[reconcile.Request]*list.Element
	// grew is set once waiting has held more than a few keys.
	grew  bool
	lanes [High - Low + 1]lane
	// sinceAged counts the turns since one went to a key for its age, and lastAged is
	// that key's priority.
	sinceAged int
	lastAged  Priority
}

// lane holds the keys of one priority.
type lane struct {
	// lines holds a *line for each namespace, the one whose turn it is first.
	lines       list.List
	byNamespace map[string]*list.Element
	// busySince is when the lane was last empty.
	busySince time.Time
}

// line holds the *waiter of each key of one namespace, oldest first.
type line struct {
	waiters list.List
	// servedNewest is set if the last turn went to the back of the line.
	servedNewest bool
}

type waiter struct {
	request  reconcile.Request
	priority Priority
	since    time.Time
}

func newFairOrder() *fairOrder {
	f := &fairOrder{waiting: map[reconcile.Request]*list.Element{}}
	for i := range f.lanes {
		f.lanes[i].byNamespace = map[string]*list.Element{}
	}
	return f
}

func (f *fairOrder) lane(priority Priority) *lane { return &f.lanes[priority-Low] }

// Len implements workqueue.Queue.
func (f *fairOrder) Len() int { return len(f.waiting) }

// Push implements workqueue.Queue.
func (f *fairOrder) Push(request reconcile.Request) {
	l := f.lane(f.incoming)
	if l.lines.Len() == 0 {
		l.busySince = time.Now()
	}
	place := l.byNamespace[request.Namespace]
	if place == nil {
		place = l.lines.PushBack(&line{})
		l.byNamespace[request.Namespace] = place
	}
	f.waiting[request] = place.Value.(*line).waiters.PushBack(&waiter{request: request, priority: f.incoming, since: time.Now()})
	f.grew = f.grew || len(f.waiting) > 64
}

// Touch implements workqueue.Queue. A key that is added again can only rise.
func (f *fairOrder) Touch(request reconcile.Request) {
	if element := f.waiting[request]; f.incoming > element.Value.(*waiter).priority {
		f.remove(element)
		f.Push(request)
	}
}

// Pop implements workqueue.Queue.
func (f *fairOrder) Pop() reconcile.Request {
	priority := f.pickPriority()
	l := f.lane(priority)
	place := l.lines.Front()
	next := place.Value.(*line)
	element := next.waiters.Front()
	// Behind a flood of creates, every other turn goes to the newest: that one is
	// likelier to have a person waiting for it.
	next.servedNewest = priority == High && time.Since(element.Value.(*waiter).since) > patience && !next.servedNewest
	if next.servedNewest {
		element = next.waiters.Back()
	}
	l.lines.MoveToBack(place)
	request := f.remove(element)
	if len(f.waiting) == 0 && f.grew {
		f.waiting, f.grew = map[reconcile.Request]*list.Element{}, false // a map does not shrink
	}
	return request
}

func (f *fairOrder) pickPriority() Priority {
	highest := High
	for f.lane(highest).lines.Len() == 0 {
		highest--
	}
	f.sinceAged++
	if f.sinceAged < agedShare {
		return highest
	}
	lower := [...]Priority{Low, Normal}
	if f.lastAged == Low {
		lower = [...]Priority{Normal, Low}
	}
	for _, priority := range lower {
		if priority < highest && f.lane(priority).isAged() {
			f.sinceAged, f.lastAged = 0, priority
			return priority
		}
	}
	return highest
}

// isAged reports whether keys have been waiting for longer than patience. The age of the
// key whose turn it is would not do: a young one would hold up all other namespaces.
func (l *lane) isAged() bool {
	return l.lines.Len() > 0 && time.Since(l.busySince) > patience
}

func (f *fairOrder) remove(element *list.Element) reconcile.Request {
	w := element.Value.(*waiter)
	l := f.lane(w.priority)
	place := l.byNamespace[w.request.Namespace]
	waiters := &place.Value.(*line).waiters
	waiters.Remove(element)
	if waiters.Len() == 0 {
		l.lines.Remove(place)
		delete(l.byNamespace, w.request.Namespace)
	}
	delete(f.waiting, w.request)
	return w.request
}
