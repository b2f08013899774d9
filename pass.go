package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/recovery"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/track"
)

// closingTimeout bounds a write that must happen although the pass's context has ended.
const closingTimeout = 10 * time.Second

func closingContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), closingTimeout)
}

// pass is one run over one object.
type pass[T client.Object] struct {
	*engine[T]
	turn *schedule.Turn
	key  client.ObjectKey

	// object is the copy that the pass works from. It is never modified.
	object  T
	leaving bool
	steps   int

	// req and saver are made on first use.
	req   *Request[T]
	saver *statusSaver[T]

	trackedMu sync.Mutex
	tracked   []track.Ref
}

type step func(context.Context) (Action, error)

// next picks what to do from the object's state, never from the event. It
// returns nil if there is nothing.
func (p *pass[T]) next() step {
	p.leaving = terminating(p.object) || p.cfg.TearDownIf != nil && p.cfg.TearDownIf(p.kind.copy(p.object))
	configured := p.cfg.Finalizer != ""
	current, former := holdsAny(p.object, p.cfg.Finalizer), holdsAny(p.object, p.cfg.FormerFinalizers...)

	switch {
	case !p.leaving && configured && !current:
		return p.addFinalizer
	case !p.leaving && configured && former:
		return p.dropFormerFinalizers
	case !p.leaving:
		return p.createOrUpdate
	case current || former:
		return p.deleteAndRelease
	case !configured && terminating(p.object):
		return p.delete
	default:
		return nil
	}
}

// idle reports whether the pass is known to have nothing to do, and so needs no trace.
func (p *pass[T]) idle() bool {
	var raisedAgainInRun error
	defer recovery.Into(context.Background(), &raisedAgainInRun)
	return p.next() == nil && !p.turn.Stale
}

func (p *pass[T]) run(ctx context.Context) (_ Action, err error) {
	defer recovery.Into(ctx, &err)
	if !p.turn.Stale {
		return p.proceed(ctx, p.object)
	}
	live, err := p.finalizers.reread(ctx, p.object)
	if err != nil {
		p.schedule.Reached(p.key, "")
		return Done(), fmt.Errorf("read the object: %w", err)
	}
	p.turn.Keep(live)
	return p.proceed(ctx, live)
}

// proceed takes the next step from obj, the newest copy.
func (p *pass[T]) proceed(ctx context.Context, obj T) (Action, error) {
	if p.steps++; p.steps > maxRaces {
		return Done(), errors.New("another writer keeps changing the finalizers")
	}
	p.object = obj
	p.turn.Saw(string(obj.GetUID()), obj.GetResourceVersion())
	next := p.next()
	if next == nil || !p.inScope(obj) {
		return Done(), errNotOurs
	}
	return next(ctx)
}

// inScope does not trust the cache, whose options the author can edit, or a reply.
func (p *pass[T]) inScope(obj T) bool {
	inNamespace := !p.namespaced || len(p.cfg.Namespaces) == 0 || slices.Contains(p.cfg.Namespaces, obj.GetNamespace())
	return inNamespace && p.cfg.Selector.Matches(labels.Set(obj.GetLabels()))
}

func (p *pass[T]) addFinalizer(ctx context.Context) (Action, error) {
	reply, err := p.editFinalizers(ctx, addFinalizerSpan, []string{p.cfg.Finalizer}, func(ctx context.Context) (T, error) {
		return p.finalizers.add(ctx, p.object, p.cfg.Finalizer)
	})
	if err != nil {
		return Done(), err
	}
	return p.proceed(ctx, reply)
}

func (p *pass[T]) dropFormerFinalizers(ctx context.Context) (Action, error) {
	reply, err := p.removeFinalizers(ctx, p.object, p.cfg.FormerFinalizers)
	if err != nil {
		return Done(), err
	}
	return p.proceed(ctx, reply)
}

func (p *pass[T]) createOrUpdate(ctx context.Context) (Action, error) {
	return p.reconciler.CreateOrUpdate(ctx, p.request())
}

func (p *pass[T]) delete(ctx context.Context) (Action, error) {
	action, err := p.reconciler.Delete(ctx, p.request())
	action.pending = action != Done()
	return action, err
}

func (p *pass[T]) deleteAndRelease(ctx context.Context) (Action, error) {
	action, err := p.delete(ctx)
	if err != nil || action != Done() {
		return action, err
	}
	if err := context.Cause(p.passes); err != nil {
		return Done(), err // another process may be in charge by now
	}
	// While the release keeps being refused, the status must not flip between
	// Deleted and DeleteFailed: each flip would wake the object's other controllers.
	_, refusedBefore := p.turn.Memory().Load(releaseRefused{})
	stays := !p.goesOnRelease(p.saver.latest())
	if stays && !refusedBefore {
		if err := p.saveLastStatus(ctx); err != nil {
			return Done(), err
		}
	}
	ctx, cancel := closingContext(ctx)
	defer cancel()
	reply, err := p.removeFinalizers(ctx, p.saver.latest(), p.ownFinalizers)
	if err != nil {
		p.turn.Memory().Store(releaseRefused{}, true)
		return Done(), err
	}
	p.turn.Memory().Delete(releaseRefused{})
	if terminating(reply) {
		p.turn.Retire()
	}
	if stays && refusedBefore {
		p.saver.advance(reply)
		_ = p.saveLastStatus(ctx) // released all the same
	}
	return Done(), errNotOurs
}

type releaseRefused struct{}

// saveLastStatus fails only if trying again may help and the object lives on,
// since it would then claim for ever what Delete has removed.
func (p *pass[T]) saveLastStatus(ctx context.Context) error {
	err := unlessGone(p.saveOutcome(ctx, outcome{}))
	if err != nil && (terminating(p.object) || refused(err)) {
		logr.FromContextOrDiscard(ctx).Error(err, "Releasing the object without its last status")
		return nil
	}
	return err
}

// goesOnRelease reports whether our finalizers are all that keeps obj.
func (p *pass[T]) goesOnRelease(obj T) bool {
	grace := obj.GetDeletionGracePeriodSeconds()
	foreign := slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return !slices.Contains(p.ownFinalizers, f) })
	return terminating(obj) && !foreign && (grace == nil || *grace == 0)
}

func (p *pass[T]) removeFinalizers(ctx context.Context, obj T, names []string) (T, error) {
	return p.editFinalizers(ctx, removeFinalizerSpan, names, func(ctx context.Context) (T, error) {
		return p.finalizers.remove(ctx, obj, names...)
	})
}

func (p *pass[T]) editFinalizers(ctx context.Context, what string, names []string, edit func(context.Context) (T, error)) (T, error) {
	ctx, span := telemetry.Start(ctx, what, finalizerNames.StringSlice(names))
	reply, err := edit(ctx)
	telemetry.End(span, unlessGone(err))
	if err != nil {
		p.schedule.Reached(p.key, "") // the write may have landed all the same
		return reply, fmt.Errorf("%s: %w", what, err)
	}
	p.turn.Keep(reply)
	return reply, nil
}
