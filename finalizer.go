package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// step is one thing that a pass can do.
type step[T client.Object] func(*pass[T], context.Context) (Action, error)

// nextStep is the lifecycle. It picks what to do from the object's state, never from
// the event, and returns nil if there is nothing.
func (p *pass[T]) nextStep() step[T] {
	cfg := &p.engine.cfg
	p.leaving = p.engine.leaving(p.object)
	configured := cfg.Finalizer != ""
	current, former := object.HasFinalizer(p.object, cfg.Finalizer), object.HasFinalizer(p.object, cfg.FormerFinalizers...)
	ours := !p.leaving || current || former

	switch {
	case !ours && p.showsPause():
		return (*pass[T]).endPause
	case !ours:
		return nil
	case p.engine.asks(cfg.PauseIf, p.object):
		return (*pass[T]).pause
	case !p.leaving && configured && !current:
		return (*pass[T]).addFinalizer
	case !p.leaving && configured && former:
		return (*pass[T]).dropFormerFinalizers
	case !p.leaving:
		return (*pass[T]).createOrUpdate
	default:
		return (*pass[T]).deleteAndRelease
	}
}

// leaving reports whether obj is to be cleaned up, and no longer kept up to date.
func (e *engine[T]) leaving(obj client.Object) bool {
	return object.Terminating(obj) || e.asks(e.cfg.TearDownIf, obj)
}

// asks puts one of the author's questions about a copy of obj. A nil one is false.
func (e *engine[T]) asks(question func(T) bool, obj client.Object) bool {
	return question != nil && question(e.kind.Copy(obj).(T))
}

// pause calls no function. The outcome of the last pass before it stands.
func (p *pass[T]) pause(context.Context) (Action, error) {
	p.keepsOutcome, p.pauseNote = true, "has paused this object"
	if object.Terminating(p.object) {
		p.pauseNote += ", and the pause holds up its deletion"
		p.engine.recorder.Eventf(p.object, nil, corev1.EventTypeWarning, status.ReasonPaused, "Pause", "%s", p.engine.pausedBy+p.pauseNote)
	}
	return Action{pending: true, reason: status.ReasonPaused, message: p.engine.pausedBy + p.pauseNote}, nil
}

// endPause takes the Paused condition off an object that has ceased to be ours meanwhile.
func (p *pass[T]) endPause(context.Context) (Action, error) {
	p.keepsOutcome = true
	return Done(), nil
}

func (p *pass[T]) showsPause() bool {
	if p.engine.cfg.PauseIf == nil || p.engine.cfg.Condition == "" {
		return false
	}
	tree, _ := status.Of(p.object) // it was decoded from JSON
	return tree.IsPausedBy(p.engine.pausedBy)
}

func (p *pass[T]) addFinalizer(ctx context.Context) (Action, error) {
	if action, err := p.passGate(ctx); err != nil || action.pending {
		return action, err
	}
	name := p.engine.cfg.Finalizer
	if handled := p.record.Handled(); handled != nil && object.HasFinalizer(handled, name) {
		p.redidFinalizers = true
	}
	adding, span := telemetry.Start(ctx, telemetry.AddFinalizerSpan, telemetry.FinalizerNames.StringSlice([]string{name}))
	reply, err := p.engine.finalizers.Add(adding, p.record, p.object, name)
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
	reply, err := p.removeFinalizers(ctx, p.object, former)
	if err != nil {
		return Done(), err
	}
	return p.decide(ctx, reply)
}

func (p *pass[T]) createOrUpdate(ctx context.Context) (Action, error) {
	if action, err := p.passGate(ctx); err != nil || action.pending {
		return action, err
	}
	action, err := p.engine.reconciler.CreateOrUpdate(ctx, p.request())
	return action, p.endCall(ctx, action, err)
}

func (p *pass[T]) delete(ctx context.Context) (Action, error) {
	if action, err := p.awaitUsers(ctx); err != nil || action.pending {
		return action, err
	}
	action, err := p.engine.reconciler.Delete(ctx, p.request())
	action.pending = action.pending || action.timed
	return action, p.endCall(ctx, action, err)
}

// endCall follows a call of the reconciler, and returns its error with any that it finds itself.
func (p *pass[T]) endCall(ctx context.Context, action Action, err error) error {
	if err == nil && !p.isLastWord(!action.pending) {
		err = p.checkMetadataSaved(ctx, p.object, p.req.Object)
	}
	for _, edit := range p.afterCall {
		if editErr := edit(p.req.Object); editErr != nil {
			err = errkit.Join(err, editErr)
		}
	}
	p.writer.EndSteps()
	return err
}

func (p *pass[T]) deleteAndRelease(ctx context.Context) (Action, error) {
	action, err := p.delete(ctx)
	if err != nil || action.pending {
		return action, err
	}
	if err := context.Cause(p.engine.passes); err != nil {
		return Done(), err // another process may be in charge by now
	}
	// While the release keeps being refused, the status must not flip between
	// Deleted and DeleteFailed: each flip would wake the object's other controllers.
	_, refusedBefore := object.Recall[bool](p.record, releaseRefused{})
	stays := !p.goesOnRelease()
	if stays && !refusedBefore {
		if err := p.saveLastStatus(ctx, action); err != nil {
			return Done(), err
		}
	}
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	newest, _ := p.record.Newest() // the write has a guard of its own
	reply, err := p.removeFinalizers(ctx, newest, p.engine.ownFinalizers)
	if err != nil {
		p.record.Memory().Store(releaseRefused{}, true)
		return Done(), err
	}
	if refusedBefore {
		p.record.Memory().Delete(releaseRefused{})
	}
	if stays && refusedBefore {
		_ = p.saveLastStatus(ctx, action) // released all the same
	}
	if object.Terminating(reply) {
		p.record.MarkReleased()
	}
	p.releasedAs = reply
	return action, errNotOurs
}

// releaseRefused is the key in an object's memory that says that its last release failed.
type releaseRefused struct{}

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
	foreign := slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return !slices.Contains(p.engine.ownFinalizers, f) })
	return object.Terminating(obj) && !foreign && !object.InGracePeriod(obj)
}

func (p *pass[T]) removeFinalizers(ctx context.Context, obj client.Object, names []string) (client.Object, error) {
	ctx, span := telemetry.Start(ctx, telemetry.RemoveFinalizerSpan, telemetry.FinalizerNames.StringSlice(names))
	reply, err := p.engine.finalizers.Remove(ctx, p.record, obj, names...)
	telemetry.End(span, object.IgnoreGone(err))
	if err != nil {
		return nil, fmt.Errorf("remove finalizer: %w", err)
	}
	return reply, nil
}

// Release takes a finalizer off the objects of a kind without any cleanup, for
// uninstalling, and counts them. Stop the controller first, or it adds the
// finalizer again. Release reads metadata only, so it also frees objects that do
// not decode. It goes on past an object that fails, and joins the errors.
func Release(ctx context.Context, c client.Client, kind client.Object, finalizer string, opts ...client.ListOption) (released int, err error) {
	editor, err := releaseEditor(c, kind, finalizer)
	if err != nil {
		return 0, err
	}
	var failures []error
	for page, err := range watches.MetadataPages(ctx, c, editor.Kind.GVK, opts...) {
		if err != nil {
			return released, errors.Join(append(failures, err)...)
		}
		for i := range page.Items {
			obj := &page.Items[i]
			if !object.HasFinalizer(obj, finalizer) || ctx.Err() != nil {
				continue
			}
			_, err := editor.Remove(ctx, object.NewRecord(obj), obj, finalizer)
			if err == nil {
				released++
			} else if !errors.Is(err, object.ErrGone) {
				failures = append(failures, fmt.Errorf("release %s %s: %w", editor.Kind.GVK.Kind, object.Name(client.ObjectKeyFromObject(obj)), err))
			}
		}
	}
	return released, errors.Join(append(failures, ctx.Err())...)
}

func releaseEditor(c client.Client, example client.Object, finalizer string) (*apply.Finalizers, error) {
	editor := &apply.Finalizers{Writer: c, Reader: c}
	var found problems
	if finalizer == "" {
		found.add("finalizer", "is empty: name the one to remove")
	}
	switch {
	case object.IsNil(c):
		found.add("client", "is nil: make one with client.New")
	case object.IsNil(example):
		found.add("kind", "is nil: pass an empty object of the kind")
	default:
		gvk, err := object.KindOf(example, c.Scheme())
		if err != nil {
			found.add("kind", "%w", err)
		}
		editor.Kind = object.MetadataOf(gvk)
	}
	return editor, found.err()
}
