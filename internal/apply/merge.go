package apply

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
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
	// live is what the live object has here, and holders are the other managers of that.
	live    any
	holders []holding
}

// holding is what one entry owns at one place.
type holding struct {
	entry
	set fieldSet
}

// owners is what our manager, and what the others, own at one place.
type owners struct {
	ours   fieldSet
	others []holding
}

func ownersOf(live *unstructured.Unstructured, manager string) (o owners) {
	for _, e := range entriesOf(live) {
		if e.by(manager) && e.applied() {
			o.ours = e.fields()
		} else {
			o.others = append(o.others, holding{e, e.fields()})
		}
	}
	return o
}

func (o owners) below(step string) (inner owners) {
	inner.ours, _ = o.ours[step].(fieldSet)
	for _, other := range o.others {
		if below, ok := other.set[step].(fieldSet); ok {
			inner.others = append(inner.others, holding{other.entry, below})
		}
	}
	return inner
}

// all returns every key that any manager has here.
func (o owners) all() fieldSet {
	all := maps.Clone(o.ours)
	for _, other := range o.others {
		if all == nil {
			all = fieldSet{}
		}
		maps.Copy(all, other.set)
	}
	return all
}

// keep reports whether a value that the body lacks outlives the apply.
func (o owners) keep(isItem bool) bool {
	return o.ours == nil || slices.ContainsFunc(o.others, func(h holding) bool { return !isItem || len(h.set) == 0 || h.set["."] != nil })
}

func merge(body any, live *unstructured.Unstructured, manager string) *node {
	root := &node{}
	root.fill(body, live.Object, ownersOf(live, manager))
	return root
}

func (n *node) add(step string, isItem bool, want, have any, o owners) {
	if want != nil || have != nil && o.keep(isItem) {
		child := &node{parent: n, step: step, isItem: isItem, foreign: want == nil, live: have, holders: o.others}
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
			if n.step == "f:metadata" && n.parent.parent == nil && key != "labels" && key != "annotations" || n.parent == nil && key == "status" {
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
	for _, child := range n.children {
		if slices.Contains(without, child) {
			continue
		}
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

// steps returns the keys that lead to n in a fieldSet.
func (n *node) steps() []string {
	if n.parent == nil {
		return nil
	}
	return append(n.parent.steps(), n.step)
}

func (n *node) leaves() (leaves []*node) {
	if len(n.children) == 0 {
		return []*node{n}
	}
	for _, child := range n.children {
		leaves = append(leaves, child.leaves()...)
	}
	return leaves
}

// at is the reverse of steps, and returns nil if there is no such node.
func (n *node) at(steps []string) *node {
	for _, step := range steps {
		i := slices.IndexFunc(n.children, func(child *node) bool { return child.step == step })
		if i < 0 {
			return nil
		}
		n = n.children[i]
	}
	return n
}

// String names the field, and of an item its keys, but no other value.
func (n *node) String() string {
	switch {
	case n.parent == nil:
		return ""
	case strings.HasPrefix(n.step, "k:"):
		return n.parent.String() + "[" + strings.NewReplacer(`":`, "=", `"`, "").Replace(n.step[len("k:{"):len(n.step)-1]) + "]"
	case n.isItem:
		return n.parent.String() + "[]"
	}
	return strings.TrimPrefix(n.parent.String()+"."+strings.TrimPrefix(n.step, "f:"), ".")
}

// managers names the holders of n.
func (n *node) managers() string {
	var names []string
	for _, h := range n.holders {
		names = append(names, fmt.Sprintf("%q", h.entry["manager"]))
	}
	return cmp.Or(strings.Join(slices.Compact(names), " and "), "a webhook or the server")
}
