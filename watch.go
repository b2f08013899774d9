package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Watch is a further source of passes, made by [Owns], [Watches] or [Source].
type Watch struct {
	trigger queue.Trigger
	kind    client.Object
	only    []predicate.Predicate
	toKeys  func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error)
	source  source.Source
}

// Owns wakes an object when one of the given kind that it controls changes, and
// every predicate agrees. The children package needs no Owns.
func Owns(kind client.Object, only ...predicate.Predicate) Watch {
	return Watch{trigger: queue.Owned, kind: kind, only: only}
}

// Watches wakes the objects that toKeys names when one of the given kind changes,
// and every predicate agrees. toKeys returns keys of the controller's own kind. It
// gets a cached reader, is asked about the old and the new state, and must not
// modify them. An error from it is logged and wakes every object, so that no event
// is lost. But keys count as the answer beside the error of a List that has only left
// out objects which do not decode.
func Watches(kind client.Object, toKeys func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error), only ...predicate.Predicate) Watch {
	return Watch{trigger: queue.Watched, kind: kind, toKeys: toKeys, only: only}
}

// Source wakes the objects that a controller-runtime source names, such as a
// source.Channel. It is started on a standby too.
func Source(src source.Source) Watch {
	return Watch{trigger: queue.Source, source: src}
}

func (w Watch) check(scheme *runtime.Scheme) error {
	switch {
	case w.trigger == "":
		return errors.New("is empty: make it with Owns, Watches or Source")
	case w.trigger == queue.Source && object.IsNil(w.source):
		return errors.New("the source is nil: pass one, such as source.Channel")
	case w.trigger == queue.Source:
		return nil
	case object.IsNil(w.kind):
		return errors.New("the kind is nil: pass an empty object, such as &corev1.Secret{}")
	case w.trigger == queue.Watched && w.toKeys == nil:
		return errors.New("toKeys is nil: pass a function, or use Owns")
	}
	for _, p := range w.only {
		if object.IsNil(p) {
			return errors.New("a predicate is nil: leave it out")
		}
	}
	_, err := object.KindOf(w.kind, scheme)
	return err
}

// handle wakes the objects that an event on the watched kind concerns.
func (w Watch) handle(ctx context.Context, e view.Event, reader client.Reader, q *queue.Queue, origin *queue.Origin) {
	if e.Initial {
		return // every object's first pass is still to come
	}
	cause := queue.Cause{Trigger: w.trigger, Subject: string(e.Object().GetUID()), Version: e.Version(), Rewound: e.Rewound, Origin: origin}
	if e.Old != nil && e.Old.GetResourceVersion() == e.Version() {
		cause.Priority = queue.Low
	}
	if err := w.wake(ctx, e, reader, q, cause); err != nil && ctx.Err() == nil {
		logr.FromContextOrDiscard(ctx).Error(err, "Cannot tell which objects an event concerns; waking all",
			"type", fmt.Sprintf("%T", w.kind), "changed", object.Name(client.ObjectKeyFromObject(e.Object())))
		q.WakeAll(cause)
	}
}

func (w Watch) wake(ctx context.Context, e view.Event, reader client.Reader, q *queue.Queue, cause queue.Cause) (err error) {
	defer errkit.Recover(ctx, &err)
	if decode.IsPlaceholder(e.Object()) {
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
			if err != nil && (len(more) == 0 || !decode.IsShortList(err)) {
				return err
			}
			keys = append(keys, more...)
		} else if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
			owners = append(owners, owner.UID)
		}
	}
	for key := range sets.New(keys...) {
		q.Wake(key, cause)
	}
	for uid := range sets.New(owners...) {
		q.WakeUID(uid, cause)
	}
	return nil
}

func (w Watch) admits(e view.Event) bool {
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

// connect leads every event to the queue for as long as ctx lasts. It waits for the
// caches until startUp ends.
func (e *engine[T]) connect(ctx, startUp context.Context) error {
	if err := discovery.Insist(startUp, func() error { return e.discover(startUp) }); err != nil {
		return err
	}
	if err := e.listen(startUp, e.kind.New(), e.onOwnEvent); err != nil {
		return err
	}
	if e.keeper != nil {
		if err := discovery.Insist(startUp, func() error { return e.keeper.Watch(startUp, e.cachedNamespaces()) }); err != nil {
			return err
		}
	}
	for i, watch := range e.cfg.Watches {
		if err := e.startWatch(ctx, startUp, watch); err != nil {
			return fmt.Errorf("start Watches[%d]: %w", i, err)
		}
	}
	return nil
}

func (e *engine[T]) discover(ctx context.Context) error {
	mapping, err := e.view.Kinds.Mapping(ctx, e.kind.GVK)
	if err != nil {
		return err
	}
	e.namespaced = discovery.IsNamespaced(mapping)
	if err := e.status.Discover(ctx); err != nil || e.keeper == nil {
		return err
	}
	return e.keeper.Resolve(ctx)
}

func (e *engine[T]) startWatch(ctx, startUp context.Context, watch Watch) error {
	if watch.source == nil {
		gvk, _ := object.KindOf(watch.kind, e.mgr.GetScheme()) // the config has been checked
		return e.listen(startUp, watch.kind, func(event view.Event) {
			watch.handle(ctx, event, e.mgr.GetCache(), e.queue, e.wholeOriginOf(gvk.Kind, event))
		})
	}
	if err := watch.source.Start(ctx, e.queue.ForSource(e.cfg.Backoff.Min)); err != nil {
		return err
	}
	if syncing, ok := watch.source.(source.SyncingSource); ok {
		return syncing.WaitForSync(startUp)
	}
	return nil
}

func (e *engine[T]) listen(ctx context.Context, kind client.Object, handle func(view.Event)) error {
	informer, err := e.mgr.GetCache().GetInformer(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(view.Handler(handle))
	if err != nil {
		return err
	}
	select {
	case <-registration.HasSyncedChecker().Done():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the cache of %T did not sync: check list and watch access, and that every object decodes: %w", kind, ctx.Err())
	}
}

// onOwnEvent takes an event on the controller's own kind.
func (e *engine[T]) onOwnEvent(event view.Event) {
	obj := event.Object()
	if event.New == nil {
		e.queue.Forget(obj.GetUID())
		return
	}
	// In this order, no pass that is ending can forget the record, and none that is
	// beginning can miss it.
	e.queue.Add(client.ObjectKeyFromObject(obj), obj.GetUID())
	namesOthers := false
	if e.keeper != nil {
		namesOthers = e.keeper.Observe(obj, event.Rewound)
	} else {
		e.records.Observe(obj, event.Rewound)
	}
	if object.Terminating(obj) {
		e.onTerminating(obj)
	}
	cause := e.causeOf(event)
	if cause.Trigger == queue.Create && object.HasFinalizer(obj, e.setting.Finalizers...) {
		object.Remember(e.records.Get(obj.GetUID()), func(arrived *object.Arrived) { *arrived = true })
	}
	if cause.Trigger == queue.Update && !cause.Rewound {
		lifecycle, lostOurs := namesOthers || e.movesLifecycle(event.Old, obj), e.lostFinalizer(event.Old, obj) || e.harmsLedger(event.Old, obj)
		if !lifecycle && !lostOurs && (onlyBookkeeping(event.Old, obj) || !e.asksToWake(event.Old, obj)) {
			return
		}
		cause.EndsRest, cause.Limited = cause.EndsRest || lostOurs, cause.Limited && !lifecycle
	}
	if cause.Trigger == queue.Update {
		cause.Origin = e.originOf(e.kind.GVK.Kind, event)
	}
	e.queue.WakeUID(obj.GetUID(), cause)
}

func (e *engine[T]) lostFinalizer(before, after client.Object) bool {
	return object.HasFinalizer(before, e.cfg.Finalizer) && !object.HasFinalizer(after, e.cfg.Finalizer)
}

// movesLifecycle reports whether an update may change the step that a pass would take.
func (e *engine[T]) movesLifecycle(before, after client.Object) (moves bool) {
	moves = true // which stands after a panic; the pass then reports it
	var raisedAgainInThePass error
	defer errkit.Recover(context.Background(), &raisedAgainInThePass)
	return object.Terminating(before) != object.Terminating(after) ||
		uses.UsersOf(after) != uses.UsersOf(before) && e.leaving(after) ||
		e.asks(e.cfg.TearDownIf, before) != e.asks(e.cfg.TearDownIf, after) ||
		e.asks(e.cfg.PauseIf, before) != e.asks(e.cfg.PauseIf, after)
}

// asksToWake asks WakeIf about an update. Without one, or after its panic, the answer is yes.
func (e *engine[T]) asksToWake(before, after client.Object) (wake bool) {
	if e.cfg.WakeIf == nil {
		return true
	}
	wake = true
	var logged error
	defer errkit.Recover(logr.NewContext(context.Background(), e.log), &logged)
	return e.cfg.WakeIf(e.kind.Copy(before).(T), e.kind.Copy(after).(T))
}

// causeOf says how urgent an event on the controller's own kind is.
func (e *engine[T]) causeOf(event view.Event) queue.Cause {
	before, after := event.Old, event.New
	cause := queue.Cause{Trigger: queue.Update, Subject: string(after.GetUID()), Version: after.GetResourceVersion()}
	switch {
	case event.Initial:
		cause.Trigger, cause.Priority = queue.Startup, queue.Low
	case before == nil:
		cause.Trigger, cause.Priority = queue.Create, queue.High
	case before.GetResourceVersion() == cause.Version:
		cause = queue.Cause{Trigger: queue.Resync, Priority: queue.Low}
	case object.Covers(before.GetResourceVersion(), cause.Version):
		cause.Rewound = true
	case e.endsRest(before, after):
		cause.Priority, cause.EndsRest = queue.High, true
	case !maps.Equal(before.GetLabels(), after.GetLabels()):
		cause.Priority = queue.High
	default:
		cause.Limited = true
	}
	return cause
}

// Knows implements view.Listener, as do the three below.
func (e *engine[T]) Knows(uid types.UID) bool { return e.records.Get(uid) != nil }

func (e *engine[T]) TrackedChanged(reader types.UID, changed view.Ref, event view.Event) {
	e.wakeFor(reader, queue.Tracked, changed.String(), e.originOf(changed.Kind.Kind, event), event)
}

func (e *engine[T]) ChildChanged(parent types.UID, changed view.Ref, event view.Event) {
	e.wakeFor(parent, queue.Child, string(event.Object().GetUID()), e.wholeOriginOf(changed.Kind.Kind, event), event)
}

// KindVanished wakes a parent that may have lost a child with no event. One that is
// leaving has a timer, and is not hurried on a 404 that may pass.
func (e *engine[T]) KindVanished(parent types.UID) {
	record := e.records.Get(parent)
	if record == nil {
		return
	}
	var reportedByItsPasses error
	defer errkit.Recover(context.Background(), &reportedByItsPasses)
	if newest, _ := record.Newest(); !e.leaving(newest) {
		e.queue.WakeUID(parent, queue.Cause{Trigger: queue.Child, Priority: queue.Low})
	}
}

// wakeFor asks for a pass because another object has changed, unless the last pass has seen that version of subject.
func (e *engine[T]) wakeFor(uid types.UID, trigger queue.Trigger, subject string, origin *queue.Origin, event view.Event) {
	e.queue.WakeUID(uid, queue.Cause{Trigger: trigger, Subject: subject, Version: event.Version(), Rewound: event.Rewound, Origin: origin})
}
