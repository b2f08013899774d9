package ctrlkit

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Config describes a controller for objects of type T. The zero value works for a
// built-in kind.
type Config[T client.Object] struct {
	// Name appears in logs, metrics, events and the lease. Default: the lower-case kind.
	Name string
	// Object carries the kind, and is only for an unstructured or metadata-only T.
	Object T
	// Finalizer is domain-qualified, such as "example.com/cleanup". If it is empty
	// none is added, and Delete runs only if something else holds the object back.
	Finalizer string
	// FormerFinalizers are earlier names. They count as ours, and a live object
	// trades them for Finalizer; if that is empty it keeps them until it is deleted.
	FormerFinalizers []string
	// TearDownIf, when true, gives a live object Delete and then releases it, as
	// when its opt-in label goes. It is also the filter: an object for which it is
	// true from the start gets no finalizer and no call, though it is cached.
	TearDownIf func(T) bool
	// Condition is the condition type that reports each outcome; empty for none.
	// "Ready" also keeps status.observedGeneration, Reconciling and Stalled. For a
	// kind with no status.conditions leave it empty: failures are still events.
	Condition string
	// Watches are further sources of passes.
	Watches []Watch
	// Workers is how many passes may run at once. Default 10.
	Workers int
	// Timeout bounds the context of one pass. Default 5m.
	Timeout time.Duration
	// Debounce delays a pass after an event, so that a burst gets one. It counts
	// from the first event, so nothing starves.
	Debounce time.Duration
	// Backoff spaces the retries of a failing object.
	Backoff Backoff
	// OnError picks the retry after a failure, given the delay that Backoff
	// suggests. Done gives up until something changes, except that a failed Delete
	// is always retried within Backoff.Max. It may change the status, cannot
	// release the finalizer, and is not asked about a terminal error from
	// CreateOrUpdate.
	OnError func(ctx context.Context, req *Request[T], err error, backoff time.Duration) Action
	// ShutdownGrace is how long Run and Register let passes finish. Default 25s.
	ShutdownGrace time.Duration
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider

	// The rest is for Start and Run. Register refuses it, since it belongs to the manager.

	// Scheme must know T. Default: client-go's.
	Scheme *runtime.Scheme
	// Namespaces confines the controller. Default: all.
	Namespaces []string
	// Selector picks this controller's shard of T's kind, which is then all that
	// Request.Client shows of that kind. It is part of the default lease name. It is
	// no opt-in: an object that stops matching keeps the finalizer and gets no
	// Delete. Use TearDownIf for that.
	Selector labels.Selector
	// Manager edits the kit's defaults, to turn on leader election, metrics or probes.
	Manager func(*manager.Options)
	// Setup adds indexes, health checks, webhooks or runnables. It runs before the
	// manager starts, and its context bounds start-up only.
	Setup func(context.Context, manager.Manager) error
}

// Backoff doubles the delay with each failure in a row, from Min to Max, with
// jitter. Min == Max is a fixed delay. Default: 100ms to 5m.
type Backoff struct{ Min, Max time.Duration }

const (
	defaultWorkers       = 10
	defaultTimeout       = 5 * time.Minute
	defaultMinBackoff    = 100 * time.Millisecond
	defaultMaxBackoff    = 5 * time.Minute
	defaultShutdownGrace = 25 * time.Second

	jitter = 0.2
)

func (c Config[T]) withDefaults(kind string) Config[T] {
	c.Name = cmp.Or(c.Name, strings.ToLower(kind))
	c.Workers = cmp.Or(c.Workers, defaultWorkers)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, defaultShutdownGrace)
	c.Backoff.Max = cmp.Or(c.Backoff.Max, max(defaultMaxBackoff, c.Backoff.Min))
	c.Backoff.Min = cmp.Or(c.Backoff.Min, min(defaultMinBackoff, c.Backoff.Max))
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.Selector == nil {
		c.Selector = labels.Everything()
	}
	return c
}

// after returns the delay that follows a failure with earlier ones in a row before it.
func (b Backoff) after(earlier int) time.Duration {
	delay := b.Max
	if earlier < 63 && b.Min <= b.Max>>earlier {
		delay = b.Min << earlier
	}
	spread := time.Duration(float64(delay) * jitter)
	low, high := max(delay-spread, b.Min), delay+min(spread, b.Max-delay)
	return low + rand.N(high-low+1)
}
