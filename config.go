package ctrlkit

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// Config describes a controller for objects of type T. The zero value works for a
// built-in kind.
type Config[T client.Object] struct {
	// Name appears in logs, metrics and events. Default: the lower-case kind.
	Name string
	// Object carries the kind, and is only for an unstructured or metadata-only T.
	Object T
	// Finalizer is domain-qualified, such as "example.com/cleanup". It may be empty only
	// if there is nothing to clean up, as with a [Funcs] that has no OnDelete.
	Finalizer string
	// FormerFinalizers are earlier names. They count as ours, and a live object
	// trades them for Finalizer; if that is empty it keeps them until it is deleted.
	FormerFinalizers []string
	// TearDownIf, when true, gives a live object Delete and then releases it, as
	// when its opt-in label goes. It is also the filter: an object for which it is
	// true from the start gets no finalizer and no call, though it is cached.
	// It needs a Finalizer.
	TearDownIf func(T) bool
	// PauseIf, while true, keeps both functions from being called and the finalizer from
	// being added or removed, so a paused object that is deleted waits. The condition stays
	// as it was, and with Condition set a Paused one is added.
	PauseIf func(T) bool
	// WakeIf, if set, is asked whether an update to an object needs a pass, for kinds that
	// change all the time. It cannot suppress one for a deletion, a lost finalizer, or a
	// new answer from TearDownIf, PauseIf or the Keys of Uses.
	WakeIf func(before, after T) bool
	// Uses names other objects that an object needs, and that must outlive it.
	Uses []Use[T]
	// Condition is the condition type that reports each outcome; empty for none.
	// "Ready" also keeps status.observedGeneration, Reconciling and Stalled. For a
	// kind with no status.conditions leave it empty: failures are still events.
	Condition string
	// Watches are further sources of passes.
	Watches []Watch
	// Workers is how many passes may run at once. Default: what the manager sets
	// for this kind or for all controllers, or else 10.
	Workers int
	// Timeout bounds the context of one pass. Default: the manager's
	// ReconciliationTimeout, or else 5m.
	Timeout time.Duration
	// Debounce delays a pass after an event, so that a burst gets one. It counts
	// from the first event, so nothing starves.
	Debounce time.Duration
	// Backoff spaces the retries of a failing object.
	Backoff Backoff
	// OnError picks the retry after a failure, given the delay that Backoff
	// suggests. Done gives up until something changes, except that a failed Delete
	// is always retried within Backoff.Max. It may change the status and name the reason, cannot
	// release the finalizer, and is not asked about a terminal error from
	// CreateOrUpdate.
	OnError func(ctx context.Context, req *Request[T], err error, backoff time.Duration) Action
	// ShutdownGrace is how long Run and a manager let passes finish. Default 25s.
	ShutdownGrace time.Duration
	// TracerProvider defaults to the global one.
	TracerProvider trace.TracerProvider

	// The rest is for Start and Run. Register refuses it, since it belongs to the manager.

	// Scheme must know T. Default: client-go's.
	Scheme *runtime.Scheme
	// Namespaces confines the controller. Default: all.
	Namespaces []string
	// Selector picks this controller's shard of T's kind, which is then all that
	// Request.Client shows of that kind. Each shard needs a LeaderElectionID of its own.
	// It is no opt-in: an object that stops matching keeps the finalizer and gets no
	// Delete. Use TearDownIf for that.
	Selector labels.Selector
	// Manager edits the kit's defaults, to turn on leader election, metrics or probes.
	// Leader election needs a LeaderElectionID.
	Manager func(*manager.Options)
	// Setup adds indexes, health checks, webhooks, runnables, or further controllers
	// with Register. It runs before the manager starts, and its context bounds start-up only.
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
)

func (c Config[T]) withDefaults(kind string) Config[T] {
	c.Name = cmp.Or(c.Name, strings.ToLower(kind))
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, defaultShutdownGrace)
	c.Backoff.Max = cmp.Or(c.Backoff.Max, max(defaultMaxBackoff, c.Backoff.Min))
	c.Backoff.Min = cmp.Or(c.Backoff.Min, min(defaultMinBackoff, c.Backoff.Max))
	c.Namespaces = slices.Compact(slices.Sorted(slices.Values(c.Namespaces)))
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.Selector == nil {
		c.Selector = labels.Everything()
	}
	return c
}

// withLimits fills in what the manager's settings for its controllers may decide.
func (c Config[T]) withLimits(kind schema.GroupKind, limits config.Controller) Config[T] {
	c.Workers = cmp.Or(c.Workers, max(limits.GroupKindConcurrency[kind.String()], 0), max(limits.MaxConcurrentReconciles, 0), defaultWorkers)
	c.Timeout = cmp.Or(c.Timeout, max(limits.ReconciliationTimeout, 0), defaultTimeout)
	return c
}

// check adds to found everything that is wrong with r and c. It returns T's kind, and the setting in which r runs.
func (c Config[T]) check(found *problems, r Reconciler[T], scheme *runtime.Scheme) (object.Kind, *link.Setting) {
	kind, example := c.checkFields(found, scheme)
	setting := &link.Setting{Object: example, Scheme: scheme, Condition: c.Condition, Finalizers: c.finalizers()}
	if object.IsNil(r) {
		found.add("Reconciler", "is nil: pass one, such as ctrlkit.Funcs")
	} else if example != nil {
		found.addAll(setting.Adopt(link.Describe(r, setting, link.Step{})))
	}
	return kind, setting
}

// finalizers returns Finalizer, if there is one, and then FormerFinalizers.
func (c Config[T]) finalizers() []string {
	return slices.DeleteFunc(append([]string{c.Finalizer}, c.FormerFinalizers...), func(name string) bool { return name == "" })
}

// checkFields returns T's kind and an empty object of it, which is nil if T is no such type.
func (c Config[T]) checkFields(found *problems, scheme *runtime.Scheme) (object.Kind, client.Object) {
	if c.Name != "" && (len(validation.IsQualifiedName(c.Name)) > 0 || strings.Contains(c.Name, "/")) {
		found.add("Name", "%q cannot name the source of events: use at most 63 letters, digits, '-', '_' and '.'", c.Name)
	}
	c.checkFinalizers(found)
	c.checkNumbers(found)
	c.checkUses(found, scheme)
	for i, watch := range c.Watches {
		if err := watch.check(scheme); err != nil {
			found.add(fmt.Sprintf("Watches[%d]", i), "%w", err)
		}
	}
	if c.Condition != "" && len(validation.IsQualifiedName(c.Condition)) > 0 {
		found.add("Condition", "%q is not a condition type: use a word such as \"Ready\"", c.Condition)
	}

	k := object.Kind{Type: reflect.TypeFor[T]()}
	var example client.Object = c.Object
	if !object.IsNil(c.Object) {
		k.Type = reflect.TypeOf(c.Object)
	}
	if k.Type.Kind() != reflect.Pointer {
		found.add("T", "%s is not a pointer to an object: use a type such as *corev1.ConfigMap", k.Type)
		return k, nil
	}
	if object.IsNil(c.Object) {
		example = k.New()
	}
	var err error
	k.GVK, err = object.KindOf(example, scheme)
	if err != nil {
		field := "Scheme"
		if object.CarriesKind(example) {
			field = "Object"
		}
		found.add(field, "%w", err)
	}
	if c.Condition != "" && !status.HoldsConditions(example) {
		found.add("Condition", "%T has no status.conditions: give its status a []metav1.Condition, or leave Condition empty", example)
	}
	return k, example
}

func (c Config[T]) checkFinalizers(found *problems) {
	if c.TearDownIf != nil && len(c.finalizers()) == 0 {
		found.add("Finalizer", `is empty, so an object for which TearDownIf turns true would never get Delete: set Config.Finalizer to a name such as "example.com/cleanup"; `+
			"or, if there is nothing to clean up, remove TearDownIf and return Done from CreateOrUpdate for those objects")
	}
	if c.Finalizer != "" {
		if !strings.Contains(c.Finalizer, "/") {
			found.add("Finalizer", "%q has no domain: use a name such as \"example.com/cleanup\", and keep one that is in use in FormerFinalizers", c.Finalizer)
		} else if reasons := validation.IsQualifiedName(c.Finalizer); len(reasons) > 0 {
			found.add("Finalizer", "%q is not a name such as \"example.com/cleanup\": %s", c.Finalizer, reasons[0])
		}
	}
	for _, former := range c.FormerFinalizers {
		switch former {
		case "":
			found.add("FormerFinalizers", "has an empty name: remove it")
		case c.Finalizer:
			found.add("FormerFinalizers", "%q is the current Finalizer: list earlier names only", former)
		case metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents:
			found.add("FormerFinalizers", "%q belongs to the garbage collector: remove it", former)
		}
	}
}

func (c Config[T]) checkNumbers(found *problems) {
	if c.Workers < 0 {
		found.add("Workers", "%d is negative: use 0 for the default", c.Workers)
	}
	for _, d := range []struct {
		field string
		value time.Duration
	}{
		{"Timeout", c.Timeout}, {"Debounce", c.Debounce}, {"ShutdownGrace", c.ShutdownGrace},
		{"Backoff.Min", c.Backoff.Min}, {"Backoff.Max", c.Backoff.Max},
	} {
		if d.value < 0 {
			found.add(d.field, "%s is negative: use 0 for the default", d.value)
		}
	}
	if c.Backoff.Max > 0 && c.Backoff.Min > c.Backoff.Max {
		found.add("Backoff", "Min (%s) is above Max (%s): lower Min or raise Max", c.Backoff.Min, c.Backoff.Max)
	}
}

// checkScope is check for the fields that only Start and Run take.
func (c Config[T]) checkScope(found *problems) {
	for _, namespace := range c.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			found.add("Namespaces", "%q is not a namespace name: correct it, or leave the list empty for all", namespace)
		}
	}
	if c.Selector != nil {
		if _, selects := c.Selector.Requirements(); !selects {
			found.add("Selector", "selects nothing: leave it nil for everything")
		}
	}
}

// refuseScope is checkScope for Register.
func (c Config[T]) refuseScope(found *problems) {
	for _, f := range []struct {
		field   string
		set     bool
		instead string
	}{
		{"Scheme", c.Scheme != nil, "set manager.Options.Scheme"},
		{"Namespaces", len(c.Namespaces) > 0, "set manager.Options.Cache.DefaultNamespaces"},
		{"Selector", c.Selector != nil, "set a Label in manager.Options.Cache.ByObject, and a LeaderElectionID per shard"},
		{"Manager", c.Manager != nil, "pass those options to ctrlkit.NewManager"},
		{"Setup", c.Setup != nil, "call it with the manager yourself"},
	} {
		if f.set {
			found.add(f.field, "is for Start and Run: with Register, %s", f.instead)
		}
	}
}
