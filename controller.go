package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/host"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/remote"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Controller is a running controller with a manager of its own, and with any further
// controllers that [Config].Setup has registered there.
type Controller struct {
	name        string
	tracer      trace.Tracer
	host        *host.Host
	records     *object.Store
	requestStop context.CancelFunc

	// ended is closed once err is set, and done once the last pass has returned too.
	ended, done chan struct{}
	err         error
}

// Start starts a controller, and returns once its caches are synced; on a standby
// too. ctx bounds start-up only, and lends its logger: without one, that of
// ctrl.SetLogger is used, or else slog.Default. No port is bound unless [Config].Manager asks for one.
//
// Start fails within seconds, leaving nothing running, on a bad config, an
// unreachable server, a missing CRD, or missing list, watch or lease access.
func Start[T client.Object](ctx context.Context, cluster *rest.Config, r Reconciler[T], cfg Config[T]) (_ *Controller, err error) {
	cfg.Scheme = cmp.Or(cfg.Scheme, scheme.Scheme)
	var found problems
	if cluster == nil {
		found.add("cluster", "is nil: pass a *rest.Config, such as the one from config.GetConfig")
	}
	kind, setting := cfg.check(&found, r, cfg.Scheme)
	cfg.checkScope(&found)
	if cluster == nil {
		return nil, found.err()
	}
	e := newEngine(r, cfg, kind, setting)
	cluster, disconnect := remote.OwnConnections(cluster)
	h, err := e.planHost(ctx, cluster)
	if err != nil {
		found.add("Manager", "%w", err)
	}
	if err := found.err(); err != nil {
		return nil, err
	}

	ctx, span := telemetry.StartLifecycle(ctx, e.tracer, "start", e.cfg.Name)
	defer func() {
		if err != nil {
			err = fmt.Errorf("start controller %s: %w", e.cfg.Name, err)
		}
		telemetry.End(span, err)
	}()
	if err := e.prepareHost(ctx, cluster, h); err != nil {
		h.Abandon()
		disconnect()
		return nil, err
	}
	c := &Controller{name: e.cfg.Name, tracer: e.tracer, host: h, records: e.records, ended: make(chan struct{}), done: make(chan struct{})}
	if err := c.start(ctx, disconnect); err != nil {
		return nil, err
	}
	return c, nil
}

// planHost settles the options of Start's manager. It sends no request.
func (e *engine[T]) planHost(ctx context.Context, cluster *rest.Config) (*host.Host, error) {
	// Start's values live on in passes and runnables; its deadline and span do not.
	base := trace.ContextWithSpanContext(context.WithoutCancel(ctx), trace.SpanContext{})
	base = logr.NewContext(base, telemetry.LoggerFor(ctx))
	defaults := host.Defaults{
		Scheme: e.cfg.Scheme, Namespaces: e.cfg.Namespaces, Grace: e.cfg.ShutdownGrace, Edit: e.cfg.Manager,
	}
	options := defaults.Options(base)
	if host.LacksLeaseName(options) {
		return nil, fmt.Errorf("LeaderElectionID is empty: set it to a name that no other operator or shard has; "+
			"to upgrade a running operator with one leader at all times, that is %q, which earlier releases derived", host.FormerLeaseName(e.cfg.Name, e.cfg.Selector))
	}
	return host.Plan(base, cluster, host.Options{Manager: options, ShardKind: e.kind.GVK, Shard: e.cfg.Selector})
}

// prepareHost makes Start's manager, and checks that the cluster can serve it.
func (e *engine[T]) prepareHost(ctx context.Context, cluster *rest.Config, h *host.Host) error {
	if err := host.Contact(ctx, cluster); err != nil {
		return err
	}
	if err := h.CheckLease(ctx); err != nil {
		return err
	}
	if err := h.Build(cluster); err != nil {
		return err
	}
	if err := errors.Join(h.AddProbes(), e.attach(h)); err != nil {
		return err
	}
	// Before the kinds are looked for, so that Setup can install their CRDs.
	if e.cfg.Setup != nil {
		if err := e.cfg.Setup(ctx, h); err != nil {
			return fmt.Errorf("in Setup: %w", err)
		}
	}
	return h.CheckKinds(ctx)
}

func (c *Controller) start(ctx context.Context, disconnect func()) error {
	var stopRequested context.Context
	stopRequested, c.requestStop = context.WithCancel(context.Background())
	go func() {
		c.err = c.host.Run(stopRequested.Done(), nil)
		close(c.ended)
		<-c.host.Drained()
		select {
		case <-c.host.Finished():
			disconnect()
			close(c.done)
		default: // the manager has outlasted its shutdown timeout, and has yet to release the lease
			close(c.done)
			<-c.host.Finished()
			disconnect()
		}
	}()
	if err := c.host.AwaitMembers(ctx, c.ended); err != nil {
		c.requestStop()
		c.host.CancelPasses()
		<-c.done
		return cmp.Or(c.err, err)
	}
	return nil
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
	_, span := telemetry.StartLifecycle(ctx, c.tracer, "stop", c.name)
	defer func() { telemetry.End(span, err) }()
	c.host.Close()
	c.requestStop()
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
	}
	overrun := &StopError{Unfinished: c.host.CancelPasses(), Err: ctx.Err()}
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

// NewManager is manager.New, with the same options and defaults. Every controller
// that is registered on it with [Register] gets what [Start] promises:
//
//   - An object of any kind that does not decode holds up no other and reaches no
//     handler. Get returns its decode error, and List returns the others
//     beside an error that names it.
//   - A kind that is missing or forbidden fails the manager's Start at once. A plain
//     controller still waits for its CRD.
//   - When the context of Start ends, running passes get their [Config].ShutdownGrace.
//     Then all else is stopped, and only after that is the lease released. If passes
//     had to be cancelled, Start returns a [*StopError].
func NewManager(cluster *rest.Config, options manager.Options) (manager.Manager, error) {
	var found problems
	if cluster == nil {
		found.add("cluster", "is nil: pass a *rest.Config, such as the one from config.GetConfig")
	}
	if host.LacksLeaseName(options) {
		found.add("LeaderElectionID", "is empty: set it to a name that no other operator or shard has")
	}
	if err := found.err(); err != nil {
		return nil, err
	}
	h, err := host.Plan(context.Background(), cluster, host.Options{
		Manager: options,
		Overrun: func(unfinished []client.ObjectKey) error {
			return &StopError{Unfinished: unfinished, Err: context.DeadlineExceeded}
		},
	})
	if err == nil {
		err = h.Build(cluster)
	}
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Register adds a controller to a manager, best one from [NewManager]. It refuses
// Scheme, Namespaces, Selector, Manager and Setup, which belong to that manager. It
// sends no request: what the cluster lacks fails the manager's Start. When the
// manager's context ends, running passes finish with a live context, within
// [Config].ShutdownGrace and the manager's own shutdown timeout.
func Register[T client.Object](mgr manager.Manager, r Reconciler[T], cfg Config[T]) error {
	var found problems
	if object.IsNil(mgr) {
		found.add("manager", "is nil: make one with ctrlkit.NewManager")
		return found.err()
	}
	kind, setting := cfg.check(&found, r, mgr.GetScheme())
	cfg.refuseScope(&found)
	if err := found.err(); err != nil {
		return err
	}
	return newEngine(r, cfg, kind, setting).attach(mgr)
}
