package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// defaultSyncTimeout is controller-runtime's.
const defaultSyncTimeout = 2 * time.Minute

// addRunnables adds three, since a manager starts and stops each sort at its own time.
func (e *engine[T]) addRunnables() error {
	workers, err := controller.NewUnmanaged(e.cfg.Name, controller.Options{
		Reconciler:              e,
		MaxConcurrentReconciles: e.cfg.Workers,
		ReconciliationTimeout:   e.cfg.Timeout,
		SkipNameValidation:      new(true), // a name would never be freed
		NewQueue: func(name string, _ workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			return e.schedule.Open(priorityqueue.New(name, func(o *priorityqueue.Opts[reconcile.Request]) { o.Log = e.log }))
		},
		LogConstructor: func(request *reconcile.Request) logr.Logger {
			if request != nil {
				return logr.Discard() // a pass logs for itself, with its trace ID
			}
			return e.log
		},
	})
	if err != nil {
		return err
	}
	elect := e.mgr.GetControllerOptions().NeedLeaderElection
	return errors.Join(
		e.mgr.Add(withCaches{RunnableFunc: e.outliveWorkers, cache: e.mgr.GetCache()}),
		e.mgr.Add(runnable{RunnableFunc: e.startWatches}),
		e.mgr.Add(runnable{
			RunnableFunc: func(ctx context.Context) error { return e.work(ctx, workers) },
			leaderOnly:   elect == nil || *elect,
		}),
	)
}

type runnable struct {
	manager.RunnableFunc
	leaderOnly bool
}

func (r runnable) NeedLeaderElection() bool { return r.leaderOnly }

// withCaches joins the group that a manager stops after its controllers have
// returned, or at once when it loses the lease.
type withCaches struct {
	manager.RunnableFunc
	cache cache.Cache
}

func (w withCaches) GetCache() cache.Cache { return w.cache }

func (e *engine[T]) outliveWorkers(ctx context.Context) error {
	defer e.publishMetrics()()
	<-ctx.Done()
	e.schedule.Close()
	e.cancelPasses()
	e.pool.Close()
	return nil
}

func (e *engine[T]) work(ctx context.Context, workers controller.Controller) error {
	select {
	case <-ctx.Done():
		return nil
	case <-e.ready:
	}
	e.catchUp(ctx)
	close(e.leading)
	returned := make(chan struct{})
	defer close(returned)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-returned:
		case <-time.After(e.cfg.ShutdownGrace):
			e.cancelPasses()
		}
	})()
	return workers.Start(ctx)
}

// startWatches runs on a standby too, so that it is ready to lead and reports
// what it cannot watch.
func (e *engine[T]) startWatches(ctx context.Context) error {
	if e.schedule.Closed() {
		return nil // a manager starts its runnables even while it stops
	}
	timeout := cmp.Or(e.mgr.GetControllerOptions().CacheSyncTimeout, defaultSyncTimeout)
	startUp, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := e.connect(logr.NewContext(ctx, e.log), startUp); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("controller %s: %w", e.cfg.Name, err)
	}
	close(e.ready)
	return nil
}
