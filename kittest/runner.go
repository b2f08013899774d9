package kittest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Controller describes a controller-runtime reconciler to Run.
type Controller struct {
	// For is the kind to reconcile.
	For client.Object
	// New makes the reconciler, typically from the manager's client.
	New func(manager.Manager) reconcile.Reconciler
	// Owns are the kinds whose changes wake their controlling owner.
	Owns []client.Object
	// Namespace confines the cache. The default is all namespaces.
	Namespace string
}

// Pass is one finished call of a reconciler.
type Pass struct {
	Start  time.Time        // when the reconciler was called
	Result reconcile.Result // what it returned
	Err    error            // also for a panic

	key    client.ObjectKey
	number int
}

// Moment is a point in a Runner's history; the zero value is its start. A time
// would not do, since on a fake clock many passes share one.
type Moment struct{ started int }

// Runner is a running reconciler. It makes one pass at a time. Its methods are safe for concurrent use.
type Runner struct {
	cluster    *Cluster
	kind       client.Object
	reconciler reconcile.Reconciler
	cache      cache.Cache

	mu      sync.Mutex
	changed chan struct{} // closed and replaced at each change below
	history []Pass
	started int
	busy    bool
	holds   int
}

// Run starts a reconciler under a manager of its own, on Config, until the test ends.
func (c *Cluster) Run(t testing.TB, ctrl Controller) *Runner {
	t.Helper()
	r := &Runner{cluster: c, kind: ctrl.For, changed: make(chan struct{})}
	mgr, err := r.newManager(ctrl, testLogger(t))
	if err != nil {
		t.Fatalf("kittest: Run: %v", err)
	}
	c.Start(t, func(ctx context.Context, _ *rest.Config) error { return mgr.Start(ctx) })
	ctx, end := c.beginWait()
	defer end()
	if !r.cache.WaitForCacheSync(ctx) {
		t.Fatalf("kittest: Run: %v", c.gaveUp(ctx, "the cache to start"))
	}
	for _, kind := range append([]client.Object{ctrl.For}, ctrl.Owns...) {
		if _, err := r.cache.GetInformer(ctx, kind); err != nil {
			t.Fatalf("kittest: Run: watching %T: %v", kind, errors.Join(err, context.Cause(ctx)))
		}
	}
	return r
}

func (r *Runner) newManager(ctrl Controller, logger logr.Logger) (manager.Manager, error) {
	if ctrl.For == nil || ctrl.New == nil {
		return nil, errors.New("set both Controller.For and Controller.New")
	}
	for _, kind := range append([]client.Object{ctrl.For}, ctrl.Owns...) {
		if _, err := r.cluster.testbed().Resolve(kind); err != nil {
			return nil, err
		}
	}
	opts := manager.Options{
		Scheme:     r.cluster.client.Scheme(),
		Logger:     logger,
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: controllerDefaults(),
	}
	if ctrl.Namespace != "" {
		opts.Cache.DefaultNamespaces = map[string]cache.Config{ctrl.Namespace: {}}
	}
	mgr, err := manager.New(r.cluster.Config(), opts)
	if err != nil {
		return nil, err
	}
	r.cache, r.reconciler = mgr.GetCache(), ctrl.New(mgr)
	b := builder.ControllerManagedBy(mgr).For(ctrl.For)
	for _, kind := range ctrl.Owns {
		b = b.Owns(kind)
	}
	return mgr, b.Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		pass, err := r.pass(ctx, req.NamespacedName, func() bool { return r.holds == 0 })
		if err != nil {
			return reconcile.Result{}, nil // stopped before its turn came
		}
		return pass.Result, pass.Err
	}))
}

// Reconcile makes one pass for a key now, also during a Hold, and returns its
// result, on which nothing is requeued. It first lets the cache catch up with
// that object, unless HoldWatches keeps it behind.
func (r *Runner) Reconcile(t testing.TB, key client.ObjectKey) (reconcile.Result, error) {
	t.Helper()
	ctx, end := r.cluster.beginWait()
	defer end()
	switch err := r.catchUp(ctx, key); {
	case ctx.Err() != nil:
		t.Fatalf("kittest: %v", r.cluster.gaveUp(ctx, "the cache to have %s", key))
	case err != nil:
		t.Fatalf("kittest: waiting for the cache to have %s: %v", key, err)
	}
	pass, err := r.pass(ctx, key, func() bool { return true })
	if err != nil || ctx.Err() != nil {
		t.Fatalf("kittest: %v", r.cluster.gaveUp(ctx, "the running pass to end"))
	}
	return pass.Result, pass.Err
}

func (r *Runner) catchUp(ctx context.Context, key client.ObjectKey) error {
	mapping, err := r.cluster.testbed().Resolve(r.kind)
	if err != nil || r.cluster.tap.Held(mapping.Resource.Resource) {
		return err
	}
	version := func(from client.Reader) (string, error) {
		obj := r.kind.DeepCopyObject().(client.Object)
		err := from.Get(ctx, key, obj)
		return obj.GetResourceVersion(), client.IgnoreNotFound(err)
	}
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		live, liveErr := version(r.cluster.client)
		cached, cacheErr := version(r.cache)
		return live == cached, errors.Join(liveErr, cacheErr)
	})
}

// pass calls the reconciler once no other pass runs and allowed is true. It fails if ctx ends first.
func (r *Runner) pass(ctx context.Context, key client.ObjectKey, allowed func() bool) (Pass, error) {
	pass := Pass{key: key}
	err := r.when(ctx, func() bool {
		if r.busy || !allowed() {
			return false
		}
		r.started++
		r.busy, pass.number = true, r.started
		return true
	})
	if err != nil {
		return pass, err
	}
	r.cluster.passes.Add(1)
	defer r.cluster.passes.Add(-1)
	pass.Start = time.Now()
	pass.Err = testbed.Protect(func() (err error) {
		pass.Result, err = r.reconciler.Reconcile(ctx, reconcile.Request{NamespacedName: key})
		return err
	})
	r.update(func() { r.busy, r.history = false, append(r.history, pass) })
	return pass, nil
}

// Hold waits for the pass in progress, and starts no other until release is
// called. Events queue up meanwhile.
func (r *Runner) Hold(t testing.TB) (release func()) {
	t.Helper()
	r.update(func() { r.holds++ })
	ctx, end := r.cluster.beginWait()
	defer end()
	if r.when(ctx, func() bool { return !r.busy }) != nil {
		t.Fatalf("kittest: %v", r.cluster.gaveUp(ctx, "the running pass to end"))
	}
	return sync.OnceFunc(func() { r.update(func() { r.holds-- }) })
}

// Passes returns the finished passes for a key, oldest first.
func (r *Runner) Passes(key client.ObjectKey) []Pass {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.history), func(p Pass) bool { return p.key != key })
}

// Now returns the present moment, for WaitPass.
func (r *Runner) Now() Moment {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Moment{started: r.started}
}

// WaitPass returns the first pass for a key that started after the moment, once it has finished.
func (r *Runner) WaitPass(t testing.TB, key client.ObjectKey, after Moment) Pass {
	t.Helper()
	ctx, end := r.cluster.beginWait()
	defer end()
	var pass Pass
	err := r.when(ctx, func() bool {
		i := slices.IndexFunc(r.history, func(p Pass) bool { return p.key == key && p.number > after.started })
		if i >= 0 {
			pass = r.history[i]
		}
		return i >= 0
	})
	if err != nil {
		t.Fatalf("kittest: %v", r.cluster.gaveUp(ctx, "a pass for %s; the earlier ones:\n%s", key, testbed.LastLines(r.Passes(key), 10)))
	}
	return pass
}

// String gives the start and the outcome of the pass.
func (p Pass) String() string {
	outcome := "done"
	switch {
	case p.Err != nil:
		outcome = "error: " + p.Err.Error()
	case !p.Result.IsZero():
		outcome = fmt.Sprintf("requeue after %v", p.Result.RequeueAfter)
	}
	return p.Start.Format("15:04:05.000 ") + outcome
}

// when calls done under the lock, now and after each update, until it returns true.
func (r *Runner) when(ctx context.Context, done func() bool) error {
	for {
		r.mu.Lock()
		ok, changed := done(), r.changed
		r.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *Runner) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}
