package ctrlkit

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/events"
	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/host"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/remote"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// engine holds the parts of one controller. It is the same under Start and Register.
type engine[T client.Object] struct {
	cfg        Config[T]
	reconciler Reconciler[T]
	kind       object.Kind
	setting    *link.Setting
	book       ledger.Book

	queue      *queue.Queue
	records    *object.Store
	tracer     trace.Tracer
	passTracer telemetry.PassTracer
	metrics    *telemetry.Metrics
	limiter    limiter.Limiter
	// traced is set once a pass has been recorded. Until then no cause is described.
	traced atomic.Bool

	// passes ends when every pass is to be cancelled. Unlike the context of a manager's
	// controllers, it outlasts the request to stop.
	passes       context.Context
	cancelPasses context.CancelFunc

	// The rest is set by attach.
	mgr manager.Manager
	// informers knows nothing on a manager that is not the kit's.
	informers  *decode.Informers
	log        logr.Logger
	reader     client.Reader
	recorder   *events.Recorder
	finalizers *finalizer.Editor
	status     *status.Client
	view       *view.View
	clusters   *remote.Pool
	// deposed ends when the process has lost its lease.
	deposed context.Context
	// keeper is nil without Uses.
	keeper *uses.Keeper
	// namespaced is known once the watches have started.
	namespaced bool
}

// newEngine takes a checked config.
func newEngine[T client.Object](r Reconciler[T], cfg Config[T], kind object.Kind, setting *link.Setting) *engine[T] {
	e := &engine[T]{cfg: cfg.withDefaults(kind.GVK.Kind), reconciler: r, kind: kind, setting: setting, records: &object.Store{}}
	e.book = ledger.NewBook(kind.GVK.GroupKind(), setting.Finalizers)
	e.queue = queue.New(cfg.Debounce, e.forget)
	e.tracer = e.cfg.TracerProvider.Tracer(telemetry.Scope)
	e.passTracer = telemetry.NewPassTracer(e.tracer, e.cfg.Name, kind.GVK)
	e.metrics = &telemetry.Metrics{Controller: e.cfg.Name, Objects: states[T]{e}, Waiting: e.awaitingRelease}
	e.passes, e.cancelPasses = context.WithCancel(context.Background())
	return e
}

// attach makes the engine part of mgr. It sends no request.
func (e *engine[T]) attach(mgr manager.Manager) error {
	e.cfg = e.cfg.withLimits(e.kind.GVK.GroupKind(), mgr.GetControllerOptions())
	if err := e.makeClients(mgr); err != nil {
		return err
	}
	workers, err := controller.NewUnmanaged(e.cfg.Name, controller.Options{
		Reconciler:              e,
		MaxConcurrentReconciles: e.cfg.Workers,
		SkipNameValidation:      new(true), // a name would never be freed
		ReconciliationTimeout:   e.cfg.Timeout,
		NewQueue: func(name string, _ workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			return e.queue.Open(name)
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
	member := &host.Member{
		Name: e.cfg.Name, Kinds: []client.Object{e.kind.New()}, Grace: e.cfg.ShutdownGrace,
		Queue: e.queue, Recorder: e.recorder, Metrics: e.metrics, Log: e.log,
		Connect: e.connect, Lead: e.catchUp, Work: func(ctx context.Context) error { return e.work(ctx, workers) }, CancelPasses: e.cancelPasses,
		CloseViews: func() { e.view.Close(); e.clusters.Close() },
	}
	for _, watch := range e.cfg.Watches {
		if watch.kind != nil {
			member.Kinds = append(member.Kinds, watch.kind)
		}
	}
	return member.AddTo(mgr)
}

func (e *engine[T]) makeClients(mgr manager.Manager) (err error) {
	e.mgr, e.log = mgr, mgr.GetLogger().WithValues("controller", e.cfg.Name)
	config, httpClient := mgr.GetConfig(), mgr.GetHTTPClient()
	var kinds *discovery.Client
	if h := host.Of(mgr); h != nil {
		e.informers, kinds, e.deposed = h.Informers(), h.Kinds(), h.Deposed()
	} else {
		// Another manager returns at once when it loses its lease.
		e.informers, e.deposed = &decode.Informers{}, context.Background()
		if kinds, err = discovery.New(config, httpClient); err != nil {
			return err
		}
	}
	writer := &telemetry.Client{Client: mgr.GetClient()}
	e.reader = telemetry.Reader{Live: mgr.GetAPIReader(), Scheme: mgr.GetScheme()}
	e.finalizers = &finalizer.Editor{Kind: e.kind, Writer: writer, Reader: e.reader}
	e.status = &status.Client{
		Kind: e.kind, Writer: writer, Reader: e.reader,
		Stopping:       func() bool { return e.queue.Closed() && len(e.queue.Running()) > 0 },
		HasSubresource: func(ctx context.Context) (bool, error) { return kinds.HasStatus(ctx, e.kind.GVK) },
	}
	e.recorder, err = events.NewRecorder(config, httpClient, mgr.GetScheme(), e.cfg.Name, e.log)
	if err != nil {
		return err
	}
	e.view, err = view.New(logr.NewContext(context.Background(), e.log), view.Options{
		Config: config, HTTPClient: httpClient, Kinds: kinds, Server: e.reader, Namespaces: e.cfg.Namespaces, Listener: e,
	})
	e.clusters = remote.NewPool(logr.NewContext(context.Background(), e.log), mgr.GetScheme(), e, func(parent types.UID) {
		e.queue.WakeUID(parent, queue.Cause{Trigger: queue.Child})
	})
	e.keeper = e.newKeeper(writer)
	return err
}

func (e *engine[T]) work(ctx context.Context, workers controller.Controller) error {
	if e.keeper != nil {
		// Nobody may come after this process to take off what its last passes have let go.
		defer e.keeper.Start(logr.NewContext(e.passes, e.log))(e.cfg.ShutdownGrace * 4 / 5)
	}
	defer e.saveWhatIsOwed(ctx)
	return workers.Start(ctx)
}

// saveWhatIsOwed gives the statuses that earlier passes could not save a last try, at a
// stop. It gives up at the first that fails, or once passes are cancelled.
func (e *engine[T]) saveWhatIsOwed(ctx context.Context) {
	for _, record := range e.records.Owing() {
		newest, _ := record.Newest()
		writer, obj := status.NewWriter(e.status, record, newest), e.kind.Copy(newest)
		writer.Replay(obj)
		err := e.passes.Err()
		if err == nil {
			err = object.IgnoreGone(writer.Save(ctx, obj, status.Report{}))
		}
		if err != nil && !status.IsLost(err) {
			e.log.Error(err, "Stopping with a status unsaved", "namespace", obj.GetNamespace(), "name", obj.GetName())
			return
		}
	}
}

// cachedNamespaces lists those that the cache is confined to: none for all, and nil if that is unknown.
func (e *engine[T]) cachedNamespaces() (namespaces []string) {
	if len(e.cfg.Namespaces) > 0 {
		return e.cfg.Namespaces
	}
	for _, scope := range e.informers.Scopes(e.kind) {
		if scope.Namespace == "" {
			return []string{}
		}
		namespaces = append(namespaces, scope.Namespace)
	}
	return namespaces
}

// catchUp compares the cache with the server before the first pass: a standby's
// may lack the last writes of the leader before it.
func (e *engine[T]) catchUp(ctx context.Context) {
	if h := host.Of(e.mgr); h != nil && h.HasMissedNothing(ctx, e.kind) {
		e.records.MarkCaughtUp()
		return
	}
	var versions view.Versions
	var err error
	if scopes := e.informers.Scopes(e.kind); len(scopes) > 0 {
		versions, err = view.VersionsIn(ctx, e.reader, e.kind.GVK, scopes)
	} else {
		versions, err = view.VersionsOf(ctx, e.reader, e.kind.GVK, e.records.Objects())
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		e.log.Info("Cannot compare the cache with the server; first passes will read their objects", "reason", err.Error())
	}
	e.records.CatchUp(versions.ByUID, versions.List)
}

// forget drops all that is held for an object that has left the cache.
func (e *engine[T]) forget(uid types.UID) {
	if record := e.records.Get(uid); e.traced.Load() && record != nil && !record.Released() && record.Handled() != nil && !e.isBroken(uid) {
		go e.passTracer.Forget(e.cfg.Name, uid) // the queue is locked, and a span processor may be slow
	}
	e.view.Forget(uid)
	e.clusters.Forget(uid)
	if e.keeper != nil && e.isBroken(uid) {
		e.keeper.NoteBroken()
	}
	e.records.Forget(uid, e.isBroken)
	if e.keeper != nil {
		e.keeper.Forget(uid)
	}
}

func (e *engine[T]) isBroken(uid types.UID) bool {
	return slices.ContainsFunc(e.informers.Broken(), func(broken decode.Broken) bool { return broken.Meta.UID == uid })
}

// awaitingRelease returns the terminating objects that hold our finalizer.
func (e *engine[T]) awaitingRelease() []client.Object {
	objects := e.records.Objects()
	for _, broken := range e.informers.Broken() {
		if broken.Type == e.kind.Type {
			objects = append(objects, broken.Meta)
		}
	}
	return slices.DeleteFunc(objects, func(obj client.Object) bool {
		return !object.Terminating(obj) || !object.HasFinalizer(obj, e.setting.Finalizers...)
	})
}
