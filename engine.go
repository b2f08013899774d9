package ctrlkit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/informers"
	"github.com/ctrlkit/ctrlkit/internal/recovery"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/tolerant"
	"github.com/ctrlkit/ctrlkit/internal/traced"
	"github.com/ctrlkit/ctrlkit/internal/track"
)

// engine is one controller inside a manager: the same under Start and Register.
type engine[T client.Object] struct {
	cfg           Config[T]
	reconciler    Reconciler[T]
	kind          kind[T]
	ownFinalizers []string
	tracer        trace.Tracer
	schedule      *schedule.Schedule
	tracker       *track.Tracker
	undecodable   *tolerant.Filter
	shared        sync.Map

	// passes is the parent of every pass's context. Unlike that of a manager's
	// controllers, it outlasts the request to stop.
	passes       context.Context
	cancelPasses context.CancelFunc

	// These are set by attach.
	mgr        manager.Manager
	log        logr.Logger
	writer     client.Client
	reader     client.Reader
	recorder   cuttingRecorder
	finalizers finalizerEditor[T]
	pool       *informers.Pool

	// ready is closed once the caches are synced and the two below are known.
	ready             chan struct{}
	namespaced        bool
	statusSubresource atomic.Bool
	// leading is closed once the workers are about to start.
	leading chan struct{}
}

// newEngine takes a checked config.
func newEngine[T client.Object](r Reconciler[T], cfg Config[T], k kind[T]) *engine[T] {
	e := &engine[T]{cfg: cfg.withDefaults(k.Kind), reconciler: r, kind: k, ready: make(chan struct{}), leading: make(chan struct{})}
	e.ownFinalizers = slices.Clone(cfg.FormerFinalizers)
	if cfg.Finalizer != "" {
		e.ownFinalizers = slices.Insert(e.ownFinalizers, 0, cfg.Finalizer)
	}
	e.tracer = e.cfg.TracerProvider.Tracer(telemetry.Scope)
	e.schedule = schedule.New(cfg.Debounce, func(uid types.UID) { e.tracker.Retain(uid) })
	e.tracker = &track.Tracker{
		Confined: len(cfg.Namespaces) > 0,
		Wake: func(parent types.UID, changed track.Ref, resourceVersion string) {
			e.schedule.WakeUID(parent, schedule.Cause{Trigger: schedule.Tracked, Subject: changed.String(), Version: resourceVersion})
		},
	}
	e.undecodable = &tolerant.Filter{Type: k.goType, Report: e.reportUndecodable}
	e.passes, e.cancelPasses = context.WithCancel(context.Background())
	return e
}

// attach makes the engine part of mgr. It sends no request.
func (e *engine[T]) attach(mgr manager.Manager) error {
	e.mgr = mgr
	e.log = mgr.GetLogger().WithValues("controller", e.cfg.Name)
	e.writer = &traced.Client{Client: mgr.GetClient()}
	e.reader = traced.Reader{Live: mgr.GetAPIReader(), Scheme: mgr.GetScheme()}
	e.recorder = cuttingRecorder{mgr.GetEventRecorder(e.cfg.Name)}
	e.finalizers = finalizerEditor[T]{kind: e.kind, writer: e.writer, reader: e.reader}
	var err error
	e.pool, err = informers.New(logr.NewContext(context.Background(), e.log), mgr.GetConfig(), mgr.GetHTTPClient(), mgr.GetRESTMapper())
	if err != nil {
		return err
	}
	e.tracker.Pool, e.tracker.Reader = e.pool, e.reader
	return e.addRunnables()
}

func (e *engine[T]) reportUndecodable(broken tolerant.Broken) {
	e.log.Error(broken.Err, "Skipping an object that does not decode", "namespace", broken.Meta.Namespace, "name", broken.Meta.Name)
	e.recorder.Eventf(broken.Meta, nil, corev1.EventTypeWarning, "DecodeFailed", "Decode", "%s", broken.Err)
}

// Reconcile runs the pass whose turn it is. The schedule has the timers: the
// result is for controller-runtime's metrics alone.
func (e *engine[T]) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	turn := e.schedule.Turn(request.NamespacedName)
	p := &pass[T]{engine: e, turn: turn, key: request.NamespacedName, object: turn.Object.(T)}
	defer p.untrackRest()
	if p.idle() {
		turn.Finish(false, 0, false)
		return reconcile.Result{}, nil
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.cfg.Timeout)
	defer cancel()
	defer context.AfterFunc(e.passes, cancel)()
	ctx, span := p.startSpan(ctx)
	log := e.log.WithValues("namespace", p.key.Namespace, "name", p.key.Name, "reconcileID", controller.ReconcileIDFromContext(ctx))
	if id := span.SpanContext().TraceID(); id.IsValid() {
		log = log.WithValues("traceID", id.String())
	}
	ctx = logr.NewContext(ctx, log)

	action, err := p.run(ctx)
	result := p.conclude(ctx, action, err)
	turn.Finish(result.err != nil, result.delay, result.timed)
	passesTotal.WithLabelValues(e.cfg.Name, p.path(), telemetry.OutcomeOf(result.pending, result.err)).Inc()
	if result.err != nil {
		log.Error(result.err, "Pass failed", "path", p.path(), "attempt", turn.Attempt, "retry", result.timed, "after", result.delay)
	}
	p.endSpan(span, result)
	return result.forMetrics()
}

func (o outcome) forMetrics() (reconcile.Result, error) {
	var panicked *recovery.Panic
	switch {
	case errors.As(o.err, &panicked):
		panic(panicked) // the worker recovers and counts it, and calls the process's panic handlers
	case o.err != nil && !o.stalled:
		return reconcile.Result{}, errors.New("retrying") // not terminal, whatever it wraps
	case o.err != nil:
		return reconcile.Result{}, reconcile.TerminalError(o.err)
	case o.timed:
		return reconcile.Result{RequeueAfter: max(o.delay, time.Nanosecond)}, nil
	default:
		return reconcile.Result{}, nil
	}
}
