package ctrlkit

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
)

// This file learns how an object was deleted, which decides whether its children go with it.

// deletionEvent is remembered of a terminating object.
type deletionEvent struct{ hasCome, isAwaited bool }

// noteDeletion remembers how an object is being deleted. Under orphan deletion it shows that for about 20 ms.
func noteDeletion(record *object.Record, obj client.Object) {
	if how := child.DeletionOf(obj); how != "" {
		object.Remember(record, func(known *child.Deletion) { *known = max(*known, child.Deletion(how)) }) // Orphan sorts last, and stays
	}
}

// recordDeletion writes down how the object was deleted, if children depend on that, and reports whether it is news.
func (p *pass[T]) recordDeletion(l *ledger.Ledger) bool {
	noteDeletion(p.record, p.object)
	before := l.Deletion
	l.Deletion = max(before, metav1.DeletionPropagation(object.Recall[child.Deletion](p.record)))
	return l.Deletion != before && len(l.Sets) > 0
}

// onTerminating takes the watch's copy of an object that is being deleted.
func (e *engine[T]) onTerminating(obj client.Object) {
	record, wasAwaited := e.records.Get(obj.GetUID()), false
	if object.HasFinalizer(obj, e.setting.Finalizers...) {
		noteDeletion(record, obj)
	}
	object.Remember(record, func(event *deletionEvent) { wasAwaited, *event = event.isAwaited, deletionEvent{hasCome: true} })
	if wasAwaited { // the event itself is older than that pass's copy, and wakes nobody
		e.queue.WakeUID(obj.GetUID(), queue.Cause{Trigger: queue.Update})
	}
}

// awaitsDeletionEvent reports whether a reply of the server has overtaken the watch, which then asks for the next pass.
// The collector may have been done by the time of that reply, so that only the event tells how the object was deleted.
func (p *pass[T]) awaitsDeletionEvent(l ledger.Ledger) (awaits bool) {
	if object.Terminating(p.object) && child.DeletionOf(p.object) == "" && l.Deletion == "" && len(l.Sets) > 0 {
		object.Remember(p.record, func(event *deletionEvent) { awaits, event.isAwaited = !event.hasCome, !event.hasCome })
	}
	return awaits
}
