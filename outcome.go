package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/recovery"
	"github.com/ctrlkit/ctrlkit/internal/redact"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// The condition types that kstatus reads.
const (
	conditionReady       = "Ready"
	conditionReconciling = "Reconciling"
	conditionStalled     = "Stalled"
)

// outcome is how a pass ended, and when the next is due.
type outcome struct {
	pending bool
	message string
	err     error
	delay   time.Duration
	timed   bool
	// stalled means that err is not retried.
	stalled bool
}

// conclude turns what run returned into an outcome, and tells the cluster of it.
func (p *pass[T]) conclude(ctx context.Context, action Action, err error) outcome {
	if errors.Is(err, errNotOurs) {
		return outcome{}
	}
	p.request()
	defer p.saver.carryOver()
	if errors.Is(err, errGone) {
		return p.seemsGone(nil)
	}
	result := p.judge(ctx, action, err)
	saveErr := p.saveOutcome(ctx, result)
	if errors.Is(saveErr, errGone) {
		return p.seemsGone(result.err)
	}
	if saveErr != nil {
		asked := result
		if asked.err == nil {
			result = p.judge(ctx, action, saveErr)
		} else {
			result.err = errors.Join(asked.err, saveErr)
		}
		// Whatever was given up on, the status is still owed.
		result.delay = result.delayOr(p.backoff())
		if result.timed, result.stalled = true, false; asked.delay > 0 {
			result.delay = min(result.delay, asked.delay)
		}
		// The author's fields may be what was refused: the condition alone can still say so.
		if p.cfg.Condition != "" && invalid(saveErr) && p.saver.discard(p.req.Object) == nil {
			_ = p.saveOutcome(ctx, result) // the first error is the one to report
		}
	}
	if result.err != nil && p.passes.Err() == nil {
		p.recorder.Eventf(p.saver.latest(), nil, corev1.EventTypeWarning, p.reason(result), p.eventAction(result.err), "%s", result.err)
	}
	return result
}

// recheckGone is how long an object that seems gone may stay in the cache unread.
const recheckGone = 30 * time.Second

// seemsGone looks again later, unless the watch confirms the loss first: a
// version of a CRD that is not served for a moment answers 404 too.
func (p *pass[T]) seemsGone(err error) outcome {
	p.schedule.Reached(p.key, "")
	return outcome{err: err, delay: min(recheckGone, p.cfg.Backoff.Max), timed: true}
}

func (o outcome) delayOr(fallback time.Duration) time.Duration {
	if o.timed {
		return o.delay
	}
	return fallback
}

func (p *pass[T]) backoff() time.Duration { return p.cfg.Backoff.after(p.turn.Attempt) }

func (p *pass[T]) judge(ctx context.Context, action Action, err error) outcome {
	result := outcome{err: err}
	var others Action
	if errors.As(err, &link.Partial{}) {
		others = action
	}
	switch {
	case err == nil:
		result.message, result.pending = action.Pending()
	case !p.leaving && errors.Is(err, reconcile.TerminalError(nil)):
		action = Done()
	default:
		action = p.retryFor(ctx, err)
	}
	result.stalled = err != nil && !p.leaving && action == Done()
	result.delay, result.timed = Merge(action, others).wait(p.cfg.Backoff.Max)
	if err != nil && p.leaving {
		result.delay, result.timed = min(result.delayOr(p.cfg.Backoff.Max), p.cfg.Backoff.Max), true
	}
	return result
}

func (p *pass[T]) retryFor(ctx context.Context, err error) (retry Action) {
	retry = RequeueAfter(p.backoff())
	if p.cfg.OnError == nil {
		return retry
	}
	var logged error
	defer recovery.Into(ctx, &logged)
	return p.cfg.OnError(ctx, p.request(), err, retry.delay)
}

// saveOutcome saves the status with the outcome in it.
func (p *pass[T]) saveOutcome(ctx context.Context, result outcome) (err error) {
	defer recovery.Into(ctx, &err) // the author may have left anything in req.Object
	obj := p.request().Object
	// A pass cut short by a shutdown says nothing about its object, and one that
	// could not read its object knows nothing.
	if p.cfg.Condition != "" && p.passes.Err() == nil && p.steps > 0 {
		if err := status.Edit(obj, func(tree status.Tree) { p.report(tree, result) }); err != nil {
			return fmt.Errorf("set the condition: %w", err)
		}
	}
	err = p.saver.save(ctx, obj)
	if errors.As(err, &lostFields{}) {
		logr.FromContextOrDiscard(ctx).V(1).Info("Left part of the status to the next pass", "reason", err.Error())
		return nil
	}
	return err
}

func (p *pass[T]) report(tree status.Tree, result outcome) {
	generation := p.object.GetGeneration()
	condition := metav1.Condition{
		Type: p.cfg.Condition, Status: metav1.ConditionFalse,
		Reason: p.reason(result), Message: result.message, ObservedGeneration: generation,
	}
	if result.err != nil {
		condition.Message = result.err.Error()
	}
	if condition.Reason == status.ReasonReconciled {
		condition.Status = metav1.ConditionTrue
	}
	tree.SetCondition(condition)
	if p.cfg.Condition != conditionReady {
		return
	}
	if generation > 0 {
		tree[status.GenerationKey] = generation
	}
	// These two are present only while they are true.
	keep := func(conditionType string, present bool) {
		if condition.Type, condition.Status = conditionType, metav1.ConditionTrue; present {
			tree.SetCondition(condition)
		} else {
			tree.RemoveCondition(conditionType)
		}
	}
	keep(conditionReconciling, result.pending || result.err != nil && !result.stalled)
	keep(conditionStalled, result.stalled)
}

func (p *pass[T]) reason(result outcome) string {
	return status.Reason(p.leaving, result.pending, result.err)
}

// eventAction differs with the error's text, since a recorder folds events that
// differ in their note alone into the first.
func (p *pass[T]) eventAction(err error) string {
	return fmt.Sprintf("%s-%08x", p.path(), crc32.ChecksumIEEE([]byte(err.Error())))
}

// maxNote is the server's limit for an event.
const maxNote = 1024

// cuttingRecorder shortens a note that the server would refuse.
type cuttingRecorder struct{ events.EventRecorder }

func (r cuttingRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	r.EventRecorder.Eventf(regarding, related, eventType, reason, action, "%s", redact.Cut(fmt.Sprintf(note, args...), maxNote))
}
