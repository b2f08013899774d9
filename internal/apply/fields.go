package apply

import (
	"maps"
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

func newEntry(manager, apiVersion string, fields fieldSet) entry {
	return entry{"manager": manager, "operation": "Apply", "apiVersion": apiVersion, "fieldsType": "FieldsV1", "fieldsV1": fields}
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

// signature identifies an item by the given fields, or by all of it if there are none.
func signature(item any, names []string) string {
	fields, isObject := item.(map[string]any)
	if !isObject || len(names) == 0 {
		return string(appendCanonical(nil, item))
	}
	var text []byte
	for _, name := range names {
		text = appendCanonical(text, fields[name])
	}
	return string(text)
}

// elementsFor returns, for each of items, the element of set that stands for it.
// An item may leave a key to its default, as a port does its protocol.
func elementsFor(items []any, set fieldSet) []element {
	all := make([]element, 0, len(set))
	var keys []string
	for name := range set {
		e := element{name: name, keyed: strings.HasPrefix(name, "k:")}
		if (e.keyed || strings.HasPrefix(name, "v:")) && utiljson.Unmarshal([]byte(name[2:]), &e.id) == nil {
			all = append(all, e)
			if id, _ := e.id.(map[string]any); e.keyed && len(id) > len(keys) {
				keys = slices.Sorted(maps.Keys(id))
			}
		}
	}
	slices.SortFunc(all, func(a, b element) int { return strings.Compare(a.name, b.name) })
	exact := indexElements(all, keys, nil)
	found, taken := make([]element, len(items)), make(map[string]bool, len(items))
	for i, item := range items {
		found[i] = exact[signature(item, keys)]
		taken[found[i].name] = true
	}
	partial := map[string]map[string]element{} // by the keys that an item has
	for i, item := range items {
		fields, _ := item.(map[string]any)
		if found[i].name != "" || fields == nil {
			continue
		}
		given := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return fields[key] == nil })
		which := strings.Join(given, ",")
		if partial[which] == nil {
			partial[which] = indexElements(all, given, taken)
		}
		found[i] = partial[which][signature(item, given)]
	}
	return found
}

func indexElements(all []element, keys []string, skip map[string]bool) map[string]element {
	index := make(map[string]element, len(all))
	for _, e := range slices.Backward(all) {
		if !skip[e.name] {
			index[signature(e.id, keys)] = e
		}
	}
	return index
}
