package kittest_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

const finalizer = "example.com/bucket"

type (
	operator = func(context.Context, *rest.Config) error
	step     = func(context.Context, client.Client) error
)

// cloud is an external system of buckets.
type cloud struct {
	mu      sync.Mutex
	buckets map[string]string
}

func newCloud() *cloud { return &cloud{buckets: map[string]string{}} }

func (c *cloud) put(ctx context.Context, id, value string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		c.buckets[id] = value
	}
	return ctx.Err()
}

func (c *cloud) remove(ctx context.Context, id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() == nil {
		delete(c.buckets, id)
	}
	return ctx.Err()
}

func (c *cloud) values() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Values(c.buckets))
}

// oneBucketPerWidget is a Check.
func (c *cloud) oneBucketPerWidget(ctx context.Context, cl client.Client) error {
	var widgets testapi.WidgetList
	if err := cl.List(ctx, &widgets); err != nil {
		return err
	}
	var want []string
	for _, w := range widgets.Items {
		want = append(want, w.Spec.Value)
	}
	slices.Sort(want)
	if got := c.values(); !slices.Equal(got, want) {
		return fmt.Errorf("the cloud has buckets %q, want %q", got, want)
	}
	return nil
}

func createWidget(ctx context.Context, c client.Client) error {
	w := widget("default", "a")
	w.Spec.Value = "small"
	return c.Create(ctx, w)
}

func editWidget(ctx context.Context, c client.Client) error {
	return c.Patch(ctx, widget("default", "a"), client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"value":"large"}}`)))
}

func deleteWidget(ctx context.Context, c client.Client) error {
	return c.Delete(ctx, widget("default", "a"))
}

// plain makes an operator for Widgets out of controller-runtime alone.
func plain(setUp func(client.Client, *builder.Builder) reconcile.Func) operator {
	return managed(func(mgr manager.Manager, b *builder.Builder) reconcile.Func { return setUp(mgr.GetClient(), b) })
}

// wary is plain, for a reconciler that acts on a Widget only if its cache has the newest version.
func wary(setUp func(client.Client, *builder.Builder) reconcile.Func) operator {
	return managed(func(mgr manager.Manager, b *builder.Builder) reconcile.Func {
		next := setUp(mgr.GetClient(), b)
		return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			cached, live := &testapi.Widget{}, &testapi.Widget{}
			if err := mgr.GetClient().Get(ctx, req.NamespacedName, cached); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			err := mgr.GetAPIReader().Get(ctx, req.NamespacedName, live)
			if err != nil || live.ResourceVersion != cached.ResourceVersion {
				return reconcile.Result{}, client.IgnoreNotFound(err) // the newer version's event is on its way
			}
			return next(ctx, req)
		}
	})
}

func managed(setUp func(manager.Manager, *builder.Builder) reconcile.Func) operator {
	return func(ctx context.Context, cluster *rest.Config) error {
		mgr, err := manager.New(cluster, manager.Options{
			Scheme:     scheme,
			Logger:     log.FromContext(ctx),
			Metrics:    metricsserver.Options{BindAddress: "0"},
			Controller: config.Controller{SkipNameValidation: new(true)},
		})
		if err != nil {
			return err
		}
		b := builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).WithOptions(controller.Options{NewQueue: unmeasuredQueue})
		if err := b.Complete(setUp(mgr, b)); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
}

// unmeasuredQueue is a work queue without a name, and so without metrics.
// Their ticker fires twice a fake second, thousands of times in each of Explore's runs.
func unmeasuredQueue(_ string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return workqueue.NewTypedRateLimitingQueue(limiter)
}

// eachWidget is plain, for a reconciler that acts only on Widgets that exist.
func eachWidget(pass func(context.Context, client.Client, *testapi.Widget) (reconcile.Result, error)) operator {
	return plain(func(c client.Client, _ *builder.Builder) reconcile.Func {
		return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			w := &testapi.Widget{}
			if err := c.Get(ctx, req.NamespacedName, w); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return pass(ctx, c, w)
		}
	})
}
