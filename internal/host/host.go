// Package host is one manager for any number of controllers: its cache, its lease,
// and the order in which all of it stops.
package host

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Host is a manager that gives the kit's controllers what they promise.
type Host struct {
	manager.Manager
	options   manager.Options
	informers *decode.Informers
	cache     *checkedCache
	// lock is nil without leader election.
	lock resourcelock.Interface
	// nextTerm is set if the lease lay released before the cache started.
	nextTerm *term
	// overrun makes the error for passes that had to be cancelled.
	overrun func(unfinished []client.ObjectKey) error

	// running ends when the inner manager is to stop.
	running     context.Context
	stopManager context.CancelFunc
	finished    chan struct{}
	deposed     context.Context
	depose      context.CancelFunc

	mu      sync.Mutex
	members []*Member
	// deferred holds what is added before the start, so that Abandon does not run it.
	deferred         []manager.Runnable
	started, closing bool
}

// Options describe a host.
type Options struct {
	Manager manager.Options
	// Shard, if it is not nil, is all that the cache holds of ShardKind.
	ShardKind schema.GroupVersionKind
	Shard     labels.Selector
	// Overrun makes the error that Start returns when it had to cancel passes.
	Overrun func(unfinished []client.ObjectKey) error
}

// Plan settles what a host needs before it has a manager. It sends no request. The
// values of ctx, and not its end, reach the manager.
func Plan(ctx context.Context, cluster *rest.Config, opts Options) (*Host, error) {
	h := &Host{options: opts.Manager, overrun: opts.Overrun, finished: make(chan struct{})}
	h.running, h.stopManager = context.WithCancel(context.WithoutCancel(ctx))
	h.deposed, h.depose = context.WithCancel(context.Background())
	h.informers = &decode.Informers{ShardKind: opts.ShardKind, Shard: opts.Shard, Report: h.reportBroken, MustBeCurrent: h.mustBeCurrent}
	h.options.NewCache = h.newCache(h.options.NewCache)
	if h.options.MapperProvider == nil {
		h.options.MapperProvider = newBoundedMapper
	}
	if !h.options.LeaderElection {
		return h, nil
	}
	var err error
	h.lock, err = newLock(cluster, &h.options)
	h.options.LeaderElectionResourceLockInterface = h.lock
	// That option gives the lease up when time runs out, with passes still running.
	h.options.LeaderElectionReleaseOnCancel = false
	if h.options.Logger.GetSink() == nil {
		h.options.Logger = ctrllog.Log
	}
	// Leader election logs these errors on every clean stop.
	h.options.Logger = telemetry.WithoutErrors(h.options.Logger, func(err error) bool {
		return h.running.Err() != nil && (err.Error() == leaseLost || errors.Is(err, context.Canceled))
	})
	// Before v0.25, a manager leaves the elector with the logger of its context.
	h.running = logr.NewContext(h.running, h.options.Logger)
	return h, err
}

// newBoundedMapper is a manager's default mapper, with a limit on how long one API that
// hangs can hold its lock, and with that every request of the manager's client.
func newBoundedMapper(config *rest.Config, httpClient *http.Client) (meta.RESTMapper, error) {
	bounded := *httpClient
	if bounded.Timeout == 0 {
		bounded.Timeout = discovery.Timeout
	}
	return apiutil.NewDynamicRESTMapper(config, &bounded)
}

// Build makes the manager.
func (h *Host) Build(cluster *rest.Config) error {
	options := h.options
	// The manager would let the lease go when its time is up. Run keeps that time instead.
	options.GracefulShutdownTimeout = new(noTimeout)
	cluster = rest.CopyConfig(cluster)
	cluster.Wrap(telemetry.Propagating)
	inner, err := manager.New(cluster, options)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w: install its CustomResourceDefinition", err)
	}
	h.Manager = inner
	return err
}

// Of returns the host behind mgr, which may be wrapped, or nil for another manager.
func Of(mgr manager.Manager) *Host {
	if c, ok := mgr.GetCache().(*checkedCache); ok {
		return c.host
	}
	return nil
}

// Informers tells what the cache selects, and which objects it leaves out.
func (h *Host) Informers() *decode.Informers { return h.informers }

// Kinds is the discovery that the host's controllers share.
func (h *Host) Kinds() *discovery.Client { return h.cache.access }

// Elects reports whether the host takes part in a leader election.
func (h *Host) Elects() bool { return h.lock != nil }

// Deposed returns a context that ends when the host has lost its lease.
func (h *Host) Deposed() context.Context { return h.deposed }

// Add implements manager.Manager.
func (h *Host) Add(r manager.Runnable) error {
	h.mu.Lock()
	started := h.started
	if !started {
		h.deferred = append(h.deferred, r)
	}
	h.mu.Unlock()
	if started {
		return h.Manager.Add(r)
	}
	return nil
}

// Join makes m one of the controllers that the host drains.
func (h *Host) Join(m *Member) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.members = append(h.members, m)
	if h.closing {
		m.Queue.Close()
	}
}

// Members returns the controllers that have joined.
func (h *Host) Members() []*Member {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.members)
}

// CheckLease tries, without changing anything, all that an election needs.
func (h *Host) CheckLease(ctx context.Context) error {
	nextTerm, err := checkLock(ctx, h.lock)
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.started {
		h.nextTerm = nextTerm
	}
	return err
}

// mustBeCurrent reports whether a current first list of a kind is likely to spare its
// controller a second one. Behind a leader it would be out of date when our turn comes.
func (h *Host) mustBeCurrent(kind object.Kind) bool {
	return (h.lock == nil || h.nextTerm != nil) && slices.ContainsFunc(h.Members(), func(m *Member) bool { return reflect.TypeOf(m.Kinds[0]) == kind.Type })
}

// HasMissedNothing reports, once the host leads, whether its cache of a kind is known to
// have all the writes of the leaders before it.
func (h *Host) HasMissedNothing(ctx context.Context, kind object.Kind) bool {
	return h.informers.BeganCurrent(kind) && (h.lock == nil || h.nextTerm != nil && isInTerm(ctx, h.lock, *h.nextTerm))
}

// CheckKinds tries all the kinds that the members watch.
func (h *Host) CheckKinds(ctx context.Context) error {
	var failures []error
	for _, m := range h.Members() {
		for _, kind := range m.Kinds {
			failures = append(failures, h.cache.check(ctx, kind))
		}
	}
	return errors.Join(failures...)
}

// reportBroken names an object that does not decode, in an event from the controller
// of its kind, or else from the first.
func (h *Host) reportBroken(broken decode.Broken) {
	members := h.Members()
	log := h.GetLogger()
	if len(members) > 0 {
		i := slices.IndexFunc(members, func(m *Member) bool { return reflect.TypeOf(m.Kinds[0]) == broken.Type })
		reporter := members[max(i, 0)]
		log = reporter.Log
		reporter.reportBroken(broken)
	}
	log.Error(broken.Err, "Skipping an object that does not decode", "namespace", broken.Meta.Namespace, "name", broken.Meta.Name)
}
