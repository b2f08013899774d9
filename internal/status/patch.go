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

// A status is saved by one form of patch, a JSON patch, since only that can make sure of what it
// replaces. A Go type or a cache's transform may hide a part of a list, so the patch tests that the
// server has just what our copy shows.

// maxOperations is the server's limit for a JSON patch; see maxJSONPatchOperations in k8s.io/apiserver.
const maxOperations = 10_000

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
	// field is Path, from below the status.
	field object.Path
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func operationOn(op string, field object.Path, value any) operation {
	pointer := "/status"
	for _, key := range field {
		pointer += "/" + pointerEscapes.Replace(key)
	}
	return operation{Op: op, Path: pointer, Value: value, field: field}
}

// patchOf guards ops by the resourceVersion, since a UID is not checked on the status of a custom resource.
func patchOf(version string, ops []operation) client.Patch {
	data, _ := json.Marshal(append([]operation{{Op: "replace", Path: "/metadata/resourceVersion", Value: version}}, ops...)) // all of it came from JSON
	return client.RawPatch(types.JSONPatchType, data)
}

// testedOperations turn stored, which is nil for no status, into wanted. They fail unless each list
// or object that they replace is just as in stored.
func testedOperations(stored, wanted Tree) (ops []operation) {
	if stored == nil {
		return []operation{operationOn("test", nil, nil), operationOn("add", nil, wanted)} // null matches what is absent
	}
	for _, d := range object.Diff(stored, wanted) {
		// An object that comes or goes does so as a whole.
		field := d.Path[:min(objectsAlong(stored, d.Path), objectsAlong(wanted, d.Path))+1]
		if len(ops) > 0 && slices.Equal(ops[len(ops)-1].field, field) {
			continue
		}
		before, after := stored.at(field), wanted.at(field)
		if isContainer(before) || isContainer(after) {
			ops = append(ops, operationOn("test", field, before))
		}
		if after == nil {
			ops = append(ops, operationOn("remove", field, nil))
		} else {
			ops = append(ops, operationOn("add", field, after))
		}
	}
	return ops
}

func isContainer(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// presumed returns the status that the server most likely has for obj, whose Go type shows seen. If
// that is wrong, a test fails, which costs a request and no data.
func presumed(obj client.Object, seen Tree) Tree {
	if _, builtIn := obj.(interface{ Marshal() ([]byte, error) }); builtIn || object.CarriesKind(obj) {
		// The server has the same type, or there is none, so even the nulls are as here.
		var exact map[string]any
		data, _ := json.Marshal(valueOf(obj)) // seen has been encoded from it
		_ = utiljson.Unmarshal(data, &exact)
		return exact
	}
	// The zero values that a Go type shows need not be stored. Those that are have an owner.
	stored := withoutZeros(seen, object.Path{"status"}, func(path object.Path) bool { return len(object.Managers(obj, []object.Path{path})) > 0 })
	if len(stored) == 0 && len(object.Managers(obj, []object.Path{{"status"}})) == 0 {
		return nil
	}
	if len(obj.GetManagedFields()) == 0 {
		return seen // the cache has dropped the owners
	}
	return stored
}

func withoutZeros(fields map[string]any, path object.Path, keep func(object.Path) bool) map[string]any {
	kept := make(map[string]any, len(fields))
	for key, value := range fields {
		here := append(slices.Clip(path), key)
		isZero := reflect.ValueOf(value).IsZero()
		if inner, isObject := value.(map[string]any); isObject {
			inner = withoutZeros(inner, here, keep)
			value, isZero = inner, len(inner) == 0
		}
		if !isZero || keep(here) {
			kept[key] = value
		}
	}
	return kept
}
