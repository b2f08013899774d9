package telemetry

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/ctrlkit/ctrlkit/internal/object"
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
	objectsByState = prometheus.NewDesc("ctrlkit_objects",
		"The controller's objects, by their state.", []string{"controller", "state"}, nil)
	oldestUnready = prometheus.NewDesc("ctrlkit_oldest_unready_seconds",
		"The longest that an object has been waiting or failing; 0 if there is none.", []string{"controller"}, nil)

	gauges gaugeCollector
)

func init() { metrics.Registry.MustRegister(passesTotal, dampedTotal, &gauges) }

// Metrics are the series of one controller.
type Metrics struct {
	Controller string
	Objects    Objects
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
	descs <- objectsByState
	descs <- oldestUnready
}

// census sums up the controllers of one name, which may run at once and then share their series.
type census struct {
	waits   map[types.UID]time.Duration
	overdue int64
	states  [Departed]int
	unready time.Duration
}

func (c *census) add(m *Metrics) {
	now := time.Now()
	for _, obj := range m.Waiting() {
		c.waits[obj.GetUID()] = now.Sub(object.DeletedAt(obj))
	}
	c.overdue += m.Overdue.Load()
	for obj := range m.Objects.All() {
		if c.states[obj.State]++; obj.State.IsUnready() {
			c.unready = max(c.unready, now.Sub(obj.Since))
		}
	}
}

func (c *gaugeCollector) Collect(samples chan<- prometheus.Metric) {
	byName := map[string]*census{}
	for _, m := range Published() {
		if byName[m.Controller] == nil {
			byName[m.Controller] = &census{waits: map[types.UID]time.Duration{}}
		}
		byName[m.Controller].add(m)
	}
	for name, sum := range byName {
		gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
			samples <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{name}, labels...)...)
		}
		var oldest time.Duration
		for _, wait := range sum.waits {
			oldest = max(oldest, wait)
		}
		gauge(waitingObjects, float64(len(sum.waits)))
		gauge(oldestWait, oldest.Seconds())
		gauge(overduePasses, float64(sum.overdue))
		gauge(oldestUnready, sum.unready.Seconds())
		for state, count := range sum.states {
			gauge(objectsByState, float64(count), State(state).String())
		}
	}
}
