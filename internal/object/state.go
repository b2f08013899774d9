package object

import (
	"reflect"
	"slices"
)

// Each package of the kit keeps what it remembers of an object as one struct type of its own. A
// record holds a value of that type for as long as the UID is known, and none while it is zero.

// Recall returns a copy of the record's value of type V.
func Recall[V any](r *Record) (value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, held := range r.state {
		if held, ok := held.(*V); ok {
			return *held
		}
	}
	return value
}

// Remember changes the record's value of type V. The record is locked during edit.
func Remember[V any](r *Record, edit func(*V)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.state, func(held any) bool { _, ok := held.(*V); return ok })
	if i < 0 {
		i, r.state = len(r.state), append(r.state, new(V))
	}
	if edit(r.state[i].(*V)); reflect.ValueOf(r.state[i]).Elem().IsZero() {
		r.state = slices.Delete(r.state, i, i+1)
	}
	if len(r.state) == 0 {
		r.state = nil
	}
}

// With returns a copy of m in which key has value, so that what Recall has returned never changes.
// A zero value removes the key, and an empty map is nil.
func With[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	changed := map[K]V{key: value}
	for k, v := range m {
		if k != key {
			changed[k] = v
		}
	}
	if reflect.ValueOf(&value).Elem().IsZero() {
		delete(changed, key)
	}
	if len(changed) == 0 {
		return nil
	}
	return changed
}
