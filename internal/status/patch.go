package status

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Both forms of patch carry the resourceVersion as their guard, since a UID is not
// checked on the status of a custom resource.

// mergePatch returns the patch that turns stored into wanted, with nothing else in it.
func mergePatch(version string, stored, wanted map[string]any) client.Patch {
	data, _ := json.Marshal(map[string]any{ // all of it came from JSON
		"metadata": map[string]string{"resourceVersion": version},
		"status":   mergeDelta(stored, wanted),
	})
	return client.RawPatch(types.MergePatchType, data)
}

func mergeDelta(stored, wanted map[string]any) map[string]any {
	delta := map[string]any{}
	for _, key := range object.Keys(stored, wanted) {
		if reflect.DeepEqual(stored[key], wanted[key]) {
			continue
		}
		delta[key] = wanted[key]
		if fields, ok := wanted[key].(map[string]any); ok {
			before, _ := stored[key].(map[string]any)
			delta[key] = mergeDelta(before, fields)
		}
	}
	return delta
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// testedPatch is mergePatch for a status of which stored may not be all. The server
// refuses it unless each list or object that it replaces is just as in stored.
func testedPatch(version string, stored, wanted map[string]any) client.Patch {
	var before any
	if len(stored) > 0 {
		before = stored
	}
	ops := appendOperations([]operation{{"replace", "/metadata/resourceVersion", version}}, "/status", before, wanted)
	data, _ := json.Marshal(ops) // all of it came from JSON
	return client.RawPatch(types.JSONPatchType, data)
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func appendOperations(ops []operation, pointer string, before, after any) []operation {
	oldFields, wasObject := before.(map[string]any)
	newFields, isObject := after.(map[string]any)
	switch {
	case reflect.DeepEqual(before, after):
		return ops
	case wasObject && isObject:
		for _, key := range object.Keys(oldFields, newFields) {
			ops = appendOperations(ops, pointer+"/"+pointerEscapes.Replace(key), oldFields[key], newFields[key])
		}
		return ops
	case isContainer(before) || isContainer(after):
		ops = append(ops, operation{"test", pointer, before}) // null matches what is absent
	}
	if after == nil {
		return append(ops, operation{"remove", pointer, nil})
	}
	return append(ops, operation{"add", pointer, after})
}

func isContainer(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// ownership is what the managedFields of an object say of its status. They list every
// field that somebody has written, also those that the Go type lacks.
type ownership []owned

type owned struct {
	fields object.Fields
	// byKit is set for what the kit has saved.
	byKit bool
}

// ownershipOf returns nil for an object without managedFields, which caches often drop.
func ownershipOf(obj client.Object) ownership {
	if len(obj.GetManagedFields()) == 0 {
		return nil
	}
	owners := ownership{}
	for _, entry := range obj.GetManagedFields() {
		if fields, ok := object.FieldsOf(entry).At("status"); ok {
			owners = append(owners, owned{fields, entry.Manager == string(Manager)})
		}
	}
	return owners
}

func (o ownership) below(key string) (owners ownership) {
	for _, owner := range o {
		if len(owner.fields) == 0 {
			owners = append(owners, owner) // owned as a whole
		} else if inner, ok := owner.fields.At(key); ok {
			owners = append(owners, owned{inner, owner.byKit})
		}
	}
	return owners
}

// surelyStored returns seen less the unchanged values that nobody has written. Those
// are likely to be zero values, which the server lacks and its schema may require.
func (o ownership) surelyStored(seen, wanted map[string]any) map[string]any {
	stored := make(map[string]any, len(seen))
	for key, value := range seen {
		owners := o.below(key)
		if fields, isObject := value.(map[string]any); isObject {
			wantedFields, _ := wanted[key].(map[string]any)
			if inner := owners.surelyStored(fields, wantedFields); len(inner) > 0 || len(owners) > 0 || wantedFields == nil {
				stored[key] = inner
			}
			continue
		}
		items, _ := value.([]any)
		if len(owners) > 0 || len(items) > 0 || !reflect.DeepEqual(value, wanted[key]) {
			stored[key] = value
		}
	}
	return stored
}

// hidesNothing reports whether seen surely has all of each list and object that a
// merge patch to wanted would replace.
func (o ownership) hidesNothing(seen, wanted any) bool {
	seenFields, wasObject := seen.(map[string]any)
	wantedFields, isObject := wanted.(map[string]any)
	switch {
	case reflect.DeepEqual(seen, wanted), !isContainer(seen) && !isContainer(wanted):
		return true
	case isObject && (wasObject || seen == nil):
		return !slices.ContainsFunc(object.Keys(seenFields, wantedFields), func(key string) bool {
			return !o.below(key).hidesNothing(seenFields[key], wantedFields[key])
		})
	case len(o) == 0:
		items, _ := seen.([]any)
		return len(items) == 0 && len(seenFields) == 0
	}
	return !slices.ContainsFunc(o, func(owner owned) bool { return !owner.allShown(seen) })
}

// allShown reports whether value has every field that is owned. A list or an object
// that is owned as a whole does not tell what is in it, and another's zero value may be
// the work of a transform.
func (o owned) allShown(value any) bool {
	if len(o.fields) == 0 {
		return value != nil && !isContainer(value) && (o.byKit || !reflect.ValueOf(value).IsZero())
	}
	for key, below := range o.fields {
		inner := owned{byKit: o.byKit}
		inner.fields, _ = below.(map[string]any)
		if name, isField := strings.CutPrefix(key, "f:"); isField {
			if !inner.allShown(fieldIn(value, name)) {
				return false
			}
		} else if key != "." && !inner.hasItem(value, key) {
			return false
		}
	}
	return true
}

// hasItem reports whether list shows all that is owned of the item that selector names.
func (o owned) hasItem(list any, selector string) bool {
	items, _ := list.([]any)
	var keys map[string]any
	encoded, isKeyed := strings.CutPrefix(selector, "k:")
	// A long list is left to the server to compare, since this search is quadratic.
	if len(items) > 100 || !isKeyed || utiljson.Unmarshal([]byte(encoded), &keys) != nil {
		return false
	}
	return slices.ContainsFunc(items, func(item any) bool {
		for key, value := range keys {
			if !reflect.DeepEqual(fieldIn(item, key), value) {
				return false
			}
		}
		return o.allShown(item)
	})
}
