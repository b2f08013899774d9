// Package object holds what a controller knows of each of its objects: one
// [Record] per UID, with the newest copy, whether that may be stale, and the
// status that is still to be saved.
package object

import (
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// Record is all that a controller knows of one object. It is safe for concurrent
// use. The copies that it takes and returns are shared, and must not be modified.
type Record struct {
	mu sync.Mutex
	// cached is the informer's copy.
	cached client.Object
	// replied is a newer copy from a reply, kept until the informer has caught up.
	replied client.Object
	// handled is the object as the last pass left it.
	handled client.Object
	// minVersion is a resourceVersion that the server is known to have reached.
	minVersion string
	// doubts counts the times that the server may have moved on unseen, and resolved
	// how many of them came before a request that returned the object.
	doubts, resolved uint32
	// released is set once a terminating object has lost our finalizer.
	released bool
	// state holds a pointer to each value that [Remember] was given.
	state []any
}

// NewRecord returns the record of an object that no controller watches.
func NewRecord(obj client.Object) *Record { return &Record{cached: obj} }

// Arrived is remembered of an object that had our finalizer when it came into sight, as from another shard. Our
// watches may have yet to show what was made for it there.
type Arrived bool

// Unsaved is a change to the status, as two JSON trees, that a save failed to store. Nothing
// but a save forgets it, since it may be the only trace of an external ID.
type Unsaved struct{ Before, After map[string]any }

// Newest returns the newest copy at hand. It is stale if the server may have one
// that this controller, or the leader before it, has written since.
func (r *Record) Newest() (obj client.Object, stale bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	obj = r.newest()
	behind := r.minVersion != "" && !Covers(obj.GetResourceVersion(), r.minVersion)
	return obj, behind || r.doubts != r.resolved
}

func (r *Record) newest() client.Object {
	if r.replied != nil {
		return r.replied
	}
	return r.cached
}

// observe takes the informer's next copy. rewound says that it comes from a list, and may be older than the last.
func (r *Record) observe(obj client.Object, rewound bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, now := r.cached.GetResourceVersion(), obj.GetResourceVersion()
	ahead := r.replied != nil || r.released || r.minVersion != "" && !Covers(before, r.minVersion)
	switch {
	case rewound && Covers(before, now) && (before != now || ahead):
		// A list has shown less than we knew, as after a restore of etcd. What we
		// remember would hide every change until the versions had caught up.
		r.replied, r.minVersion, r.released = nil, "", false
		r.doubts++
	case r.replied == nil:
	case Covers(now, r.replied.GetResourceVersion()):
		r.replied = nil
	case !Covers(r.replied.GetResourceVersion(), now):
		r.doubts++ // the versions have no order
	}
	r.cached = obj
	if Covers(now, r.minVersion) {
		r.minVersion = ""
	}
	if r.handled != nil && r.handled.GetResourceVersion() == now {
		r.handled = obj // so that an object at rest is in memory once
	}
}

// Exchange runs one read or write of the object, and takes note of its result.
// send returns the object as the server has it afterwards, in any Go type, or nil
// if the reply does not tell. A success with no object, and any failure but a
// refusal, leave the record stale.
func (r *Record) Exchange(send func() (client.Object, error)) (client.Object, error) {
	r.mu.Lock()
	before, doubts, minVersion := r.newest(), r.doubts, r.minVersion
	r.mu.Unlock()

	reply, err := send()

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case errkit.IsRefusal(err) || apierrors.IsAlreadyExists(err):
	case err != nil || reply == nil || reply.GetUID() != before.GetUID():
		r.doubts++
	default:
		r.resolved = max(r.resolved, doubts)
		if r.minVersion == minVersion {
			r.minVersion = ""
		}
		r.keep(reply, before)
	}
	return reply, err
}

// keep takes a reply to a request that began when before was the newest copy. The
// reply counts even if its version is lower than that one: etcd was restored.
func (r *Record) keep(reply, before client.Object) {
	version, newest := reply.GetResourceVersion(), r.newest()
	switch {
	case version == newest.GetResourceVersion():
	case newest != before && Covers(newest.GetResourceVersion(), version):
	case version == r.cached.GetResourceVersion():
		r.replied = nil
	case reflect.TypeOf(reply) == reflect.TypeOf(r.cached):
		r.replied = reply
	case Covers(newest.GetResourceVersion(), version):
		r.doubts++
	default:
		r.expect(version)
	}
}

func (r *Record) expect(version string) {
	if !Covers(r.minVersion, version) {
		r.minVersion = version
	}
}

// MarkStale makes the next pass read the object.
func (r *Record) MarkStale() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.doubts++
}

// MarkReleased says that a terminating object has lost our finalizer. The reply to
// that write may still show it, so the copies at hand cannot tell.
func (r *Record) MarkReleased() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.released, r.state = true, nil
}

// Released reports whether the object needs no further pass.
func (r *Record) Released() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.released
}

// Handled returns the object as the last pass left it, or nil before the first.
func (r *Record) Handled() client.Object {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.handled
}

// SetHandled sets what Handled returns.
func (r *Record) SetHandled(obj client.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handled = obj
	if obj.GetResourceVersion() == r.cached.GetResourceVersion() {
		r.handled = r.cached
	}
}

// Unsaved returns the change to the status that is still owed, if any.
func (r *Record) Unsaved() (unsaved Unsaved, owed bool) {
	unsaved = Recall[Unsaved](r)
	return unsaved, unsaved.After != nil
}

// SetUnsaved sets what Unsaved returns.
func (r *Record) SetUnsaved(unsaved Unsaved) {
	if _, owed := r.Unsaved(); owed || unsaved.After != nil {
		Remember(r, func(held *Unsaved) { *held = unsaved })
	}
}
