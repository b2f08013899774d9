// Package standin does the work of the controller manager, the scheduler and a kubelet, on a cluster
// that has none. Workloads get Pods, Pods run on one node, and claims are bound. No container runs.
//
// One goroutine does it all, in rounds and in a fixed order, so that runs on a fake clock repeat.
package standin

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// How long things take, on the clock of the cluster.
const (
	startTime = 2 * time.Second // from a Pod's getting its node until it runs
	stopTime  = 2 * time.Second // from its deletion until it has gone, unless its grace period is shorter
	workTime  = time.Second     // that a Job's Pod runs
	bindTime  = time.Second     // for a claim to get its volume
	probeTime = time.Second     // between two probes

	// A round begins so long after its cause, when the events of one write have all arrived.
	// The odd nanoseconds keep it from falling on the same instant as another's write.
	gatherTime = 10*time.Millisecond + 37*time.Nanosecond
)

// The field managers of the real programs.
const (
	controllerManager = client.FieldOwner("kube-controller-manager")
	scheduler         = client.FieldOwner("kube-scheduler")
	kubelet           = client.FieldOwner("kubelet")
)

// StandIns run until they are stopped. A nil one does nothing.
type StandIns struct {
	stop  func()
	busy  atomic.Bool
	heard atomic.Int64
}

// Stop returns once they have ended.
func (s *StandIns) Stop() {
	if s != nil {
		s.stop()
	}
}

// Activity returns a count that has risen if they may have changed anything, and whether they will within seconds.
func (s *StandIns) Activity() (count int64, busy bool) {
	if s == nil {
		return 0, false
	}
	return s.heard.Load(), s.busy.Load()
}

// world is all that the stand-ins know. Only the goroutine of run touches it, but for the inbox.
type world struct {
	*StandIns
	podReady func(*corev1.Pod) bool
	end      kind
	client   client.WithWatch
	inbox    inbox
	cache

	alarms   map[ref]alarm
	failures map[ref]int // in a row

	hasNode   bool
	addresses map[string]bool
	waiting   map[ref]map[ref]bool // Pods by the claim that they lack, and claims by the volume
}

// An alarm has an object looked at again.
type alarm struct {
	at   time.Time
	work bool // it will change something, unlike a probe, a deadline or a retry
}

// Start runs the stand-ins in all namespaces. Several may serve one cluster.
// podReady is the readiness probe of every Pod that runs. With nil, each is ready.
func Start(cluster *rest.Config, podReady func(*corev1.Pod) bool) (*StandIns, error) {
	return start(cluster, podReady, kinds)
}

// start leaves the kinds from end on to others.
func start(cluster *rest.Config, podReady func(*corev1.Pod) bool, end kind) (*StandIns, error) {
	c, err := client.NewWithWatch(cluster, client.Options{Mapper: mapper()})
	if err != nil {
		return nil, err
	}
	w := &world{
		StandIns: &StandIns{}, podReady: podReady, end: end, client: c, inbox: inbox{filled: make(chan struct{}, 1)}, cache: newCache(),
		alarms: map[ref]alarm{}, failures: map[ref]int{}, addresses: map[string]bool{}, waiting: map[ref]map[ref]bool{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for k := range kinds {
		running.Go(func() { w.follow(ctx, k) })
	}
	running.Go(func() { w.run(ctx) })
	w.stop = func() {
		cancel()
		running.Wait()
	}
	return w.StandIns, nil
}

func (w *world) run(ctx context.Context) {
	for {
		var ring <-chan time.Time
		var first time.Time
		working := false
		for _, a := range w.alarms {
			if working = working || a.work; first.IsZero() || a.at.Before(first) {
				first = a.at
			}
		}
		if !first.IsZero() {
			ring = time.After(time.Until(first))
		}
		w.busy.Store(working)
		select {
		case <-ctx.Done():
		case <-ring:
		case <-w.inbox.filled:
			w.busy.Store(true)
		}
		if !pause(ctx, gatherTime) {
			return
		}
		w.round(ctx)
	}
}

// round takes in what has happened, and works until nothing is left to do now.
func (w *world) round(ctx context.Context) {
	for _, n := range w.inbox.take() {
		w.heard.Add(1) // every write comes back as news
		w.learn(n)
	}
	if len(w.listed) < int(kinds) {
		return // a workload would seem to have no Pods
	}
	for at, a := range w.alarms {
		if !a.at.After(time.Now()) {
			w.due[at.kind][at] = true
			delete(w.alarms, at)
		}
	}
	// Parts come before their owners, whose status then tells the whole change in one write.
	for k := kind(0); k < kinds && ctx.Err() == nil; k++ {
		if len(w.due[k]) == 0 {
			continue
		}
		for _, at := range slices.SortedFunc(maps.Keys(w.due[k]), compareRefs) {
			delete(w.due[k], at)
			w.visit(ctx, at)
		}
		k = -1
	}
}

func (w *world) visit(ctx context.Context, at ref) {
	delete(w.alarms, at)
	obj := w.objects[at]
	if obj == nil || at.kind >= w.end {
		delete(w.failures, at)
		return
	}
	err := w.sync(ctx, obj)
	if err == nil {
		delete(w.failures, at)
		return
	}
	// What the server refuses, such as an invalid Pod, is tried ever less often, and holds up nothing else.
	delay := 100 * time.Millisecond << min(w.failures[at], 10)
	w.failures[at]++
	w.setAlarm(at, alarm{at: time.Now().Add(delay), work: apierrors.IsConflict(err)})
}

func (w *world) setAlarm(at ref, a alarm) {
	if set, ok := w.alarms[at]; ok {
		a.work = a.work || set.work
		if set.at.Before(a.at) {
			a.at = set.at
		}
	}
	w.alarms[at] = a
}

// finished reports whether some work on obj is over by now, and else has obj looked at again when it is.
func (w *world) finished(obj client.Object, end time.Time) bool {
	return w.reached(obj, alarm{at: end, work: true})
}

// expired is finished for a deadline, which nobody waits for.
func (w *world) expired(obj client.Object, deadline time.Time) bool {
	return w.reached(obj, alarm{at: deadline})
}

func (w *world) reached(obj client.Object, a alarm) bool {
	if !a.at.After(time.Now()) {
		return true
	}
	w.setAlarm(refTo(obj), a)
	return false
}

// since returns when it was first called with this moment, for the times in objects are whole seconds.
func since(moment *time.Time) time.Time {
	if moment.IsZero() {
		*moment = time.Now()
	}
	return *moment
}

func seconds[T int32 | int64](n T) time.Duration { return time.Duration(n) * time.Second }

// pause reports whether the context is still live afterwards.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
