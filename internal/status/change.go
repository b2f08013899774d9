package status

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Change sets or removes one field. Objects are compared key by key, the
// top-level conditions by type, and any other list as a whole.
type Change struct {
	// Path leads to the field; for a condition it is {"conditions", its type}.
	Path []string
	// Value is nil for a removal. For a condition it lists all those of that type.
	Value any

	condition bool
	// order marks the change that sorts the conditions by the types in Value.
	order bool
	// kept counts the leading keys of Path whose objects stay, even if empty.
	kept int
}

// String names the field and not its value.
func (c Change) String() string { return "status." + strings.Join(c.Path, ".") }

// Diff lists what turns from into to, in a fixed order. The values are shared
// with to. A condition whose transition time alone moved has not changed.
func Diff(from, to Tree) (changes []Change) {
	for _, d := range object.Diff(from, to) {
		if len(d.Path) == 1 && d.Path[0] == conditionsKey && isConditionList(d.Before) && isConditionList(d.After) {
			changes = diffConditions(changes, from, to)
		} else {
			changes = append(changes, Change{Path: d.Path, Value: d.After, kept: objectsAlong(to, d.Path)})
		}
	}
	return changes
}

// objectsAlong counts the keys of path, from the first and less the last, at which fields has an object.
func objectsAlong(fields map[string]any, path []string) (count int) {
	for _, key := range path[:len(path)-1] {
		if fields, _ = fields[key].(map[string]any); fields == nil {
			break
		}
		count++
	}
	return count
}

// Apply makes the changes in t, which must not be nil. An object that a removal
// leaves empty goes too, unless the changes came from a tree that has it.
func (t Tree) Apply(changes ...Change) {
	for _, c := range changes {
		value := runtime.DeepCopyJSONValue(c.Value)
		list, _ := value.([]any)
		switch {
		case c.order:
			t.sortConditions(list)
		case c.condition:
			t.putConditions(c.Path[1], list)
		default:
			put(t, c.Path, c.kept, value)
		}
	}
}

func put(parent map[string]any, path []string, kept int, value any) {
	key := path[0]
	if len(path) > 1 {
		child, ok := parent[key].(map[string]any)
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
		delete(parent, key)
	} else {
		parent[key] = value
	}
}

// Agree reports whether a and b have the same value in the field that c changes.
func (c Change) Agree(a, b Tree) bool { return c.same(c.in(a), c.in(b)) }

func (c Change) agreesWithAny(t Tree, others []Tree) bool {
	return slices.ContainsFunc(others, func(other Tree) bool { return c.Agree(t, other) })
}

// Holds reports whether t already is as c would make it.
func (c Change) Holds(t Tree) bool { return c.same(c.in(t), c.Value) }

// Clashes reports whether the order of c and other would matter.
func (c Change) Clashes(other Change) bool {
	return c.Overlaps(other) && (len(c.Path) != len(other.Path) || !c.same(c.Value, other.Value))
}

// Overlaps reports whether c and other change the same field. An order is no field.
func (c Change) Overlaps(other Change) bool {
	shared := min(len(c.Path), len(other.Path))
	return !c.order && !other.order && slices.Equal(c.Path[:shared], other.Path[:shared])
}

// Field leads from the top of the object to what c changes.
func (c Change) Field() object.Path {
	if c.condition {
		return object.Path{"status", conditionsKey}
	}
	return append(object.Path{"status"}, c.Path...)
}

func (c Change) same(a, b any) bool {
	switch {
	case c.order:
		return true // sorting does nothing to a list that has other types, so it never conflicts
	case c.condition:
		left, _ := a.([]any)
		right, _ := b.([]any)
		return slices.EqualFunc(left, right, sameCondition)
	}
	return reflect.DeepEqual(a, b)
}

func (c Change) in(t Tree) any {
	if c.condition {
		return t.conditionsOf(c.Path[1])
	}
	return t.at(c.Path)
}

// at returns the value that path leads to, or nil.
func (t Tree) at(path []string) any {
	var value any = map[string]any(t)
	for _, key := range path {
		parent, _ := value.(map[string]any)
		value = parent[key]
	}
	return value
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
		if child, ok := value.(map[string]any); ok {
			before, _ := stored[key].(map[string]any)
			value = Tree(child).MergePatch(before)
		}
		patch[key] = value
	}
	return patch
}
