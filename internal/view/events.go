package view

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
// other handlers, it also hears of an object that stops decoding.
func Handler(handle func(Event)) toolscache.ResourceEventHandler { return &handler{handle: handle} }

// IsHandler reports whether h came from [Handler].
func IsHandler(h toolscache.ResourceEventHandler) bool {
	_, ours := h.(*handler)
	return ours
}

// order notices when the versions of a watch go back, which is how the kit learns of a restore of etcd.
type order struct {
	// mu guards highest, since a cache may run an informer for each namespace.
	mu      sync.Mutex
	highest string
}

// deliver sets Rewound on an event and hands it on, as two if a namesake has replaced the object.
func (o *order) deliver(event Event, handle func(Event)) {
	if event.Old != nil && event.New != nil && event.Old.GetUID() != event.New.GetUID() {
		o.deliver(Event{Old: event.Old}, handle)
		event.Old = nil
	}
	version := event.Object().GetResourceVersion()
	o.mu.Lock()
	if object.Covers(o.highest, version) {
		event.Rewound = event.New != nil && !event.Initial
	} else {
		o.highest = version
	}
	o.mu.Unlock()
	handle(event)
}

type handler struct {
	handle func(Event)
	order  order
}

func (h *handler) OnAdd(obj any, initial bool) {
	h.order.deliver(Event{New: obj.(client.Object), Initial: initial}, h.handle)
}

func (h *handler) OnUpdate(oldObj, newObj any) {
	h.order.deliver(Event{Old: oldObj.(client.Object), New: newObj.(client.Object)}, h.handle)
}

func (h *handler) OnDelete(obj any) {
	if last := LastState(obj); last != nil {
		h.order.deliver(Event{Old: last}, h.handle)
	}
}

// LastState returns the object of a delete event, or nil.
func LastState(obj any) client.Object {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	last, _ := obj.(client.Object)
	return last
}
