package apply

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// node is a value in the object that an apply would leave. The server does not show that
// object when it refuses it, so it is worked out here, with managedFields as the schema.
type node struct {
	parent *node
	// step is its key in a fieldSet.
	step   string
	isItem bool
	// value is the whole of a node that has no children, and otherwise says what it is.
	value    any
	children []*node
	// foreign is set if the body does not have it.
	foreign bool
}

// owners is what our manager, and what the others, own at one place.
type owners struct {
	ours   fieldSet
	others []fieldSet
}

func ownersOf(live *unstructured.Unstructured, manager string) (o owners) {
	for _, e := range entriesOf(live) {
		if e.by(manager) && e.applied() {
			o.ours = e.fields()
		} else {
			o.others = append(o.others, e.fields())
		}
	}
	return o
}

func (o owners) below(step string) (inner owners) {
	inner.ours, _ = o.ours[step].(fieldSet)
	for _, set := range o.others {
		if below, ok := set[step].(fieldSet); ok {
			inner.others = append(inner.others, below)
		}
	}
	return inner
}

// all returns every key that any manager has here.
func (o owners) all() fieldSet {
	all := maps.Clone(o.ours)
	for _, set := range o.others {
		if all == nil {
			all = fieldSet{}
		}
		maps.Copy(all, set)
	}
	return all
}

// keep reports whether a value that the body lacks outlives the apply.
func (o owners) keep(isItem bool) bool {
	return o.ours == nil || slices.ContainsFunc(o.others, func(set fieldSet) bool { return !isItem || len(set) == 0 || set["."] != nil })
}

func merge(body, live *unstructured.Unstructured, manager string) *node {
	root := &node{}
	root.fill(body.Object, live.Object, ownersOf(live, manager))
	return root
}

func (n *node) add(step string, isItem bool, want, have any, o owners) {
	if want != nil || have != nil && o.keep(isItem) {
		child := &node{parent: n, step: step, isItem: isItem, foreign: want == nil}
		child.fill(want, have, o)
		n.children = append(n.children, child)
	}
}

func (n *node) fill(want, have any, o owners) {
	n.value = want
	if want == nil {
		n.value = have
	}
	all := o.all()
	wantFields, _ := want.(map[string]any)
	haveFields, hadObject := have.(map[string]any)
	wantItems, _ := want.([]any)
	haveItems, _ := have.([]any)
	_, isObject := n.value.(map[string]any)
	_, isList := n.value.([]any)
	switch atomic := all != nil && len(all) == 0 && !isZero(have) && n.parent != nil; {
	case atomic:
	case isObject && hadObject:
		n.value = map[string]any{}
		for _, key := range object.Keys(wantFields, haveFields) {
			if n.isTopLevel("metadata") && key != "labels" && key != "annotations" || n.parent == nil && key == "status" {
				// These are never in the way, and must stay as they are.
				n.children = append(n.children, &node{parent: n, step: "f:" + key, value: haveFields[key]})
			} else {
				n.add("f:"+key, false, wantFields[key], haveFields[key], o.below("f:"+key))
			}
		}
	case isList && len(haveItems) > 0:
		n.fillItems(wantItems, haveItems, all, o)
	}
}

func (n *node) fillItems(want, have []any, all fieldSet, o owners) {
	stored := elementsFor(have, all)
	known := slices.IndexFunc(stored, func(e element) bool { return e.name != "" })
	if known < 0 {
		return // the list is replaced whole
	}
	n.value = []any{}
	live := map[string]any{}
	for i, e := range stored {
		if e.name == "" {
			stored[i] = stored[known].like(have[i]) // a webhook has added it
			all[stored[i].name] = fieldSet{}
		}
		live[stored[i].name] = have[i]
	}
	for i, e := range elementsFor(want, all) {
		n.add(e.name, true, want[i], live[e.name], o.below(e.name))
		delete(live, e.name)
	}
	for _, e := range stored {
		n.add(e.name, true, nil, live[e.name], o.below(e.name))
		delete(live, e.name)
	}
}

// like returns the element that stands for item in the same list.
func (e element) like(item any) element {
	id, prefix := item, "v:"
	if keys, _ := e.id.(map[string]any); e.keyed {
		fields, _ := item.(map[string]any)
		own := map[string]any{}
		for key := range keys {
			own[key] = fields[key]
		}
		id, prefix = own, "k:"
	}
	data, _ := json.Marshal(id) // it came from JSON
	return element{name: prefix + string(data), id: id, keyed: e.keyed}
}

// render returns the value without some of its nodes.
func (n *node) render(without []*node) any {
	if len(n.children) == 0 {
		return n.value
	}
	fields, items := map[string]any{}, []any{}
	for _, child := range n.remaining(without) {
		if value := child.render(without); child.isItem {
			items = append(items, value)
		} else if value != nil {
			fields[strings.TrimPrefix(child.step, "f:")] = value
		}
	}
	if n.children[0].isItem {
		return items
	}
	return fields
}

func (n *node) remaining(without []*node) []*node {
	return slices.DeleteFunc(slices.Clone(n.children), func(child *node) bool { return slices.Contains(without, child) })
}

// find follows a field path of the server's, such as spec.ports[1].name, as far as it can.
func (n *node) find(path string, without []*node) *node {
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' || r == '[' || r == ']' }) {
		children := n.remaining(without)
		at := slices.IndexFunc(children, func(child *node) bool { return child.step == "f:"+step })
		if index, err := strconv.Atoi(step); err == nil && at < 0 && index < len(children) {
			at = index
		}
		if at < 0 || n.isItem && n.foreign {
			break
		}
		n = children[at]
	}
	return n
}

func (n *node) isTopLevel(names ...string) bool {
	return n.parent != nil && n.parent.parent == nil && slices.Contains(names, strings.TrimPrefix(n.step, "f:"))
}

// foreignParts returns the largest foreign nodes at or below n that may be removed. A label
// in the way is somebody's lock, and a key of data may be their only copy.
func (n *node) foreignParts(without []*node) (parts []*node) {
	for above := n; above != nil; above = above.parent {
		if above.isTopLevel("metadata", "data", "binaryData") {
			return nil
		}
	}
	if n.foreign {
		return []*node{n}
	}
	for _, child := range n.remaining(without) {
		parts = append(parts, child.foreignParts(without)...)
	}
	return parts
}

// removableParts returns what n can lose and stay itself. An item of a list can only lose
// its own lists, as a container its mounts: without some field it would be another.
func (n *node) removableParts() []*node {
	return slices.DeleteFunc(slices.Clone(n.children), func(child *node) bool {
		return n.isItem && (len(child.children) == 0 || !child.children[0].isItem)
	})
}

// steps returns the keys that lead to n in a fieldSet.
func (n *node) steps() []string {
	if n.parent == nil {
		return nil
	}
	return append(n.parent.steps(), n.step)
}

// String names the field, and no value: an item of a list is only [].
func (n *node) String() string {
	switch {
	case n.parent == nil:
		return ""
	case n.isItem:
		return n.parent.String() + "[]"
	}
	return strings.TrimPrefix(n.parent.String()+"."+strings.TrimPrefix(n.step, "f:"), ".")
}

// aliases returns the paths of fields that would bring back one that body drops. The
// server keeps an old name of a field beside the new one, as serviceAccount is beside
// serviceAccountName, and fills each from the other. A field that another manager has set
// only looks like that, except for this one, which a plain create gives to its sender.
// See https://github.com/kubernetes/kubernetes/issues/108208.
func aliases(path []string, want, have any, o owners) (found [][]string) {
	wantFields, _ := want.(map[string]any)
	haveFields, _ := have.(map[string]any)
	for step := range o.ours {
		name, isField := strings.CutPrefix(step, "f:")
		text, isText := haveFields[name].(string)
		switch {
		case !isField, name == "metadata", name == "data":
		case wantFields[name] != nil:
			found = append(found, aliases(append(slices.Clip(path), step), wantFields[name], haveFields[name], o.below(step))...)
		case isText:
			old, renamed := strings.CutSuffix(name, "Name")
			holders := o.below("f:" + old)
			if renamed && haveFields[old] == text && wantFields[old] == nil && holders.ours == nil && (holders.others == nil || old == "serviceAccount") {
				found = append(found, append(slices.Clip(path), "f:"+old))
			}
		}
	}
	return found
}
