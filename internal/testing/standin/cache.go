package standin

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cache has the newest copy of each object, be it from a watch or from the answer to a write of ours.
type cache struct {
	objects  map[ref]client.Object
	families map[family]map[ref]bool
	notes    map[types.UID]*notes
	listed   map[kind]bool
	due      [kinds]map[ref]bool
}

// family is the objects of one kind and namespace that have one controller, or none.
type family struct {
	kind       kind
	namespace  string
	controller types.UID
}

// notes is what is remembered of an object, and ends with it.
type notes struct {
	seen, started, stopping time.Time

	address  string        // of a Pod
	verdict  verdict       // the last that the kubelet has written
	reported client.Object // a workload after our last write of its status
	podsMade int
	revision string // of a StatefulSet: the last that has its ControllerRevision
}

func newCache() cache {
	c := cache{objects: map[ref]client.Object{}, families: map[family]map[ref]bool{}, notes: map[types.UID]*notes{}, listed: map[kind]bool{}}
	for k := range c.due {
		c.due[k] = map[ref]bool{}
	}
	return c
}

func (c *cache) notesOn(obj client.Object) *notes {
	if c.notes[obj.GetUID()] == nil {
		c.notes[obj.GetUID()] = &notes{}
	}
	return c.notes[obj.GetUID()]
}

func (c *cache) isNews(at ref, version string) bool {
	had := c.objects[at]
	if had == nil {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(version, had.GetResourceVersion())
	return order > 0 || err != nil
}

func familyOf(obj client.Object) family {
	f := family{kind: refTo(obj).kind, namespace: obj.GetNamespace()}
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		f.controller = owner.UID
	}
	return f
}

// members returns a family in the order of its names.
func members[T client.Object](c *cache, f family) []T {
	var found []T
	for _, at := range slices.SortedFunc(maps.Keys(c.families[f]), compareRefs) {
		found = append(found, c.objects[at].(T))
	}
	return found
}

func (w *world) put(obj client.Object) {
	if w.isNews(refTo(obj), obj.GetResourceVersion()) {
		w.store(obj)
	}
}

func (w *world) store(obj client.Object) {
	at := refTo(obj)
	if had := w.objects[at]; had != nil && had.GetUID() != obj.GetUID() {
		w.drop(at)
	} else if had != nil {
		w.leaveFamily(had)
	}
	w.objects[at] = obj
	addTo(w.families, familyOf(obj), at)
	w.wake(obj)
}

func (w *world) drop(at ref) {
	had := w.objects[at]
	if had == nil {
		return
	}
	w.leaveFamily(had)
	switch o := had.(type) {
	case *corev1.Pod:
		delete(w.addresses, w.notesOn(o).address)
		for _, claim := range claimsOf(o) {
			removeFrom(w.waiting, claim, at)
		}
	case *corev1.PersistentVolumeClaim:
		removeFrom(w.waiting, ref{kind: volumes, name: o.Spec.VolumeName}, at)
	}
	delete(w.objects, at)
	delete(w.notes, had.GetUID())
}

func (w *world) leaveFamily(obj client.Object) {
	removeFrom(w.families, familyOf(obj), refTo(obj))
	w.wake(obj)
}

// wake makes an object due, and all that depends on it.
func (w *world) wake(obj client.Object) {
	at := refTo(obj)
	w.due[at.kind][at] = true
	for owner := w.controllerOf(obj); owner != nil && refTo(owner).kind > at.kind; owner = w.controllerOf(owner) {
		at = refTo(owner)
		w.due[at.kind][at] = true
	}
	switch o := obj.(type) {
	case *corev1.PersistentVolumeClaim:
		maps.Copy(w.due[pods], w.waiting[refTo(o)])
		w.due[volumes][ref{kind: volumes, name: o.Spec.VolumeName}] = true
	case *corev1.PersistentVolume:
		maps.Copy(w.due[claims], w.waiting[refTo(o)])
	}
}

// controllerOf returns nil unless the controller is of a watched kind.
func (c *cache) controllerOf(obj client.Object) client.Object {
	owner := metav1.GetControllerOfNoCopy(obj)
	for k := replicaSets; owner != nil && k < kinds; k++ {
		if found := c.objects[ref{k, obj.GetNamespace(), owner.Name}]; found != nil && found.GetUID() == owner.UID {
			return found
		}
	}
	return nil
}

func addTo[K comparable](sets map[K]map[ref]bool, key K, at ref) {
	if sets[key] == nil {
		sets[key] = map[ref]bool{}
	}
	sets[key][at] = true
}

func removeFrom[K comparable](sets map[K]map[ref]bool, key K, at ref) {
	if delete(sets[key], at); len(sets[key]) == 0 {
		delete(sets, key)
	}
}
