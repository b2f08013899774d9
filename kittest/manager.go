package kittest

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// Manager makes a Trial.Operator of a kubebuilder project's set-up code, on a
// plain manager with no leader election and no socket. It also suits [Cluster.Start].
//
// An in-memory cluster calls the webhooks that setup registers, for as long as
// the operator is up. While [Explore] keeps it down, setup is called again for a
// standby, which serves them and runs no controller. Those of a custom kind, at controller-runtime's usual
// paths, need no configuration: they see each create and update, and convert.
// For other rules, create a webhook configuration that names the path, such as
// kubebuilder's config/webhook/manifests.yaml; its host does not matter.
func Manager(scheme *runtime.Scheme, setup func(manager.Manager) error) func(context.Context, *rest.Config) error {
	return func(ctx context.Context, cluster *rest.Config) error {
		if scheme == nil || setup == nil {
			return errors.New("kittest.Manager needs a scheme and a setup function")
		}
		ctx, end := context.WithCancel(ctx)
		defer end()
		mgr, hooks, err := newManager(ctx, cluster, scheme)
		if err != nil {
			return err
		}
		if err := setup(mgr); err != nil {
			return fmt.Errorf("setup: %w", err)
		}
		hooks.standby = newStandby(ctx, scheme, setup)
		if err := hooks.connect(ctx, cluster, mgr); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
}

func newManager(ctx context.Context, cluster *rest.Config, scheme *runtime.Scheme) (manager.Manager, *webhookServer, error) {
	hooks := newWebhookServer(ctx)
	mgr, err := manager.New(cluster, manager.Options{
		Scheme:        scheme,
		Logger:        log.FromContext(ctx),
		BaseContext:   func() context.Context { return context.WithoutCancel(ctx) },
		Metrics:       metricsserver.Options{BindAddress: "0"},
		Controller:    controllerDefaults(),
		WebhookServer: hooks,
		NewCache: func(cluster *rest.Config, opts cache.Options) (cache.Cache, error) {
			c, err := cache.New(cluster, opts)
			return stoppableCache{Cache: run.InOrder(ctx, c), operator: ctx}, err
		},
	})
	return mgr, hooks, err
}

// controllerDefaults lets a controller start and stop any number of times. Before
// controller-runtime v0.25, which is known by a field that it added, the priority queue
// can deadlock if an event arrives as it stops:
// https://github.com/kubernetes-sigs/controller-runtime/issues/3538.
func controllerDefaults() config.Controller {
	_, stopsSafely := reflect.TypeFor[client.CacheOptions]().FieldByName("EnableReadYourWritesConsistency")
	return config.Controller{SkipNameValidation: new(true), UsePriorityQueue: &stopsSafely}
}

// A stoppableCache claims to have synced once the operator is told to stop.
// Manager.Start otherwise spins for ever if it is cancelled while an informer
// that an index has started cannot sync, as after a crash.
type stoppableCache struct {
	cache.Cache
	operator context.Context
}

func (c stoppableCache) WaitForCacheSync(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.operator, cancel)()
	return c.Cache.WaitForCacheSync(ctx) || c.operator.Err() != nil
}
