package queue

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// WorkQueue is what controller-runtime's workers and sources take.
type WorkQueue = priorityqueue.PriorityQueue[reconcile.Request]

// Open starts handing out turns, and returns the queue for the controller's workers.
// It shows in the workqueue metrics under name.
func (q *Queue) Open(name string) WorkQueue {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.fair = newFairOrder()
	q.due = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[reconcile.Request]{
		Name:  name,
		Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[reconcile.Request]{Name: name, Queue: q.fair}),
	})
	if q.closed {
		q.due.ShutDown()
	}
	// In order, so that the same cluster gives the same run.
	for _, key := range slices.SortedFunc(maps.Keys(q.byKey), CompareKeys) {
		q.schedule(q.byKey[key], q.byKey[key].nextAlarm())
	}
	return workerQueue{queue: q}
}

// CompareKeys orders keys by namespace and name.
func CompareKeys(a, b types.NamespacedName) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// Close starts no further turn. The channel is closed once none is running.
func (q *Queue) Close() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return q.drained
	}
	q.closed = true
	if q.due != nil {
		q.due.ShutDown()
	}
	for _, e := range q.byKey {
		e.stopTimer()
	}
	if len(q.turns) == 0 {
		close(q.drained)
	}
	return q.drained
}

// Closed reports whether Close has been called.
func (q *Queue) Closed() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.closed
}

// Running lists the objects that are in a pass, in order.
func (q *Queue) Running() []types.NamespacedName {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.SortedFunc(maps.Keys(q.turns), CompareKeys)
}

// inertQueue is a WorkQueue that takes nothing and gives nothing.
type inertQueue struct{}

func (inertQueue) AddWithOpts(priorityqueue.AddOpts, ...reconcile.Request) {}
func (inertQueue) Add(reconcile.Request)                                   {}
func (inertQueue) AddAfter(reconcile.Request, time.Duration)               {}
func (inertQueue) AddRateLimited(reconcile.Request)                        {}
func (inertQueue) Get() (reconcile.Request, bool)                          { return reconcile.Request{}, true }
func (inertQueue) GetWithPriority() (reconcile.Request, int, bool) {
	return reconcile.Request{}, 0, true
}
func (inertQueue) Len() int                          { return 0 }
func (inertQueue) NumRequeues(reconcile.Request) int { return 0 }
func (inertQueue) Done(reconcile.Request)            {}
func (inertQueue) Forget(reconcile.Request)          {}
func (inertQueue) ShutDown()                         {}
func (inertQueue) ShutDownWithDrain()                {}

// workerQueue hands workers only keys that are due, so that a dropped event does not
// count as a reconcile in the standard metrics. It ignores their requeues, since
// Turn.Finish has set the timer.
type workerQueue struct {
	inertQueue
	queue *Queue
}

func (w workerQueue) GetWithPriority() (reconcile.Request, int, bool) {
	for {
		request, shutdown := w.queue.due.Get()
		if shutdown || w.queue.begin(request.NamespacedName) {
			return request, 0, shutdown
		}
		w.Done(request)
	}
}

func (w workerQueue) Done(request reconcile.Request) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.queue.fair.incoming = Low // for a key that was added meanwhile; end raises it if need be
	w.queue.due.Done(request)
	w.queue.end(request.NamespacedName)
}

func (w workerQueue) ShutDown()          { w.queue.Close() }
func (w workerQueue) ShuttingDown() bool { return w.queue.Closed() }

// ForSource returns a queue for an author's source. What is added to it becomes a
// cause, a rate-limited addition after limitedDelay. Nothing can be taken from it.
func (q *Queue) ForSource(limitedDelay time.Duration) WorkQueue {
	return sourceQueue{queue: q, limitedDelay: limitedDelay}
}

type sourceQueue struct {
	inertQueue
	queue        *Queue
	limitedDelay time.Duration
}

func (s sourceQueue) AddWithOpts(opts priorityqueue.AddOpts, requests ...reconcile.Request) {
	cause := Cause{Trigger: Source, After: opts.After}
	if opts.RateLimited && (opts.After <= 0 || s.limitedDelay < opts.After) {
		cause.After = s.limitedDelay
	}
	if opts.Priority != nil {
		cause.Priority = Priority(cmp.Compare(*opts.Priority, 0))
	}
	for _, request := range requests {
		s.queue.Wake(request.NamespacedName, cause)
	}
}

func (s sourceQueue) Add(request reconcile.Request) { s.AddAfter(request, 0) }

func (s sourceQueue) AddAfter(request reconcile.Request, after time.Duration) {
	s.AddWithOpts(priorityqueue.AddOpts{After: after}, request)
}

func (s sourceQueue) AddRateLimited(request reconcile.Request) { s.AddAfter(request, s.limitedDelay) }
func (s sourceQueue) ShuttingDown() bool                       { return s.queue.Closed() }
