package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// outcome is how a pass ended, and when the next is due.
type outcome struct {
	pending bool
	// reason is the author's, or else ownReason.
	reason, ownReason string
	message           string
	err               error
	// timed means that the next pass is due after delay.
	timed bool
	delay time.Duration
	// rest is how long nothing but an edit may bring the next pass.
	rest time.Duration
	// tolerated means that err leaves the condition alone.
	tolerated bool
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
	return outcome{err: err, delay: min(recheckGone, p.engine.cfg.Backoff.Max), timed: true, rest: restOf(err), gone: true}
}

func (p *pass[T]) backoff() time.Duration {
	return backoff.Range(p.engine.cfg.Backoff).Jittered(p.turn.Attempt)
}

// judge turns what a function returned into an outcome.
func (p *pass[T]) judge(ctx context.Context, action Action, err error) outcome {
	result, limit := outcome{err: err}, p.engine.cfg.Backoff.Max
	if err == nil {
		result.message, result.pending = action.Pending()
		result.delay, result.timed = action.wait(limit)
		result.ownReason = status.Reason(p.leaving, result.pending, nil)
		result.reason = status.ReasonOr(ctx, action.reason, result.ownReason)
		return result
	}
	var retry, otherParts Action
	if errors.As(err, &errkit.Partial{}) {
		otherParts = action
	}
	if p.leaving || !errkit.IsTerminal(err) {
		retry = p.askOnError(ctx, err)
	}
	result.stalled = !p.leaving && !retry.pending && !retry.timed
	result.delay, result.timed = retry.wait(limit)
	if p.leaving {
		result.delay, result.timed = min(result.delayOr(limit), limit), true
	}
	result.delay = max(result.delay, untilAStepWakes(err))
	if sooner, timed := otherParts.wait(limit); timed {
		result.delay, result.timed = min(result.delayOr(sooner), sooner), true
	}
	failure := summarize(err)
	result.message, result.ownReason = err.Error(), status.Reason(p.leaving, false, err)
	result.reason = status.ReasonOr(ctx, cmp.Or(retry.reason, failure.Reason), result.ownReason)
	result.rest = restOf(err)
	result.delay = max(result.delay, result.rest)
	result.tolerated = !result.stalled && !otherParts.pending && p.Tolerates(err) && p.conditionIsTrue()
	return result
}

// streak is an object's failures in a row.
type streak struct {
	since       time.Time
	longestRest time.Duration
}

// streakWith returns the streak that err begins or continues.
func (p *pass[T]) streakWith(err error) streak {
	s := p.history.streak
	if s.since.IsZero() {
		s.since = time.Now()
	}
	s.longestRest = max(s.longestRest, summarize(err).RetryAfter)
	return s
}

// Tolerates implements link.Pass.
func (p *pass[T]) Tolerates(err error) bool {
	s := p.streakWith(err)
	return summarize(err).Transient && !p.leaving && !errkit.IsTerminal(err) && time.Since(s.since) < s.longestRest+p.engine.cfg.Backoff.Max
}

// conditionIsTrue reports whether the object's condition is True on its current generation.
func (p *pass[T]) conditionIsTrue() bool {
	tree, _ := status.Of(p.object) // it was decoded from JSON
	return p.engine.cfg.Condition != "" && tree.IsTrueOn(p.engine.cfg.Condition, p.object.GetGeneration())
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
		result.message, result.tolerated = result.err.Error(), false
	}
	result.tolerated = result.tolerated || p.keepsOutcome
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
		Reason: result.reason, Message: result.message, ObservedGeneration: p.object.GetGeneration(),
	}
	if result.ownReason == status.ReasonReconciled {
		condition.Status = metav1.ConditionTrue
	}
	return status.Report{
		Condition: condition, OwnReason: result.ownReason, KeepOutcome: p.keepsOutcome || result.tolerated,
		Reconciling: result.pending || result.err != nil && !result.stalled, Stalled: result.stalled,
		Controller: p.engine.cfg.Name, Pause: p.pauseNote,
	}
}
