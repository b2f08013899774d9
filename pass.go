package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// pass is one run over one object: load, decide, call, judge, save, finish.
type pass[T client.Object] struct {
	engine *engine[T]
	turn   *queue.Turn
	record *object.Record
	// history is taken from the record when the pass begins, and put back when it ends.
	history history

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

	// ledger is the newest that the pass has seen, if any, and closedLedger is set once the pass has removed it.
	ledger       *ledger.Ledger
	closedLedger bool

	// used is nil without Uses.
	used *uses.Visit
	// writer is made on first use, and req and client are filled with it.
	writer *status.Writer
	// replayed is set if req began with changes that an earlier pass could not save.
	replayed bool
	req      Request[T]
	client   telemetry.Client

	// stepObjects holds, by the Request.Object of each step of a graph, the status that it began with.
	stepObjects sync.Map
	// overwritten holds, by a Request.Object, a copy with unsaved metadata from before a reply replaced that.
	overwritten sync.Map
	// ownWriteFailed is set once the author has been told that a write to the object failed.
	ownWriteFailed atomic.Bool

	// lostChanges is set once a save has had to leave out what someone else had changed too.
	lostChanges atomic.Bool

	others   view.Visit
	scratch  object.Record
	prunings link.Prunings
	// mu guards the rest, which the steps of a graph share.
	mu sync.Mutex
	// inCall is the ledger that the functions work from.
	inCall    ledger.Ledger
	waitsOn   []ledger.Ref
	afterCall []func(client.Object) error
}

// Repeat implements link.Pass.
func (p *pass[T]) Repeat() { p.engine.queue.WakeUID(p.turn.UID, queue.Cause{Trigger: queue.Child}) }

// history is what one pass leaves for the next. It is zero for an object that is at rest.
type history struct {
	streak streak
	// standing is nil if the last pass was done.
	standing *telemetry.Standing
	// releaseRefused is set if the last try to remove the finalizer has failed.
	releaseRefused bool
	// meant is the status as the last pass meant to leave it, if its save came upon changes of others.
	meant status.Tree
	// erased is the ledger that the object had lost when the last pass ended.
	erased *ledger.Ledger
	// stripped is set if it had lost the finalizer by then, and had not begun to leave while it had that.
	stripped bool
	// wasLeaving is set if the last pass was one of Delete.
	wasLeaving bool
}

// Reconcile runs the pass whose turn it is. The queue has the timers: the result is
// for controller-runtime's metrics alone.
func (e *engine[T]) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	turn := e.queue.Turn(request.NamespacedName)
	record := e.records.Get(turn.UID)
	if record == nil {
		return reconcile.Result{}, nil // the object's first event is under way, and will wake it
	}
	p := &pass[T]{engine: e, turn: turn, record: record, history: object.Recall[history](record)}
	if e.keeper != nil {
		p.used = e.keeper.Visit(turn.UID) // before the copy is taken, whose claims must last
	}
	newest, stale := record.Newest()
	p.object = newest.(T)
	p.others.View, p.others.Reader, p.others.Seen = e.view, turn.UID, turn
	defer p.letGo()
	if record.Released() || !stale && p.hasNothingToDo() {
		turn.Finish(queue.Result{})
		p.leave(history{wasLeaving: p.history.wasLeaving})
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
	result := p.dropOldClaims(ctx, p.judgeAndSave(ctx, action, err))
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
// finalizers or the ledger comes back here with the reply.
func (p *pass[T]) decide(ctx context.Context, obj client.Object) (Action, error) {
	p.decisions++
	if p.decisions > object.MaxRaces {
		return Done(), errors.New("another writer keeps changing the finalizers, or the object between each read and write of its ledger")
	}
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
	_, listed := slices.BinarySearch(e.cfg.Namespaces, obj.GetNamespace())
	return (listed || !e.namespaced || len(e.cfg.Namespaces) == 0) && e.cfg.Selector.Matches(labels.Set(obj.GetLabels()))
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
	if !errors.As(saveErr, new(*errkit.Panic)) {
		p.writer.Salvage(ctx, p.req.Object, p.report(result), saveErr, p.replayed)
	}
	return result
}

// save stores the status with the outcome in it.
func (p *pass[T]) save(ctx context.Context, result outcome) (err error) {
	defer errkit.Recover(ctx, &err) // the author may have left anything in req.Object
	obj := p.request().Object
	if err = p.writer.Save(ctx, obj, p.report(result)); status.IsLost(err) {
		p.lostChanges.Store(true)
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
	version := progress.Last.GetResourceVersion()
	disturbed := p.writer != nil && version != progress.Covered
	if disturbed && (p.lostChanges.Load() || e.harmsLedger(p.object, progress.Last) || e.asksToWake(p.object, progress.Last)) {
		// The save came upon changes that this pass has not seen. Their events would ask
		// for the next pass too, and say how urgent it is, but a watch may lag.
		cause := queue.Cause{Trigger: queue.Update, Subject: string(p.turn.UID), Version: version, Limited: true}
		if progress.IsOurs && e.traced.Load() {
			// The version is the save's own, so a trace must not look for its writer.
			cause.Origin = &queue.Origin{Kind: e.kind.GVK.Kind, Key: client.ObjectKeyFromObject(p.object)}
		}
		e.queue.WakeUID(p.turn.UID, cause)
	}
	limit := p.chargeOwnWrites(ctx, result.err != nil, progress.Meant)
	p.turn.Finish(queue.Result{Failed: result.err != nil, Requeue: result.timed, After: result.delay, Rest: result.rest, Limit: limit})
	next := history{releaseRefused: p.history.releaseRefused, standing: p.standingAfter(result, progress.Last), erased: p.erasedFrom(progress.Last)}
	if now, before := next.standing, p.history.standing; result.pending && (before == nil || before.Message != now.Message) {
		logr.FromContextOrDiscard(ctx).Info("Waiting", "reason", result.reason, "message", result.message)
	}
	next.stripped, next.wasLeaving = p.endsStripped(progress.Last), p.leaving && p.releasedAs == nil
	if disturbed {
		next.meant = progress.Meant
	}
	if result.err != nil {
		next.streak = p.streakWith(result.err)
	}
	p.leave(next)
	p.record.SetHandled(cmp.Or(p.releasedAs, progress.Last))

	e.metrics.CountPass(p.path(), telemetry.OutcomeOf(result.pending, result.err))
	if result.err == nil {
		return
	}
	logr.FromContextOrDiscard(ctx).Error(result.err, "Pass failed", "path", p.path(), "attempt", p.turn.Attempt, "retry", result.timed, "after", result.delay)
	if e.passes.Err() == nil && !result.gone {
		e.recorder.Eventf(progress.Last, nil, corev1.EventTypeWarning, result.reason, p.path(), "%s", result.err)
	}
}

// leave stores what the next pass is to know. Most objects have nothing before or after, which must cost nothing.
func (p *pass[T]) leave(next history) {
	isZero := func(h history) bool {
		return h.streak == streak{} && h.standing == nil && !h.releaseRefused && h.meant == nil && h.erased == nil && !h.stripped && !h.wasLeaving
	}
	if !isZero(next) || !isZero(object.Recall[history](p.record)) {
		object.Remember(p.record, func(h *history) { *h = next })
	}
	if fight := object.Recall[contest](p.record); fight.report != "" && !fight.isOn() {
		object.Remember(p.record, func(c *contest) { *c = contest{} })
	}
}

func (p *pass[T]) path() string {
	if p.leaving {
		return telemetry.PathDelete
	}
	return telemetry.PathCreateOrUpdate
}
