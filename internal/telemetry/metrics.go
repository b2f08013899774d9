package telemetry

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	passesTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ctrlkit_passes_total",
		Help: "Passes that have ended, by path and outcome.",
	}, []string{"controller", "path", "outcome"})
	dampedTotal = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ctrlkit_damped_total",
		Help: "Times that an object was slowed because of another writer.",
	}, []string{"controller"})

	waitingObjects = prometheus.NewDesc("ctrlkit_finalizer_waiting_objects",
		"Terminating objects that hold the controller's finalizer.", []string{"controller"}, nil)
	oldestWait = prometheus.NewDesc("ctrlkit_finalizer_oldest_wait_seconds",
		"How long ago the oldest of these was deleted; 0 if there is none.", []string{"controller"}, nil)
	overduePasses = prometheus.NewDesc("ctrlkit_overdue_passes",
		"Passes that are still running although their timeout has passed.", []string{"controller"}, nil)

	gauges gaugeCollector
)

func init() { metrics.Registry.MustRegister(passesTotal, dampedTotal, &gauges) }

// Metrics are the series of one controller.
type Metrics struct {
	Controller string
	// Waiting returns the terminating objects that hold the controller's finalizer.
	Waiting func() []client.Object
	// Overdue counts the passes that are past their timeout.
	Overdue atomic.Int64
}

// Publish shows the series until the result is called.
func (m *Metrics) Publish() (withdraw func()) {
	// At zero from the start, so that rate() sees the first failure.
	for _, path := range []string{PathCreateOrUpdate, PathDelete} {
		for _, outcome := range []string{OutcomeDone, OutcomePending, OutcomeError} {
			passesTotal.WithLabelValues(m.Controller, path, outcome)
		}
	}
	dampedTotal.WithLabelValues(m.Controller)
	gauges.published.Store(m, nil)
	return func() { gauges.published.Delete(m) }
}

// CountPass counts a pass that has ended.
func (m *Metrics) CountPass(path, outcome string) {
	passesTotal.WithLabelValues(m.Controller, path, outcome).Inc()
}

// CountDamped counts one slowing of an object.
func (m *Metrics) CountDamped() { dampedTotal.WithLabelValues(m.Controller).Inc() }

// gaugeCollector counts at each scrape, so that nothing is kept per object and a
// wait grows without events.
type gaugeCollector struct{ published sync.Map }

func (c *gaugeCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- waitingObjects
	descs <- oldestWait
	descs <- overduePasses
}

func (c *gaugeCollector) Collect(samples chan<- prometheus.Metric) {
	// Controllers of one name may run at once, and then share their series.
	waits, overdue := map[string]map[types.UID]time.Duration{}, map[string]int64{}
	for key := range c.published.Range {
		m := key.(*Metrics)
		if waits[m.Controller] == nil {
			waits[m.Controller] = map[types.UID]time.Duration{}
		}
		for _, obj := range m.Waiting() {
			waits[m.Controller][obj.GetUID()] = time.Since(deletedAt(obj))
		}
		overdue[m.Controller] += m.Overdue.Load()
	}
	for name, byUID := range waits {
		var oldest time.Duration
		for _, wait := range byUID {
			oldest = max(oldest, wait)
		}
		samples <- prometheus.MustNewConstMetric(waitingObjects, prometheus.GaugeValue, float64(len(byUID)), name)
		samples <- prometheus.MustNewConstMetric(oldestWait, prometheus.GaugeValue, oldest.Seconds(), name)
		samples <- prometheus.MustNewConstMetric(overduePasses, prometheus.GaugeValue, float64(overdue[name]), name)
	}
}

// deletedAt is when obj was deleted. Its deletionTimestamp is the end of its grace period.
func deletedAt(obj client.Object) time.Time {
	at := obj.GetDeletionTimestamp().Time
	if grace := obj.GetDeletionGracePeriodSeconds(); grace != nil {
		return at.Add(-time.Duration(*grace) * time.Second)
	}
	return at
}
