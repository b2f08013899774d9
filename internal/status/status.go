// Package status reads, compares and writes the status of any object, typed or
// unstructured, as a JSON tree.
package status

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Tree is a status as decoded JSON, without nulls. It is nil for a type that has
// no status.
type Tree map[string]any

// Clone returns a deep copy that is never nil.
func (t Tree) Clone() Tree {
	if t == nil {
		return Tree{}
	}
	return runtime.DeepCopyJSON(t)
}

// valueOf returns obj's own status, or nil.
func valueOf(obj client.Object) any {
	if u, ok := obj.(runtime.Unstructured); ok {
		return u.UnstructuredContent()["status"]
	}
	if field, ok := fieldOf(obj); ok {
		return field.Addr().Interface()
	}
	return nil
}

// Identical reports whether two objects of one Go type hold the same status. It is
// much cheaper than [Diff], which may find no change where this does.
func Identical(a, b client.Object) bool { return reflect.DeepEqual(valueOf(a), valueOf(b)) }

// Of returns a copy of obj's status.
func Of(obj client.Object) (Tree, error) {
	value := valueOf(obj)
	if value == nil {
		return nil, nil
	}
	// Through JSON, so that an int or a struct put in an unstructured object is
	// treated as the server would see it.
	tree, err := object.AsStored(value)
	if err != nil {
		return nil, fmt.Errorf("the status does not encode as a JSON object: %w", err)
	}
	return tree, nil
}

// Set replaces obj's status with a copy of tree, less what obj's type cannot hold.
func Set(obj client.Object, tree Tree) error {
	if u, ok := obj.(runtime.Unstructured); ok {
		if len(tree) == 0 {
			delete(u.UnstructuredContent(), "status")
		} else {
			u.UnstructuredContent()["status"] = map[string]any(tree.Clone())
		}
		return nil
	}
	field, ok := fieldOf(obj)
	if !ok {
		return nil
	}
	data, err := json.Marshal(tree)
	if err != nil {
		return fmt.Errorf("the status does not encode as JSON: %w", err)
	}
	fresh := reflect.New(field.Type())
	if err := utiljson.Unmarshal(data, fresh.Interface()); err != nil {
		return fmt.Errorf("the status does not fit %T: %w", obj, err)
	}
	field.Set(fresh.Elem())
	return nil
}

// fieldIndexes caches where each struct type keeps its status; nil is nowhere.
var fieldIndexes sync.Map

// fieldOf finds the status field, so that the rest of the object, which may be
// large, is never converted.
func fieldOf(obj client.Object) (reflect.Value, bool) {
	value := reflect.Indirect(reflect.ValueOf(obj))
	if value.Kind() != reflect.Struct {
		return reflect.Value{}, false
	}
	cached, ok := fieldIndexes.Load(value.Type())
	if !ok {
		var index []int
		for _, field := range reflect.VisibleFields(value.Type()) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "status" && field.IsExported() && (index == nil || len(field.Index) < len(index)) {
				index = field.Index
			}
		}
		cached = index
		fieldIndexes.Store(value.Type(), cached)
	}
	index := cached.([]int)
	if index == nil {
		return reflect.Value{}, false
	}
	field, err := value.FieldByIndexErr(index)
	return field, err == nil
}
