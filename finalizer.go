package ctrlkit

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// leaving reports whether obj is to be cleaned up, and no longer kept up to date.
func (e *engine[T]) leaving(obj client.Object) bool {
	return object.Terminating(obj) || e.asks(e.cfg.TearDownIf, obj)
}

// asks puts one of the author's questions about a copy of obj. A nil one is false.
func (e *engine[T]) asks(question func(T) bool, obj client.Object) bool {
	return question != nil && question(e.kind.Copy(obj).(T))
}

// wasStripped reports, of an object without our finalizer, whether someone took that off before any
// Delete was due. To take it off during a teardown is to give up on that, which anyone may.
func (p *pass[T]) wasStripped() bool {
	name, handled := p.engine.cfg.Finalizer, p.record.Handled()
	return p.history.stripped || handled != nil && object.HasFinalizer(handled, name) && !p.history.wasLeaving
}

// endsStripped is wasStripped for the next pass, which will know only last.
func (p *pass[T]) endsStripped(last client.Object) bool {
	name := p.engine.cfg.Finalizer
	if object.HasFinalizer(last, name) || p.releasedAs != nil {
		return false
	}
	if object.HasFinalizer(p.object, name) {
		return !p.leaving
	}
	return p.wasStripped()
}

// addFinalizer stores with it what is known by then. For a new object, that is step 1 of "Holds" in hack/models/README.md.
func (p *pass[T]) addFinalizer(ctx context.Context) (Action, error) {
	l, from, err := p.openLedger(ctx)
	if err != nil {
		return Done(), err
	}
	name, handled := p.engine.cfg.Finalizer, p.record.Handled()
	p.redidFinalizers = p.redidFinalizers || handled != nil && object.HasFinalizer(handled, name)
	// An object that has been ours may have something to clean up, whatever the gate says today.
	if from == blank {
		verdict := p.passGate(ctx, nil)
		if verdict.WaitsFor != "" || verdict.Err != nil {
			return p.waitAtGate(verdict)
		}
		l.Uses, l.Unstarted = verdict.Claims, len(verdict.Claims) > 0
	}
	p.recordSets(&l)
	changes, err := p.changesFor(p.object, l)
	if err != nil {
		return Done(), err
	}
	adding, span := telemetry.Start(ctx, telemetry.AddFinalizerSpan, telemetry.FinalizerNames.StringSlice([]string{name}))
	var reply client.Object
	if len(changes) > 0 {
		reply, err = p.writeLedger(adding, changes, true)
	} else {
		reply, err = p.engine.finalizers.Add(adding, p.record, p.object, name)
	}
	telemetry.End(span, object.IgnoreGone(err))
	if err != nil {
		return Done(), fmt.Errorf("add finalizer: %w", err)
	}
	return p.decide(ctx, reply)
}

func (p *pass[T]) dropFormerFinalizers(ctx context.Context) (Action, error) {
	former := p.engine.cfg.FormerFinalizers
	if handled := p.record.Handled(); handled != nil && !object.HasFinalizer(handled, former...) {
		p.redidFinalizers = true
	}
	reply, err := p.removeFinalizers(ctx, p.object, nil, former)
	if err != nil {
		return Done(), err
	}
	return p.decide(ctx, reply)
}

// release follows a Delete that is done. It takes the finalizer and the ledger off in one write.
func (p *pass[T]) release(ctx context.Context, action Action) (Action, error) {
	if err := p.liftForgottenHolds(ctx); err != nil {
		return Done(), err
	}
	if err := context.Cause(p.engine.passes); err != nil {
		return Done(), err // another process may be in charge by now
	}
	if waiting, err := p.dropLastClaims(ctx, action); err != nil || waiting.pending {
		return waiting, err
	}
	// While the release keeps being refused, the status must not flip between
	// Deleted and DeleteFailed: each flip would wake the object's other controllers.
	refusedBefore, stays := p.history.releaseRefused, !p.goesOnRelease()
	if stays && !refusedBefore {
		if err := p.saveLastStatus(ctx, action); err != nil {
			return Done(), err
		}
	}
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	newest, _ := p.record.Newest() // the write has a guard of its own
	reply, err := p.removeFinalizers(ctx, newest, p.ledgerAtRelease, p.engine.setting.Finalizers)
	if p.history.releaseRefused = err != nil; err != nil {
		return Done(), err
	}
	if stays && refusedBefore {
		_ = p.saveLastStatus(ctx, action) // released all the same
	}
	if object.Terminating(reply) {
		p.record.MarkReleased()
	}
	p.engine.clusters.Forget(p.turn.UID)
	p.releasedAs = reply
	return action, errNotOurs
}

// endRelease takes back the failure of a release that has landed after all.
func (p *pass[T]) endRelease(ctx context.Context) (Action, error) {
	if err := p.saveLastStatus(ctx, Done()); err != nil {
		return Done(), err
	}
	p.history.releaseRefused = false
	return Done(), errNotOurs
}

// saveLastStatus fails only if trying again may help and the object lives on,
// since it would then claim for ever what Delete has removed.
func (p *pass[T]) saveLastStatus(ctx context.Context, action Action) error {
	err := object.IgnoreGone(p.save(ctx, p.judge(ctx, action, nil)))
	if err != nil && (object.Terminating(p.object) || errkit.IsRefusal(err)) {
		logr.FromContextOrDiscard(ctx).Error(err, "Releasing the object without its last status")
		return nil
	}
	return err
}

// goesOnRelease reports whether our finalizers are all that keeps the object.
func (p *pass[T]) goesOnRelease() bool {
	obj, _ := p.record.Newest()
	foreign := slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return !slices.Contains(p.engine.setting.Finalizers, f) })
	return object.Terminating(obj) && !foreign && !object.InGracePeriod(obj)
}

func (p *pass[T]) removeFinalizers(ctx context.Context, obj client.Object, alongside func(client.Object) ([]string, error), names []string) (client.Object, error) {
	ctx, span := telemetry.Start(ctx, telemetry.RemoveFinalizerSpan, telemetry.FinalizerNames.StringSlice(names))
	reply, err := p.engine.finalizers.Remove(ctx, p.record, obj, alongside, names...)
	telemetry.End(span, object.IgnoreGone(err))
	if err != nil {
		return nil, fmt.Errorf("remove finalizer: %w", err)
	}
	return reply, nil
}
