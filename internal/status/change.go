package status

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// Change sets or removes one field. Objects are compared key by key, the
// top-level conditions by type, and any other list as a whole.
type Change struct {
	// Path leads to the field; for a condition it is {"conditions", its type}.
	Path []string
	// Value is nil for a removal.
	Value any

	condition bool
	// kept counts the leading keys of Path whose objects stay, even if empty.
	kept int
}

// String names the field and not its value.
func (c Change) String() string { return "status." + strings.Join(c.Path, ".") }

// Diff lists what turns from into to, in a fixed order. The values are shared
// with to. A condition whose transition time alone moved has not changed.
func Diff(from, to Tree) []Change {
	return diffObjects(nil, nil, 0, from, to)
}

func diffObjects(changes []Change, path []string, kept int, from, to map[string]any) []Change {
	if to != nil {
		kept = len(path)
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		before, after := from[key], to[key]
		if reflect.DeepEqual(before, after) {
			continue
		}
		here := append(slices.Clip(path), key)
		if len(path) == 0 && key == conditionsKey && isConditionList(before) && isConditionList(after) {
			changes = diffConditions(changes, from, to)
			continue
		}
		oldObject, wasObject := before.(map[string]any)
		newObject, isObject := after.(map[string]any)
		// An object that comes or goes is still changed key by key, so that two
		// writers can each keep keys in a map that starts out absent.
		if (wasObject && isObject) || (before == nil && len(newObject) > 0) || (after == nil && len(oldObject) > 0) {
			changes = diffObjects(changes, here, kept, oldObject, newObject)
			continue
		}
		changes = append(changes, Change{Path: here, Value: after, kept: kept})
	}
	return changes
}

// Apply makes the changes in t, which must not be nil. An object that a removal
// leaves empty goes too, unless the changes came from a tree that has it.
func (t Tree) Apply(changes ...Change) {
	for _, c := range changes {
		value := runtime.DeepCopyJSONValue(c.Value)
		if c.condition {
			condition, _ := value.(map[string]any)
			t.putCondition(c.Path[1], condition)
		} else {
			put(t, c.Path, c.kept, value)
		}
	}
}

func put(object map[string]any, path []string, kept int, value any) {
	key := path[0]
	if len(path) > 1 {
		child, ok := object[key].(map[string]any)
		if !ok && value == nil {
			return
		}
		if !ok {
			child = map[string]any{}
		}
		put(child, path[1:], kept-1, value)
		if value = child; len(child) == 0 && kept <= 0 {
			value = nil
		}
	}
	if value == nil {
		delete(object, key)
	} else {
		object[key] = value
	}
}

// Agree reports whether a and b have the same value in the field that c changes.
func (c Change) Agree(a, b Tree) bool { return c.same(c.in(a), c.in(b)) }

// Holds reports whether t already is as c would make it.
func (c Change) Holds(t Tree) bool { return c.same(c.in(t), c.Value) }

// Clashes reports whether the order of c and other would matter.
func (c Change) Clashes(other Change) bool {
	shared := min(len(c.Path), len(other.Path))
	if !slices.Equal(c.Path[:shared], other.Path[:shared]) {
		return false
	}
	return len(c.Path) != len(other.Path) || !c.same(c.Value, other.Value)
}

func (c Change) same(a, b any) bool {
	if c.condition {
		return sameCondition(a, b)
	}
	return reflect.DeepEqual(a, b)
}

func (c Change) in(t Tree) any {
	if c.condition {
		if condition := t.condition(c.Path[1]); condition != nil {
			return condition
		}
		return nil
	}
	var value any = map[string]any(t)
	for _, key := range c.Path {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	return value
}

// Unsaved is what a save failed to store.
type Unsaved struct {
	Baseline Tree
	Changes  []Change
}

// Redo makes in t those changes whose fields are still as they were in Baseline.
func (u Unsaved) Redo(t Tree) {
	for _, change := range u.Changes {
		if change.Agree(t, u.Baseline) {
			t.Apply(change)
		}
	}
}

// MergePatch returns the JSON merge patch that turns stored into t. It repeats
// unchanged fields: a typed object shows zero values that the server may lack
// and its schema may require.
func (t Tree) MergePatch(stored Tree) map[string]any {
	patch := make(map[string]any, len(t))
	for key := range stored {
		patch[key] = nil
	}
	for key, value := range t {
		if object, ok := value.(map[string]any); ok {
			before, _ := stored[key].(map[string]any)
			value = Tree(object).MergePatch(before)
		}
		patch[key] = value
	}
	return patch
}
