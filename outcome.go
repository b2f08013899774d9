package ctrlkit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// outcome is how a pass ended, and when the next is due.
type outcome struct {
	pending bool
	message string
	err     error
	// timed means that the next pass is due after delay.
	timed bool
	delay time.Duration
	// stalled means that err is not retried.
	stalled bool
	// gone means that the server did not have the object.
	gone bool
}

func (o outcome) delayOr(fallback time.Duration) time.Duration {
	if o.timed {
		return o.delay
	}
	return fallback
}

func (o outcome) forMetrics() (reconcile.Result, error) {
	if o.err == nil && o.timed {
		return reconcile.Result{RequeueAfter: max(o.delay, time.Nanosecond)}, nil
	}
	if o.err == nil {
		return reconcile.Result{}, nil
	}
	if panicked, ok := errors.AsType[*errkit.Panic](o.err); ok {
		panic(panicked) // the worker recovers and counts it, and calls the process's panic handlers
	}
	if o.stalled {
		return reconcile.Result{}, reconcile.TerminalError(o.err)
	}
	return reconcile.Result{}, errors.New("retrying") // not terminal, whatever it wraps
}

// recheckGone is how long an object that seems gone may stay in the cache unread.
const recheckGone = 30 * time.Second

// seemsGone looks again later, unless the watch confirms the loss first: a
// version of a CRD that is not served for a moment answers 404 too.
func (p *pass[T]) seemsGone(err error) outcome {
	return outcome{err: err, delay: min(recheckGone, p.engine.cfg.Backoff.Max), timed: true, gone: true}
}

func (p *pass[T]) backoff() time.Duration { return p.engine.cfg.Backoff.after(p.turn.Attempt) }

// judge turns what a function returned into an outcome.
func (p *pass[T]) judge(ctx context.Context, action Action, err error) outcome {
	result, limit := outcome{err: err}, p.engine.cfg.Backoff.Max
	if err == nil {
		result.message, result.pending = action.Pending()
		result.delay, result.timed = action.wait(limit)
		return result
	}
	var retry, otherParts Action
	if errors.As(err, &errkit.Partial{}) {
		otherParts = action
	}
	if p.leaving || !errkit.IsTerminal(err) {
		retry = p.askOnError(ctx, err)
	}
	result.stalled = !p.leaving && retry == Done()
	result.delay, result.timed = Merge(retry, otherParts).wait(limit)
	if p.leaving {
		result.delay, result.timed = min(result.delayOr(limit), limit), true
	}
	return result
}

func (p *pass[T]) askOnError(ctx context.Context, err error) (retry Action) {
	retry = RequeueAfter(p.backoff())
	if p.engine.cfg.OnError == nil {
		return retry
	}
	var logged error
	defer errkit.Recover(ctx, &logged)
	return p.engine.cfg.OnError(ctx, p.request(), err, retry.delay)
}

// judgeFailedSave adds to an outcome that its status could not be saved.
func (p *pass[T]) judgeFailedSave(ctx context.Context, asked outcome, action Action, saveErr error) outcome {
	result := asked
	if asked.err == nil {
		result = p.judge(ctx, action, saveErr)
	} else {
		result.err = errors.Join(asked.err, saveErr)
	}
	// Whatever was given up on, the status is still owed.
	result.delay = result.delayOr(p.backoff())
	result.timed, result.stalled = true, false
	if asked.delay > 0 {
		result.delay = min(result.delay, asked.delay)
	}
	return result
}

// report words an outcome for the status.
func (p *pass[T]) report(result outcome) status.Report {
	// A pass cut short by a shutdown says nothing about its object, and one that
	// could not read its object knows nothing.
	if p.engine.passes.Err() != nil || p.decisions == 0 {
		return status.Report{}
	}
	condition := metav1.Condition{
		Type: p.engine.cfg.Condition, Status: metav1.ConditionFalse,
		Reason: p.reason(result), Message: result.message, ObservedGeneration: p.object.GetGeneration(),
	}
	if result.err != nil {
		condition.Message = result.err.Error()
	}
	if condition.Reason == status.ReasonReconciled {
		condition.Status = metav1.ConditionTrue
	}
	return status.Report{Condition: condition, Reconciling: result.pending || result.err != nil && !result.stalled, Stalled: result.stalled}
}

func (p *pass[T]) reason(result outcome) string {
	return status.Reason(p.leaving, result.pending, result.err)
}

// contest is what an object's memory holds of its trouble with other writers.
type contest struct {
	// fight counts the times that we rewrote what someone had changed.
	fight fights.Fight
	// wakes counts the passes in this run of failures that only others' writes asked for.
	wakes int
}

type contestKey struct{}

// damp returns how long others' writes to the object, unless they are edits, must
// wait for the next pass. written is what this pass has changed in the status.
func (p *pass[T]) damp(ctx context.Context, result outcome, written []status.Change) time.Duration {
	wokenWhileFailing := result.err != nil && p.turn.Attempt > 0 && p.turn.Dampable
	var theirs, rewritten []status.Change
	if len(written) > 0 || wokenWhileFailing {
		theirs = p.othersStatusChanges()
		rewritten = slices.DeleteFunc(slices.Clone(theirs), func(c status.Change) bool { return !slices.ContainsFunc(written, c.Overlaps) })
	}
	foughtBack := len(rewritten) > 0 || p.restoredFinalizer
	c, known := object.Recall[*contest](p.record, contestKey{})
	if !known && !foughtBack && !wokenWhileFailing {
		return 0
	}
	if !known {
		c = &contest{}
		p.record.Memory().Store(contestKey{}, c)
	}

	if foughtBack && c.fight.Round(p.engine.cfg.Backoff.after) > 0 {
		report := p.whoChanged(rewritten)
		if p.restoredFinalizer {
			report.Fields = append(report.Fields, "metadata.finalizers")
		}
		p.reportDamping(ctx, report, "which this controller then writes again")
	}
	if result.err == nil {
		c.wakes = 0
	} else if wokenWhileFailing {
		c.wakes++
	}
	if c.wakes < fights.PromptRounds {
		return c.fight.Remaining()
	}
	if changes := p.othersStatusChanges(); len(changes) > 0 && !foughtBack {
		p.reportDamping(ctx, p.whoChanged(changes), "which wakes this failing object")
	}
	return max(c.fight.Remaining(), p.backoff())
}

// othersStatusChanges lists what has changed in the status since the last pass left it.
func (p *pass[T]) othersStatusChanges() []status.Change {
	handled := p.record.Handled()
	if handled == nil || status.Identical(handled, p.object) {
		return nil
	}
	before, _ := status.Of(handled) // both were decoded from JSON
	after, _ := status.Of(p.object)
	return status.Diff(before, after)
}

func (p *pass[T]) whoChanged(changes []status.Change) (report fights.Report) {
	var paths []object.Path
	for _, change := range changes {
		report.Fields, paths = append(report.Fields, change.String()), append(paths, change.Field())
	}
	report.Managers = object.Managers(p.object, paths)
	return report
}

// reportDamping says that the object is slowed, and because of whom.
func (p *pass[T]) reportDamping(ctx context.Context, report fights.Report, consequence string) {
	p.engine.metrics.CountDamped()
	logr.FromContextOrDiscard(ctx).Info("Slowing down because of another writer", "cause", report.String())
	p.engine.recorder.Eventf(p.object, nil, corev1.EventTypeWarning, "Contested", "Damp", "%s, %s; slowing down", report, consequence)
}
