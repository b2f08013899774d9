package apply

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// fieldSet is a node of a managedFields entry's fieldsV1. Its keys are "." for
// the node itself, "f:<name>" for a field, "k:<JSON keys>" for an item of a keyed
// list and "v:<JSON>" for an item of a set. It is read as it lies in the object:
// fieldpath.Set would need the kind's schema to relate it to a body.
type fieldSet = map[string]any

// entry is an item of managedFields.
type entry map[string]any

func entriesOf(live *unstructured.Unstructured) []entry {
	metadata, _ := live.Object["metadata"].(map[string]any)
	items, _ := metadata["managedFields"].([]any)
	entries := make([]entry, 0, len(items))
	for _, item := range items {
		if e, ok := item.(map[string]any); ok {
			entries = append(entries, e)
		}
	}
	return entries
}

func (e entry) fields() fieldSet {
	fields, _ := e["fieldsV1"].(fieldSet)
	return fields
}

func (e entry) applied() bool          { return e["operation"] == "Apply" }
func (e entry) onSubresource() bool    { return !isZero(e["subresource"]) }
func (e entry) by(manager string) bool { return e["manager"] == manager && !e.onSubresource() }

// AppliedBy reports whether live has fields that manager applied.
func AppliedBy(live *unstructured.Unstructured, manager string) bool {
	return slices.ContainsFunc(entriesOf(live), func(e entry) bool { return e.by(manager) && e.applied() })
}

// element is a list item that a fieldSet names.
type element struct {
	name  string // its key in the fieldSet; empty if there is no such element
	id    any
	keyed bool
}

func (e element) is(item any, allowDefaults bool) bool {
	if !e.keyed {
		return equal(e.id, item)
	}
	keys, _ := e.id.(map[string]any)
	fields, _ := item.(map[string]any)
	for key, want := range keys {
		if have := fields[key]; !equal(want, have) && (have != nil || !allowDefaults) {
			return false
		}
	}
	return true
}

// elementsFor returns, for each of items, the element of set that stands for it.
// An item may leave a key to its default, as a port does its protocol.
func elementsFor(items []any, set fieldSet) []element {
	free := make([]element, 0, len(set))
	for name := range set {
		e := element{name: name, keyed: strings.HasPrefix(name, "k:")}
		if (e.keyed || strings.HasPrefix(name, "v:")) && utiljson.Unmarshal([]byte(name[2:]), &e.id) == nil {
			free = append(free, e)
		}
	}
	slices.SortFunc(free, func(a, b element) int { return strings.Compare(a.name, b.name) })
	found := make([]element, len(items))
	for _, allowDefaults := range []bool{false, true} {
		for i, item := range items {
			if found[i].name != "" {
				continue
			}
			if at := slices.IndexFunc(free, func(e element) bool { return e.is(item, allowDefaults) }); at >= 0 {
				found[i] = free[at]
				free = slices.Delete(free, at, at+1)
			}
		}
	}
	return found
}
