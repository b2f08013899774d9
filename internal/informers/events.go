package informers

import (
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/version"
)

// Event is one change of one object. Old is nil when it appears and New when it goes.
type Event struct {
	Old, New client.Object
	// Initial marks an object that was there when the handler was added.
	Initial bool
}

// Object returns the last known state.
func (e Event) Object() client.Object {
	if e.New != nil {
		return e.New
	}
	return e.Old
}

// States returns Old and New, where they exist.
func (e Event) States() []client.Object {
	if e.Old == nil || e.New == nil {
		return []client.Object{e.Object()}
	}
	return []client.Object{e.Old, e.New}
}

// Version is the version that the object has reached.
func (e Event) Version() string {
	if e.New == nil {
		return version.Gone
	}
	return e.New.GetResourceVersion()
}

// Handler adapts handle to an informer. It unpacks tombstones, and reports an
// object replaced by a namesake during a gap in the watch as two events.
func Handler(handle func(Event)) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			handle(Event{New: obj.(client.Object), Initial: initial})
		},
		UpdateFunc: func(oldObj, newObj any) {
			before, after := oldObj.(client.Object), newObj.(client.Object)
			if before.GetUID() != after.GetUID() {
				handle(Event{Old: before})
				before = nil
			}
			handle(Event{Old: before, New: after})
		},
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if last, ok := obj.(client.Object); ok {
				handle(Event{Old: last})
			}
		},
	}
}
