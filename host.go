package ctrlkit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/connrotation"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit/internal/lease"
)

const (
	contactTimeout = 8 * time.Second
	// leaseLost is the text by which a manager reports it; there is no sentinel.
	leaseLost = "leader election lost"
)

// host is the manager that Start makes for one engine.
type host[T client.Object] struct {
	*engine[T]
	cluster *rest.Config
	dialer  *connrotation.Dialer
	options manager.Options
	lock    resourcelock.Interface // nil without leader election
	cache   *checkedCache
	manager manager.Manager

	running     context.Context
	stopManager context.CancelFunc
}

// newHost settles the manager's options, and adds to found what is wrong with
// them. It sends no request.
func newHost[T client.Object](ctx context.Context, found *problems, cluster *rest.Config, e *engine[T]) *host[T] {
	if cluster == nil {
		return nil
	}
	log := loggerFor(ctx)
	// Start's values live on in passes and runnables; its deadline and span do not.
	base := logr.NewContext(trace.ContextWithSpanContext(context.WithoutCancel(ctx), trace.SpanContext{}), log)
	h := &host[T]{engine: e, cluster: rest.CopyConfig(cluster)}
	h.running, h.stopManager = context.WithCancel(base)
	if h.cluster.QPS == 0 && h.cluster.RateLimiter == nil {
		h.cluster.QPS = -1 // the server has its own flow control; client-go's default is 5 a second
	}
	// Connections of its own, so that a stopped controller can close them.
	dial := h.cluster.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	h.dialer = connrotation.NewDialer(dial)
	h.cluster.Dial = h.dialer.DialContext

	h.options = manager.Options{
		Scheme:                  e.cfg.Scheme,
		Logger:                  log,
		BaseContext:             func() context.Context { return base },
		Client:                  client.Options{Cache: &client.CacheOptions{Unstructured: true}, Log: log},
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		Controller:              config.Controller{SkipNameValidation: new(true)},
		LeaderElectionID:        leaseName(e.cfg.Name, e.cfg.Selector),
		GracefulShutdownTimeout: new(e.cfg.ShutdownGrace + closingTimeout),
	}
	if e.cfg.Manager != nil {
		e.cfg.Manager(&h.options)
	}
	// Afterwards, so that replacing Options.Cache does not undo it.
	if len(e.cfg.Namespaces) > 0 {
		confined := map[string]cache.Config{}
		for _, namespace := range e.cfg.Namespaces {
			confined[namespace] = cache.Config{}
		}
		maps.Copy(confined, h.options.Cache.DefaultNamespaces)
		h.options.Cache.DefaultNamespaces = confined
	}
	if h.options.LeaderElection {
		var err error
		if h.lock, err = lease.New(h.cluster, &h.options); err != nil {
			found.add("Manager", "%w", err)
		}
		h.options.LeaderElectionResourceLockInterface = h.lock
		// That option gives the lease up when time runs out, with passes still running.
		h.options.LeaderElectionReleaseOnCancel = false
		h.options.Logger = withoutShutdownNoise(h.running, h.options.Logger)
	}
	h.options.NewCache = h.newCache(h.options.NewCache)
	return h
}

// leaseName gives each shard a lease of its own, however its selector is spelled.
func leaseName(name string, selector labels.Selector) string {
	name = strings.ToLower(strings.ReplaceAll(name, "_", "-"))
	requirements, _ := selector.Requirements()
	if len(requirements) == 0 {
		return name
	}
	terms := make([]string, len(requirements))
	for i, requirement := range requirements {
		terms[i] = strings.Replace(requirement.String(), "==", "=", 1)
	}
	slices.Sort(terms)
	return fmt.Sprintf("%s-%.5x", name, sha256.Sum256([]byte(strings.Join(terms, ","))))
}

func (h *host[T]) syncTimeout() time.Duration {
	// The margin lets the engine report first, which knows the kind at fault.
	return cmp.Or(h.options.Controller.CacheSyncTimeout, defaultSyncTimeout) + time.Second
}

// prepare makes the manager and checks that the cluster can serve it.
func (h *host[T]) prepare(ctx context.Context) error {
	if err := h.contact(ctx); err != nil {
		return err
	}
	if h.lock != nil {
		if err := lease.Check(ctx, h.lock); err != nil {
			return err
		}
	}
	var err error
	if h.manager, err = manager.New(h.cluster, h.options); meta.IsNoMatchError(err) {
		return fmt.Errorf("%w: install its CustomResourceDefinition", err)
	} else if err != nil {
		return err
	}
	if err := h.addProbes(); err != nil {
		return err
	}
	// Before the kind is looked for, so that Setup can install its CRD.
	deferred := &deferringManager{Manager: h.manager}
	if h.cfg.Setup != nil {
		if err := h.cfg.Setup(ctx, deferred); err != nil {
			return fmt.Errorf("in Setup: %w", err)
		}
	}
	failures := []error{h.cache.check(ctx, h.kind.new())}
	for _, watch := range h.cfg.Watches {
		if watch.kind != nil {
			failures = append(failures, h.cache.check(ctx, watch.kind))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if err := h.attach(h.manager); err != nil {
		return err
	}
	return deferred.admit()
}

// deferringManager holds back what Setup adds, so that abandon does not run it.
type deferringManager struct {
	manager.Manager
	mu       sync.Mutex
	waiting  []manager.Runnable
	admitted bool
}

func (m *deferringManager) Add(r manager.Runnable) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.admitted {
		return m.Manager.Add(r)
	}
	m.waiting = append(m.waiting, r)
	return nil
}

func (m *deferringManager) admit() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.admitted = true
	for _, r := range m.waiting {
		err = errors.Join(err, m.Manager.Add(r))
	}
	return err
}

// contact is the first request, since discovery takes no context and would hang
// on a server that does not answer.
func (h *host[T]) contact(ctx context.Context) error {
	server, err := discovery.NewDiscoveryClientForConfig(h.cluster)
	if err != nil {
		return fmt.Errorf("use the cluster's config: %w", err)
	}
	limited, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	if err := server.RESTClient().Get().AbsPath("/api").Do(limited).Error(); err != nil {
		return fmt.Errorf("cannot reach the API server at %s: check the address and credentials in the kubeconfig: %w", h.cluster.Host, err)
	}
	return nil
}

// addProbes adds checks, without which the probes answer 404.
func (h *host[T]) addProbes() error {
	return errors.Join(
		h.manager.AddHealthzCheck("ctrlkit", healthz.Ping),
		h.manager.AddReadyzCheck("ctrlkit", func(*http.Request) error {
			select {
			case <-h.ready:
				return nil
			default:
				return errors.New("the caches are not synced")
			}
		}),
	)
}

// abandon undoes a prepare that failed.
func (h *host[T]) abandon() {
	h.stopManager()
	if h.manager != nil && (h.options.HealthProbeBindAddress != "" || h.options.PprofBindAddress != "") {
		// A manager listens from the moment that it is made, and only Start closes its ports.
		h.schedule.Close()
		_ = h.manager.Start(h.running) // the error of prepare is the one to report
	}
	h.disconnect()
}

// run runs the manager until it fails, or until a stop is requested and the passes have drained.
func (h *host[T]) run(stop <-chan struct{}) error {
	defer h.stopManager()
	ended := make(chan error, 1)
	go func() { ended <- h.manager.Start(h.running) }()

	var drained <-chan struct{}
	for {
		select {
		case <-stop:
			stop, drained = nil, h.schedule.Close()
		case <-drained:
			// Only now, or the manager would stop renewing the lease under running passes.
			drained = nil
			h.stopManager()
		case err := <-ended:
			if err != nil && strings.Contains(err.Error(), leaseLost) {
				return fmt.Errorf("%w: could not renew the lease %s", ErrLeadershipLost, h.lock.Describe())
			}
			if err == nil {
				h.releaseLease()
			}
			return err
		}
	}
}

func (h *host[T]) releaseLease() {
	if h.lock == nil {
		return
	}
	ctx, cancel := closingContext(h.running)
	defer cancel()
	if err := lease.Release(ctx, h.lock); err != nil {
		h.log.Error(err, "Cannot release the lease; a standby takes over when it expires")
	}
}

func (h *host[T]) disconnect() { h.dialer.CloseAll() }
