package watches

import (
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Event is one change of one object. Old is nil when it appears and New when it goes.
type Event struct {
	Old, New client.Object
	// Initial marks an object that was there when the handler was added.
	Initial bool
	// Rewound marks an event whose version is not above that of an earlier one. It
	// comes from a list, which after a restore of etcd can undo what was seen before.
	Rewound bool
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
		return object.Gone
	}
	return e.New.GetResourceVersion()
}

// Handler adapts a function to an informer. It unpacks tombstones, and reports an
// object that a namesake replaced during a gap in the watch as two events. Unlike
// other handlers, it also hears of an object that stops decoding; see [IsPlaceholder].
func Handler(handle func(Event)) toolscache.ResourceEventHandler { return &handler{handle: handle} }

type handler struct {
	handle func(Event)
	// mu guards highest, since a cache may run an informer for each namespace.
	mu      sync.Mutex
	highest string
}

func (h *handler) send(event Event) {
	version := event.Object().GetResourceVersion()
	h.mu.Lock()
	if object.Covers(h.highest, version) {
		event.Rewound = event.New != nil && !event.Initial
	} else {
		h.highest = version
	}
	h.mu.Unlock()
	h.handle(event)
}

func (h *handler) OnAdd(obj any, initial bool) {
	h.send(Event{New: obj.(client.Object), Initial: initial})
}

func (h *handler) OnUpdate(oldObj, newObj any) {
	before, after := oldObj.(client.Object), newObj.(client.Object)
	if before.GetUID() != after.GetUID() {
		h.send(Event{Old: before})
		before = nil
	}
	h.send(Event{Old: before, New: after})
}

func (h *handler) OnDelete(obj any) {
	if last := lastState(obj); last != nil {
		h.send(Event{Old: last})
	}
}

// lastState returns the object of a delete event, or nil.
func lastState(obj any) client.Object {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	last, _ := obj.(client.Object)
	return last
}
