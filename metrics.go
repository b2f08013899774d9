package ctrlkit

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

var (
	passesTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ctrlkit_passes_total",
		Help: "Passes that have ended, by path and outcome.",
	}, []string{"controller", "path", "outcome"})

	waitingObjects = prometheus.NewDesc("ctrlkit_finalizer_waiting_objects",
		"Terminating objects that hold the controller's finalizer.", []string{"controller"}, nil)
	oldestWait = prometheus.NewDesc("ctrlkit_finalizer_oldest_wait_seconds",
		"How long the oldest of these has been terminating; 0 if there is none.", []string{"controller"}, nil)

	deletions deletionCollector
)

func init() { metrics.Registry.MustRegister(passesTotal, &deletions) }

// deletionSource is a running controller.
type deletionSource interface {
	name() string
	awaitingRelease() []client.Object
}

// deletionCollector counts at each scrape, so that nothing is kept per object
// and a wait grows without events.
type deletionCollector struct{ sources sync.Map }

func (c *deletionCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- waitingObjects
	descs <- oldestWait
}

func (c *deletionCollector) Collect(samples chan<- prometheus.Metric) {
	// Controllers of one name may run at once, and then share their series.
	waits := map[string]map[types.UID]time.Duration{}
	for key := range c.sources.Range {
		source := key.(deletionSource)
		if waits[source.name()] == nil {
			waits[source.name()] = map[types.UID]time.Duration{}
		}
		for _, obj := range source.awaitingRelease() {
			waits[source.name()][obj.GetUID()] = time.Since(obj.GetDeletionTimestamp().Time)
		}
	}
	for name, byUID := range waits {
		var oldest time.Duration
		for _, wait := range byUID {
			oldest = max(oldest, wait)
		}
		samples <- prometheus.MustNewConstMetric(waitingObjects, prometheus.GaugeValue, float64(len(byUID)), name)
		samples <- prometheus.MustNewConstMetric(oldestWait, prometheus.GaugeValue, oldest.Seconds(), name)
	}
}

// publishMetrics shows the controller's series until the result is called.
func (e *engine[T]) publishMetrics() (withdraw func()) {
	// At zero from the start, so that rate() sees the first failure.
	for _, path := range []string{telemetry.PathCreateOrUpdate, telemetry.PathDelete} {
		for _, outcome := range []string{telemetry.OutcomeDone, telemetry.OutcomePending, telemetry.OutcomeError} {
			passesTotal.WithLabelValues(e.cfg.Name, path, outcome)
		}
	}
	deletions.sources.Store(deletionSource(e), nil)
	return func() { deletions.sources.Delete(deletionSource(e)) }
}

func (e *engine[T]) name() string { return e.cfg.Name }

func (e *engine[T]) awaitingRelease() []client.Object {
	objects := e.schedule.Objects()
	for _, broken := range e.undecodable.All() {
		objects = append(objects, broken.Meta)
	}
	return slices.DeleteFunc(objects, func(obj client.Object) bool {
		return !terminating(obj) || !holdsAny(obj, e.ownFinalizers...)
	})
}
