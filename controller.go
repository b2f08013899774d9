package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/nils"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Controller is a running controller with a manager of its own.
type Controller struct {
	name         string
	tracer       trace.Tracer
	schedule     *schedule.Schedule
	cancelPasses context.CancelFunc
	requestStop  context.CancelFunc

	// ended is closed once err is set and the manager has returned; done, once the
	// last pass has too.
	ended, done chan struct{}
	err         error
}

// Start starts a controller, and returns once its caches are synced; on a standby
// too. ctx bounds start-up only, and lends its logger: without one, slog.Default
// is used. No port is bound unless [Config].Manager asks for one.
//
// Start fails within seconds, leaving nothing running, on a bad config, an
// unreachable server, a missing CRD, or missing list, watch or lease access.
func Start[T client.Object](ctx context.Context, cluster *rest.Config, r Reconciler[T], cfg Config[T]) (_ *Controller, err error) {
	cfg.Scheme = cmp.Or(cfg.Scheme, scheme.Scheme)
	var found problems
	if cluster == nil {
		found.add("cluster", "is nil: pass a *rest.Config, such as the one from config.GetConfig")
	}
	k := cfg.check(&found, r, cfg.Scheme)
	cfg.checkScope(&found)
	e := newEngine(r, cfg, k)
	h := newHost(ctx, &found, cluster, e)
	if err := found.err(); err != nil {
		return nil, err
	}

	ctx, span := startLifecycleSpan(ctx, e.tracer, "start", e.cfg.Name)
	defer func() {
		if err != nil {
			err = fmt.Errorf("start controller %s: %w", e.cfg.Name, err)
		}
		telemetry.End(span, err)
	}()
	if err := h.prepare(ctx); err != nil {
		h.abandon()
		return nil, err
	}

	c := &Controller{
		name: e.cfg.Name, tracer: e.tracer, schedule: e.schedule, cancelPasses: e.cancelPasses,
		ended: make(chan struct{}), done: make(chan struct{}),
	}
	var stopRequested context.Context
	stopRequested, c.requestStop = context.WithCancel(context.Background())
	go func() {
		c.err = h.run(stopRequested.Done())
		close(c.ended)
		c.cancelPasses()
		<-c.schedule.Close()
		h.disconnect()
		close(c.done)
	}()

	ctx, cancel := context.WithTimeout(ctx, h.syncTimeout())
	defer cancel()
	started := e.ready
	if h.lock == nil {
		started = e.leading // or an edit that follows Start could race the comparison, and cost a read
	}
	select {
	case <-started:
		return c, nil
	case <-c.done:
		return nil, c.err
	case <-ctx.Done():
		c.requestStop()
		c.cancelPasses()
		<-c.done
		return nil, fmt.Errorf("wait for the caches: %w", ctx.Err())
	}
}

// Stop starts no new pass, lets the running ones finish with a live context, and
// then releases the lease. If ctx ends first, it cancels them and returns a
// [*StopError]; the lease is held and [Controller.Done] stays open until they have
// returned. Otherwise it returns [Controller.Err]. It may be called more than
// once, also concurrently.
func (c *Controller) Stop(ctx context.Context) (err error) {
	select {
	case <-c.done:
		return c.err
	default:
	}
	_, span := startLifecycleSpan(ctx, c.tracer, "stop", c.name)
	defer func() { telemetry.End(span, err) }()
	c.schedule.Close()
	c.requestStop()
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
	}
	overrun := &StopError{Unfinished: c.schedule.Running(), Err: ctx.Err()}
	c.cancelPasses()
	select {
	case <-c.ended:
		if c.err != nil {
			return errors.Join(c.err, overrun)
		}
	default:
	}
	return overrun
}

// Done is closed once the controller has ended, for whatever reason, and its last
// pass has returned.
func (c *Controller) Done() <-chan struct{} { return c.done }

// Err says why the controller failed, such as [ErrLeadershipLost]. It is nil
// until Done is closed, and if only Stop ended it.
func (c *Controller) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// Run is [Start], and then [Controller.Stop] within [Config].ShutdownGrace once
// ctx ends. A clean stop returns nil. If the controller fails by itself, Run
// returns why. Passes that have to be cancelled get a further tenth of
// ShutdownGrace to save their status, since the process is about to exit.
func Run[T client.Object](ctx context.Context, cluster *rest.Config, r Reconciler[T], cfg Config[T]) error {
	c, err := Start(ctx, cluster, r, cfg)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	select {
	case <-ctx.Done():
	case <-c.ended:
	}
	grace := cmp.Or(cfg.ShutdownGrace, defaultShutdownGrace)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	err = c.Stop(ctx)
	select {
	case <-c.done:
	case <-time.After(grace / 10):
	}
	return err
}

// Register adds a controller to an existing manager, as in a kubebuilder project.
// It refuses Scheme, Namespaces, Selector, Manager and Setup, which belong to that
// manager. It sends no request: what the cluster lacks fails the manager's Start.
// When the manager's context ends, running passes finish with a live context,
// within [Config].ShutdownGrace and the manager's own shutdown timeout.
func Register[T client.Object](mgr manager.Manager, r Reconciler[T], cfg Config[T]) error {
	var found problems
	if nils.Is(mgr) {
		found.add("manager", "is nil: make one with manager.New")
		return found.err()
	}
	k := cfg.check(&found, r, mgr.GetScheme())
	cfg.refuseScope(&found)
	if err := found.err(); err != nil {
		return err
	}
	return newEngine(r, cfg, k).attach(mgr)
}
