package dag

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	stored "github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// skipAnnotation is set by people, on an object whose last backup cannot be made.
const skipAnnotation = "ctrlkit.dev/skip-before-delete"

const howToSkip = "to go on without it, annotate the object with " + skipAnnotation + "=true"

// beforeDelete is the Run of a step that has a BeforeDelete.
type beforeDelete[T client.Object] struct{ inner ctrlkit.Reconciler[T] }

func (b beforeDelete[T]) describe(in *link.Setting, at link.Step) link.Description {
	return append(link.Description{{Step: at.Path, Cleanup: "dag.Step.BeforeDelete", IsBackup: true}}, link.Describe(b.inner, in, at)...)
}

// enter returns the context for the inner reconciler, and how far that has got. A literal remembers nothing.
func (beforeDelete[T]) enter(ctx context.Context, req *ctrlkit.Request[T]) (_ context.Context, progress stored.Progress) {
	step := link.StepOf(ctx)
	if pass := link.PassOf(req); pass != nil {
		progress = pass.Ledger().BeforeDelete[step.Path]
	}
	step.Last = true
	return link.WithStep(ctx, step), progress
}

func (beforeDelete[T]) record(ctx context.Context, req *ctrlkit.Request[T], progress stored.Progress) error {
	pass := link.PassOf(req)
	if pass == nil {
		return nil
	}
	return pass.EditLedger(ctx, req.Object, func(l *stored.Ledger, _ bool) error {
		l.BeforeDelete = object.With(l.BeforeDelete, link.StepOf(ctx).Path, progress)
		return nil
	})
}

// CreateOrUpdate has work only after a teardown was called off. What that has left must not pass for the next backup.
func (b beforeDelete[T]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	ctx, progress := b.enter(ctx, req)
	if progress == "" {
		return ctrlkit.Done(), nil
	}
	action, err := b.inner.Delete(ctx, req)
	if err == nil && isDone(action) {
		return action, b.record(ctx, req, "")
	}
	return asPending(action), err
}

func (b beforeDelete[T]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	ctx, progress := b.enter(ctx, req)
	if progress == "" && !object.Terminating(req.Object) {
		if err := b.record(ctx, req, stored.Begun); err != nil {
			return ctrlkit.Done(), err
		}
	}
	if progress != stored.Finished {
		if action, err := b.run(ctx, req); err != nil {
			return action, fmt.Errorf("%w (%s)", err, howToSkip)
		} else if message, pending := action.Pending(); pending {
			return action.WithMessage(message + " (" + howToSkip + ")"), nil
		}
		if err := b.record(ctx, req, stored.Finished); err != nil {
			return ctrlkit.Done(), err
		}
	}
	return b.inner.Delete(ctx, req)
}

// run calls the inner CreateOrUpdate, unless it is to be skipped.
func (b beforeDelete[T]) run(ctx context.Context, req *ctrlkit.Request[T]) (action ctrlkit.Action, err error) {
	why := "the object has the annotation " + skipAnnotation
	if req.Object.GetAnnotations()[skipAnnotation] != "true" {
		action, err = b.inner.CreateOrUpdate(ctx, req)
		if !slices.ContainsFunc(errkit.FindAll[*apierrors.StatusError](err), func(refusal *apierrors.StatusError) bool {
			return apierrors.HasStatusCause(refusal, corev1.NamespaceTerminatingCause)
		}) {
			return action, err
		}
		why = "its namespace is terminating"
	}
	if pass := link.PassOf(req); pass != nil {
		pass.Warn(ctx, "BeforeDeleteSkipped", fmt.Sprintf("Skipped the step %q, as %s", link.StepOf(ctx).Path[1:], why))
	}
	return ctrlkit.Done(), nil
}
