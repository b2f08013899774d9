package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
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

func (p *pass[T]) backoff() time.Duration { return p.engine.cfg.Backoff.after(p.turn.Attempt) }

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

// streak is what an object's memory holds of its failures in a row.
type streak struct {
	since       time.Time
	longestRest time.Duration
}

type streakKey struct{}

func (p *pass[T]) streakWith(rest time.Duration) streak {
	s, known := object.Recall[streak](p.record, streakKey{})
	if !known || p.turn.Attempt == 0 {
		s = streak{since: time.Now()}
	}
	s.longestRest = max(s.longestRest, rest)
	return s
}

func (p *pass[T]) noteFailure(result outcome) {
	if result.err != nil {
		p.record.Memory().Store(streakKey{}, p.streakWith(summarize(result.err).RetryAfter))
	}
}

// Tolerates implements link.Pass.
func (p *pass[T]) Tolerates(err error) bool {
	failure := summarize(err)
	s := p.streakWith(failure.RetryAfter)
	return failure.Transient && !p.leaving && !errkit.IsTerminal(err) && time.Since(s.since) < s.longestRest+p.engine.cfg.Backoff.Max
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
		PausedBy: p.engine.pausedBy, Pause: p.pauseNote,
	}
}

// contest is what an object's memory holds of its trouble with other writers. A pass
// replaces it whole, since events read it meanwhile.
type contest struct {
	// fields counts the times that we rewrote a field of the status which someone had
	// changed, and finalizers the same for our finalizers.
	fields, finalizers fights.Fight
	// messages counts the times that a new message of theirs led to nothing but a new one of ours.
	messages fights.Fight
	// wakes counts the passes in this run of failures that only others' writes asked for.
	wakes int
	// cameUpon is set if the last pass's saves met changes of others. The copy that it left
	// has those already, so the next pass could not tell that it answers them.
	cameUpon *meanwhile
}

// meanwhile is what others have changed in the status during a pass.
type meanwhile struct {
	changes       []status.Change
	messagesAlone bool
}

type contestKey struct{}

// damp counts the rounds that this pass has fought. It returns how long others' writes to
// the object, unless they are edits or move its lifecycle, must wait for the next pass, and
// how long those that change nothing but messages.
func (p *pass[T]) damp(ctx context.Context, result outcome, progress status.Progress) (all, reworded time.Duration) {
	wokenWhileFailing := result.err != nil && p.turn.Attempt > 0 && p.turn.Dampable
	c, known := object.Recall[contest](p.record, contestKey{})
	before := c
	if c.cameUpon = nil; len(progress.CameUpon) > 0 {
		c.cameUpon = &meanwhile{changes: progress.CameUpon, messagesAlone: status.DifferInMessagesAlone(p.object, progress.Last)}
	}
	var theirs []status.Change
	if len(progress.Written) > 0 || wokenWhileFailing {
		theirs = p.othersStatusChanges(before.cameUpon)
	}
	if !known && c.cameUpon == nil && len(theirs) == 0 && !wokenWhileFailing && !p.redidFinalizers {
		return 0, 0
	}
	rewritten := slices.DeleteFunc(slices.Clone(theirs), func(c status.Change) bool { return !slices.ContainsFunc(progress.Written, c.Overlaps) })
	if p.redidFinalizers && c.finalizers.Round(p.Backoff) > 0 {
		p.ReportFight(ctx, fights.Report{Fields: []string{"metadata.finalizers"}})
	}
	if result.err == nil {
		c.wakes = 0
	} else if wokenWhileFailing {
		c.wakes++
	}
	switch {
	case len(theirs) == 0:
	case len(rewritten) > 0:
		if c.fields.Round(p.Backoff) > 0 {
			p.ReportFight(ctx, p.whoChanged(rewritten))
		}
	case c.wakes >= fights.PromptRounds:
		p.reportDamping(ctx, p.whoChanged(theirs), "which wakes this failing object")
	case result.err == nil && p.othersOnlyReworded(before.cameUpon) && status.DifferInMessagesAlone(p.object, progress.Last):
		if c.messages.Round(p.Backoff) > 0 {
			p.reportDamping(ctx, p.whoChanged(theirs), "whose message and this controller's keep waking each other")
		}
	}
	if c == (contest{}) && known {
		p.record.Memory().Delete(contestKey{})
	} else if c != before {
		p.record.Memory().Store(contestKey{}, c)
	}
	if c.wakes >= fights.PromptRounds {
		return max(c.fields.Remaining(), p.backoff()), c.messages.Remaining()
	}
	return c.fields.Remaining(), c.messages.Remaining()
}

// standBack makes the cause for an update wait if it is one more round over the finalizers
// or the messages. Unlike a fight over fields, these delay no other change.
func (e *engine[T]) standBack(cause queue.Cause, before, after client.Object) queue.Cause {
	record := e.records.Get(after.GetUID())
	if record == nil {
		return cause
	}
	c, known := object.Recall[contest](record, contestKey{})
	if !slices.Equal(before.GetFinalizers(), after.GetFinalizers()) {
		cause.After = c.finalizers.Remaining()
	} else {
		cause.Reworded = known && !c.messages.IsOver() && status.DifferInMessagesAlone(before, after)
	}
	return cause
}

// othersStatusChanges lists what others have changed in the status since the last pass began.
func (p *pass[T]) othersStatusChanges(during *meanwhile) []status.Change {
	theirs := statusChanges(p.record.Handled(), p.object)
	if during == nil {
		return theirs
	}
	for _, change := range during.changes {
		if !slices.ContainsFunc(theirs, change.Overlaps) {
			theirs = append(theirs, change)
		}
	}
	return theirs
}

// othersOnlyReworded reports whether all of those changes are to messages.
func (p *pass[T]) othersOnlyReworded(during *meanwhile) bool {
	handled := p.record.Handled()
	return (during == nil || during.messagesAlone) && (len(statusChanges(handled, p.object)) == 0 || status.DifferInMessagesAlone(handled, p.object))
}

func statusChanges(from, to client.Object) []status.Change {
	if from == nil || status.Identical(from, to) {
		return nil
	}
	before, _ := status.Of(from) // both were decoded from JSON
	after, _ := status.Of(to)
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
