package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file has what a host needs when the kit, and not the author, sets it up.

const contactTimeout = 8 * time.Second

// Defaults are the kit's choices for a manager that it makes itself.
type Defaults struct {
	Scheme     *runtime.Scheme
	Namespaces []string
	Grace      time.Duration
	// Edit, if it is not nil, has the author's changes.
	Edit func(*manager.Options)
}

// Options returns the options of a manager whose runnables start from base.
func (d Defaults) Options(base context.Context) manager.Options {
	log := logr.FromContextOrDiscard(base)
	options := manager.Options{
		Scheme:                  d.Scheme,
		Logger:                  log,
		BaseContext:             func() context.Context { return base },
		Client:                  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		Controller:              config.Controller{SkipNameValidation: new(true)},
		GracefulShutdownTimeout: new(d.Grace + object.ClosingTimeout),
	}
	if d.Edit != nil {
		d.Edit(&options)
	}
	// Afterwards, so that replacing Options.Cache does not undo these.
	if options.Cache.DefaultWatchErrorHandler == nil {
		// The default logs to controller-runtime's global logger, which may not be set yet.
		options.Cache.DefaultWatchErrorHandler = func(ctx context.Context, r *toolscache.Reflector, err error) {
			toolscache.DefaultWatchErrorHandler(logr.NewContext(ctx, log), r, err)
		}
	}
	if len(d.Namespaces) > 0 {
		confined := map[string]cache.Config{}
		for _, namespace := range d.Namespaces {
			confined[namespace] = cache.Config{}
		}
		maps.Copy(confined, options.Cache.DefaultNamespaces)
		options.Cache.DefaultNamespaces = confined
	}
	return options
}

// LacksLeaseName reports whether options ask for an election and name no lease. No name can be
// derived safely: two operators of one kind would share it, and one of them would never work.
func LacksLeaseName(options manager.Options) bool {
	return options.LeaderElection && options.LeaderElectionID == "" && options.LeaderElectionResourceLockInterface == nil
}

// FormerLeaseName returns the lease that earlier releases took if none was named.
func FormerLeaseName(name string, selector labels.Selector) string {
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

// Contact sends a first request, since a manager's discovery takes no context and would
// hang on a server that does not answer. Only the time on the wire is limited: a
// credential plugin may be waiting for a person. client-go cannot interrupt one, so
// when ctx ends it is left to finish alone.
func Contact(ctx context.Context, cluster *rest.Config) error {
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timed := rest.CopyConfig(cluster)
	// The credential plugin wraps what is set here, so it has run before this does.
	timed.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			timer := time.AfterFunc(contactTimeout, func() { cancel(context.DeadlineExceeded) })
			context.AfterFunc(limited, func() { timer.Stop() })
			return next.RoundTrip(req)
		})
	})
	server, err := discovery.NewDiscoveryClientForConfig(timed)
	if err != nil {
		return fmt.Errorf("use the cluster's config: %w", err)
	}
	answered := make(chan error, 1)
	go func() { answered <- server.RESTClient().Get().AbsPath("/api").Do(limited).Error() }()
	select {
	case err = <-answered:
	case <-limited.Done():
		err = limited.Err()
	}
	if err != nil && limited.Err() != nil {
		err = context.Cause(limited)
	}
	if err != nil {
		return fmt.Errorf("cannot reach the API server at %s: check the address and credentials in the kubeconfig: %w", cluster.Host, err)
	}
	return nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// AddProbes adds checks, without which the probes answer 404. A manager that the author
// has set up gets none: if it serves a conversion webhook, its caches cannot sync until
// it is ready.
func (h *Host) AddProbes() error {
	return errors.Join(
		h.AddHealthzCheck("ctrlkit", healthz.Ping),
		h.AddReadyzCheck("ctrlkit", func(*http.Request) error {
			for _, m := range h.Members() {
				select {
				case <-m.synced:
				default:
					return errors.New("the caches are not synced")
				}
			}
			return nil
		}),
	)
}

// AwaitMembers returns once every member has started, or with an error once ctx ends
// or ended is closed.
func (h *Host) AwaitMembers(ctx context.Context, ended <-chan struct{}) error {
	// The margin lets the member report first, which knows the kind at fault.
	ctx, cancel := context.WithTimeout(ctx, h.syncTimeout()+time.Second)
	defer cancel()
	for _, m := range h.Members() {
		started := m.synced
		if !h.Elects() {
			started = m.leading // or an edit that follows could race the comparison with the server, and cost a read
		}
		select {
		case <-started:
		case <-ended:
			return errors.New("the manager has stopped")
		case <-ctx.Done():
			return fmt.Errorf("wait for the caches: %w", ctx.Err())
		}
	}
	return nil
}

func (h *Host) syncTimeout() time.Duration {
	if timeout := h.options.Controller.CacheSyncTimeout; timeout != 0 {
		return timeout
	}
	return DefaultSyncTimeout
}
