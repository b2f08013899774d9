package schedule

import (
	"maps"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Queue is controller-runtime's work queue.
type Queue = priorityqueue.PriorityQueue[reconcile.Request]

// Open starts handing out turns through queue, which the schedule then owns. The
// result is the queue for the controller's workers.
func (s *Schedule) Open(queue Queue) Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		queue.ShutDown()
	} else {
		s.queue = queue
	}
	for key, e := range s.byKey {
		s.enqueue(key, e.next())
	}
	return &gate{Queue: queue, schedule: s}
}

// Close starts no further turn. The channel is closed once none is running.
func (s *Schedule) Close() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.drained
	}
	s.closed = true
	if s.queue != nil {
		s.queue.ShutDown()
	}
	if len(s.turns) == 0 {
		close(s.drained)
	}
	return s.drained
}

// Closed reports whether Close has been called.
func (s *Schedule) Closed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// Running lists the objects that are in a pass, in order.
func (s *Schedule) Running() []client.ObjectKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.turns), func(a, b client.ObjectKey) int {
		return strings.Compare(a.String(), b.String())
	})
}

// gate hands workers only keys that are due, so that a dropped echo does not
// count as a reconcile in the standard metrics.
type gate struct {
	Queue
	schedule *Schedule
}

func (g *gate) GetWithPriority() (reconcile.Request, int, bool) {
	for {
		request, priority, shutdown := g.Queue.GetWithPriority()
		if shutdown || g.schedule.begin(request.NamespacedName) {
			return request, priority, shutdown
		}
		g.Queue.Done(request)
	}
}

func (g *gate) Done(request reconcile.Request) {
	g.schedule.end(request.NamespacedName)
	g.Queue.Done(request)
}

// AddWithOpts ignores the controller's requeues: Turn.Finish has set the timer.
func (g *gate) AddWithOpts(priorityqueue.AddOpts, ...reconcile.Request) {}

func (g *gate) ShutDown() { g.schedule.Close() }

// Inlet returns a queue for an author's source. What is added to it becomes a
// cause, a rate-limited addition after limitedDelay; nothing can be taken from it.
func (s *Schedule) Inlet(limitedDelay time.Duration) Queue {
	return inlet{schedule: s, limitedDelay: limitedDelay}
}

type inlet struct {
	schedule     *Schedule
	limitedDelay time.Duration
}

func (i inlet) AddWithOpts(opts priorityqueue.AddOpts, requests ...reconcile.Request) {
	cause := Cause{Trigger: Source, After: opts.After}
	if opts.RateLimited && (opts.After <= 0 || i.limitedDelay < opts.After) {
		cause.After = i.limitedDelay
	}
	if opts.Priority != nil {
		cause.Priority = *opts.Priority
	}
	for _, request := range requests {
		i.schedule.Wake(request.NamespacedName, cause)
	}
}

func (i inlet) Add(request reconcile.Request) { i.AddAfter(request, 0) }

func (i inlet) AddAfter(request reconcile.Request, after time.Duration) {
	i.AddWithOpts(priorityqueue.AddOpts{After: after}, request)
}

func (i inlet) AddRateLimited(request reconcile.Request) { i.AddAfter(request, i.limitedDelay) }

func (i inlet) ShuttingDown() bool { return i.schedule.Closed() }

func (inlet) Get() (reconcile.Request, bool)                  { return reconcile.Request{}, true }
func (inlet) GetWithPriority() (reconcile.Request, int, bool) { return reconcile.Request{}, 0, true }
func (inlet) Len() int                                        { return 0 }
func (inlet) NumRequeues(reconcile.Request) int               { return 0 }
func (inlet) Done(reconcile.Request)                          {}
func (inlet) Forget(reconcile.Request)                        {}
func (inlet) ShutDown()                                       {}
func (inlet) ShutDownWithDrain()                              {}
