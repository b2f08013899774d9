package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// pass is one run over one object: load, decide, call, judge, save, finish.
type pass[T client.Object] struct {
	engine *engine[T]
	turn   *queue.Turn
	record *object.Record

	// object is the copy that the pass works from. It is never modified.
	object T
	// leaving is set if the object is to get Delete.
	leaving bool
	// decisions counts the times that the pass has chosen a step.
	decisions int
	// redidFinalizers is set if the pass has undone someone's change to our finalizers.
	redidFinalizers bool
	// keepsOutcome leaves the condition as it is, and pauseNote is set while the object is paused.
	keepsOutcome bool
	pauseNote    string
	// releasedAs is the object after the pass has released it, or nil.
	releasedAs client.Object

	// used and writer are made on first use, and req and client are filled with the latter.
	used   *uses.Visit
	writer *status.Writer
	req    Request[T]
	client telemetry.Client

	// stepObjects holds the Request.Object of each step of a graph.
	stepObjects sync.Map
	// ownWriteFailed is set once the author has been told that a write to the object failed.
	ownWriteFailed atomic.Bool

	// mu guards the rest, which the steps of a graph share.
	mu        sync.Mutex
	tracked   sets.Set[watches.Ref]
	afterCall []func(client.Object) error
}

// Reconcile runs the pass whose turn it is. The queue has the timers: the result is
// for controller-runtime's metrics alone.
func (e *engine[T]) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	turn := e.queue.Turn(request.NamespacedName)
	record := e.records.Get(turn.UID)
	if record == nil {
		return reconcile.Result{}, nil // the object's first event is under way, and will wake it
	}
	newest, stale := record.Newest()
	p := &pass[T]{engine: e, turn: turn, record: record, object: newest.(T)}
	defer p.letGo()
	if record.Released() || !stale && p.hasNothingToDo() {
		turn.Finish(queue.Result{})
		return reconcile.Result{}, nil
	}

	ctx, cancel := context.WithTimeout(passContext{Context: e.passes, values: ctx}, e.cfg.Timeout)
	defer cancel()
	ctx, span := e.passTracer.Start(ctx, telemetry.PassStart{Object: newest, Trigger: string(turn.Trigger), Attempt: turn.Attempt, Queued: turn.Queued})
	log := e.log.WithValues("namespace", request.Namespace, "name", request.Name, "reconcileID", controller.ReconcileIDFromContext(ctx))
	if id := span.SpanContext().TraceID(); id.IsValid() {
		log = log.WithValues("traceID", id.String())
	}
	ctx = logr.NewContext(ctx, log)
	defer e.endOverrun(e.watchForOverrun(log, newest))
	cause := p.describeCause(span)

	action, err := p.loadAndCall(ctx, stale)
	result := p.judgeAndSave(ctx, action, err)
	p.finish(ctx, result)
	p.endSpan(span, cause, result)
	return result.forMetrics()
}

// passContext has the values of a worker's context, and outlasts it: a stop lets passes finish.
type passContext struct {
	context.Context
	values context.Context
}

// Value asks the embedded context first, which is how package context finds what can end it.
func (c passContext) Value(key any) any {
	if own := c.Context.Value(key); own != nil {
		return own
	}
	return c.values.Value(key)
}

// hasNothingToDo reports whether the pass would not even need a trace.
func (p *pass[T]) hasNothingToDo() bool {
	var raisedAgainInTheCall error
	defer errkit.Recover(context.Background(), &raisedAgainInTheCall)
	return p.nextStep() == nil
}

// loadAndCall reads the object if its copy is stale, and takes the steps that it calls for.
func (p *pass[T]) loadAndCall(ctx context.Context, stale bool) (_ Action, err error) {
	defer errkit.Recover(ctx, &err)
	if !stale {
		return p.decide(ctx, p.object)
	}
	live, err := p.engine.finalizers.Read(ctx, p.record, p.object)
	if err != nil {
		return Done(), fmt.Errorf("read the object: %w", err)
	}
	return p.decide(ctx, live)
}

// decide takes the next step from obj, the newest copy. A step that changes the
// finalizers comes back here with the reply.
func (p *pass[T]) decide(ctx context.Context, obj client.Object) (Action, error) {
	p.decisions++
	if p.decisions > object.MaxRaces {
		return Done(), errors.New("another writer keeps changing the finalizers")
	}
	obj = p.pinWhatItUses(ctx, obj)
	p.object = obj.(T)
	p.turn.MarkSeen(string(obj.GetUID()), obj.GetResourceVersion())
	step := p.nextStep()
	if step == nil || !p.engine.inScope(obj) {
		return Done(), errNotOurs
	}
	return step(p, ctx)
}

// inScope does not trust the cache, whose options the author can edit, or a reply.
func (e *engine[T]) inScope(obj client.Object) bool {
	inNamespace := !e.namespaced || len(e.cfg.Namespaces) == 0 || slices.Contains(e.cfg.Namespaces, obj.GetNamespace())
	return inNamespace && e.cfg.Selector.Matches(labels.Set(obj.GetLabels()))
}

// judgeAndSave turns what the call returned into an outcome, and saves the status with it.
func (p *pass[T]) judgeAndSave(ctx context.Context, action Action, err error) outcome {
	switch {
	case errors.Is(err, errNotOurs):
		return p.judge(ctx, action, nil)
	case errors.Is(err, object.ErrGone):
		return p.seemsGone(nil)
	}
	result := p.judge(ctx, action, err)
	saveErr := p.save(ctx, result)
	switch {
	case saveErr == nil:
		return result
	case errors.Is(saveErr, object.ErrGone):
		return p.seemsGone(result.err)
	}
	result = p.judgeFailedSave(ctx, result, action, saveErr)
	if errkit.IsRefusal(saveErr) {
		p.writer.Salvage(ctx, p.req.Object, p.report(result), saveErr)
	}
	return result
}

// save stores the status with the outcome in it.
func (p *pass[T]) save(ctx context.Context, result outcome) (err error) {
	defer errkit.Recover(ctx, &err) // the author may have left anything in req.Object
	obj := p.request().Object
	err = p.writer.SaveWith(ctx, obj, p.report(result))
	if err != nil && errors.As(err, &status.LostError{}) {
		logr.FromContextOrDiscard(ctx).V(1).Info("Left part of the status to the next pass", "reason", err.Error())
		return nil
	}
	return err
}

// finish tells the queue, the metrics, the log and the cluster's events how the pass ended.
func (p *pass[T]) finish(ctx context.Context, result outcome) {
	e, progress := p.engine, status.Progress{Last: p.object}
	if p.writer != nil {
		progress = p.writer.Progress()
		p.turn.MarkSeen(string(p.turn.UID), progress.Covered)
	}
	damp, dampReworded := p.damp(ctx, result, progress)
	version := progress.Last.GetResourceVersion()
	if p.writer != nil && version != progress.Covered && (progress.Lost || e.asksToWake(p.object, progress.Last)) {
		// The save came upon changes that this pass has not seen. Their events would ask
		// for the next pass too, and say how urgent it is, but a watch may lag.
		cause := queue.Cause{Trigger: queue.Update, Subject: string(p.turn.UID), Version: version, Dampable: true}
		if version == progress.WrittenAs && e.traced.Load() {
			// The version is the save's own, so a trace must not look for its writer.
			cause.Origin = &queue.Origin{Kind: e.kind.GVK.Kind, Key: client.ObjectKeyFromObject(p.object)}
		}
		e.queue.WakeUID(p.turn.UID, e.standBack(cause, p.object, progress.Last))
	}
	p.turn.Finish(queue.Result{Failed: result.err != nil, Requeue: result.timed, After: result.delay, Rest: result.rest, Damp: damp, DampReworded: dampReworded})
	p.noteFailure(result)
	p.record.SetHandled(cmp.Or(p.releasedAs, progress.Last))

	e.metrics.CountPass(p.path(), telemetry.OutcomeOf(result.pending, result.err))
	p.logWait(ctx, result)
	if result.err == nil {
		return
	}
	logr.FromContextOrDiscard(ctx).Error(result.err, "Pass failed", "path", p.path(), "attempt", p.turn.Attempt, "retry", result.timed, "after", result.delay)
	if e.passes.Err() == nil && !result.gone {
		e.recorder.Eventf(progress.Last, nil, corev1.EventTypeWarning, result.reason, p.path(), "%s", result.err)
	}
}

// waitKey is where an object's memory holds the message with which it was last pending.
type waitKey struct{}

// logWait says what an object waits for, each time that changes.
func (p *pass[T]) logWait(ctx context.Context, result outcome) {
	switch last, waited := object.Recall[string](p.record, waitKey{}); {
	case result.pending && (!waited || last != result.message):
		p.record.Memory().Store(waitKey{}, result.message)
		logr.FromContextOrDiscard(ctx).Info("Waiting", "reason", result.reason, "message", result.message)
	case waited && !result.pending:
		p.record.Memory().Delete(waitKey{})
	}
}

// describeCause tells a recorded span what woke the pass, and returns that change.
func (p *pass[T]) describeCause(span trace.Span) telemetry.Change {
	if !span.IsRecording() {
		return telemetry.Change{}
	}
	p.engine.traced.Store(true)
	own := telemetry.Change{Kind: p.engine.kind.GVK.Kind, Key: client.ObjectKeyFromObject(p.object), Version: p.object.GetResourceVersion()}
	var cause telemetry.Cause
	switch origin := p.turn.Origin; {
	case origin != nil:
		cause.Change, cause.Manager = telemetry.Change{Kind: origin.Kind, Key: origin.Key, Version: origin.Version}, origin.Manager
		if origin.IsDelete {
			cause.Change.Version = telemetry.Deleted
		}
	case p.turn.Trigger == queue.Create:
		cause.Change, cause.Manager = own, object.LastManager(nil, p.object)
	case p.turn.Trigger == queue.Update:
		cause.Change = own
	}
	if handled := p.record.Handled(); handled != nil && handled.GetResourceVersion() != own.Version {
		paths := object.ChangedPaths(handled, p.object)
		cause.Fields = object.Texts(paths)
		// Times have whole seconds, so who owns what has changed tells better.
		if owners := object.Managers(p.object, paths); p.turn.Trigger == queue.Update && len(owners) > 0 && !slices.Contains(owners, cause.Manager) {
			cause.Manager = owners[0]
		}
	}
	telemetry.DescribeCause(span, cause)
	return cause.Change
}

func (p *pass[T]) endSpan(span trace.Span, cause telemetry.Change, result outcome) {
	end := telemetry.PassEnd{
		Generation: p.object.GetGeneration(), Path: p.path(), Pending: result.pending, Err: result.err,
		Next: result.delay, HasNext: result.timed, Cause: cause,
	}
	if p.used != nil && span.IsRecording() {
		end.Uses = p.used.Names()
	}
	telemetry.DescribeOutcome(span, result.reason, result.message)
	telemetry.EndPass(span, end)
}

func (p *pass[T]) path() string {
	if p.leaving {
		return telemetry.PathDelete
	}
	return telemetry.PathCreateOrUpdate
}

// overrunMargin leaves a function that heeds its context the time to return, and the
// kit the time to save its status.
const overrunMargin = object.ClosingTimeout + 5*time.Second

// watchForOverrun reports a pass that is still running soon after its timeout. Go cannot
// end a function that ignores its context, and each one takes a worker for good.
func (e *engine[T]) watchForOverrun(log logr.Logger, obj client.Object) *time.Timer {
	return time.AfterFunc(e.cfg.Timeout+min(overrunMargin, e.cfg.Timeout), func() {
		e.metrics.Overdue.Add(1)
		err := fmt.Errorf("the pass is still running after its timeout of %s: make the function return when its context ends", e.cfg.Timeout)
		log.Error(err, "Pass is overdue")
		e.recorder.Eventf(obj, nil, corev1.EventTypeWarning, "PassOverdue", "Reconcile", "%s", err)
	})
}

func (e *engine[T]) endOverrun(watch *time.Timer) {
	if !watch.Stop() {
		e.metrics.Overdue.Add(-1)
	}
}
