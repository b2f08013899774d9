package ctrlkit

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlkit/ctrlkit/internal/informers"
	"github.com/ctrlkit/ctrlkit/internal/nils"
	"github.com/ctrlkit/ctrlkit/internal/recovery"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/tolerant"
)

// Watch is a further source of passes, made by [Owns], [Watches] or [Source].
type Watch struct {
	trigger schedule.Trigger
	kind    client.Object
	only    []predicate.Predicate
	toKeys  func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error)
	source  source.Source
}

// Owns wakes an object when one of the given kind that it controls changes, and
// every predicate agrees. The children package needs no Owns.
func Owns(kind client.Object, only ...predicate.Predicate) Watch {
	return Watch{trigger: schedule.Owned, kind: kind, only: only}
}

// Watches wakes the objects that toKeys names when one of the given kind changes,
// and every predicate agrees. toKeys returns keys of the controller's own kind. It
// gets a cached reader, is asked about the old and the new state, and must not
// modify them. An error from it is logged and wakes every object, so that no event
// is lost.
func Watches(kind client.Object, toKeys func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error), only ...predicate.Predicate) Watch {
	return Watch{trigger: schedule.Watched, kind: kind, toKeys: toKeys, only: only}
}

// Source wakes the objects that a controller-runtime source names, such as a
// source.Channel. It is started on a standby too.
func Source(src source.Source) Watch {
	return Watch{trigger: schedule.Source, source: src}
}

func (w Watch) check(scheme *runtime.Scheme) error {
	switch {
	case w.trigger == "":
		return errors.New("is empty: make it with Owns, Watches or Source")
	case w.trigger == schedule.Source && nils.Is(w.source):
		return errors.New("the source is nil: pass one, such as source.Channel")
	case w.trigger == schedule.Source:
		return nil
	case nils.Is(w.kind):
		return errors.New("the kind is nil: pass an empty object, such as &corev1.Secret{}")
	case w.trigger == schedule.Watched && w.toKeys == nil:
		return errors.New("toKeys is nil: pass a function, or use Owns")
	}
	for _, p := range w.only {
		if nils.Is(p) {
			return errors.New("a predicate is nil: leave it out")
		}
	}
	_, err := kindOf(w.kind, scheme)
	return err
}

// handle wakes the objects that an event on the watched kind concerns.
func (w Watch) handle(ctx context.Context, e informers.Event, reader client.Reader, s *schedule.Schedule) {
	if e.Initial {
		return // every object's first pass is still to come
	}
	cause := schedule.Cause{Trigger: w.trigger, Subject: string(e.Object().GetUID()), Version: e.Version()}
	if e.Old != nil && e.Old.GetResourceVersion() == e.Version() {
		cause.Priority = handler.LowPriority
	}
	if err := w.wake(ctx, e, reader, s, cause); err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot tell which objects an event concerns; waking all",
			"type", fmt.Sprintf("%T", w.kind), "changed", nameOf(client.ObjectKeyFromObject(e.Object())))
		s.WakeAll(cause)
	}
}

func (w Watch) wake(ctx context.Context, e informers.Event, reader client.Reader, s *schedule.Schedule, cause schedule.Cause) (err error) {
	defer recovery.Into(ctx, &err)
	if tolerant.IsPlaceholder(e.Object()) {
		return errors.New("the object does not decode")
	}
	if !w.admits(e) {
		return nil
	}
	// All keys are found before any is woken, so that one event is one pass.
	var keys []client.ObjectKey
	var owners []types.UID
	for _, obj := range e.States() {
		if w.toKeys != nil {
			more, err := w.toKeys(ctx, reader, obj)
			if err != nil {
				return err
			}
			keys = append(keys, more...)
		} else if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
			owners = append(owners, owner.UID)
		}
	}
	for key := range sets.New(keys...) {
		s.Wake(key, cause)
	}
	for uid := range sets.New(owners...) {
		s.WakeUID(uid, cause)
	}
	return nil
}

func (w Watch) admits(e informers.Event) bool {
	all := predicate.And(w.only...)
	switch {
	case e.Old == nil:
		return all.Create(event.CreateEvent{Object: e.New})
	case e.New == nil:
		return all.Delete(event.DeleteEvent{Object: e.Old})
	default:
		return all.Update(event.UpdateEvent{ObjectOld: e.Old, ObjectNew: e.New})
	}
}
