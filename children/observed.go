package children

import (
	"fmt"
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// Observed holds private copies of a set's live children, without their
// managedFields, ordered by kind, namespace and name. It always includes the
// set's own writes, however far the cache is behind.
type Observed []client.Object

// Of returns the children of type C, such as *corev1.Secret.
func Of[C client.Object](have Observed) []C {
	var found []C
	for _, child := range have {
		if child, ok := child.(C); ok {
			found = append(found, child)
		}
	}
	return found
}

// FromApply turns an apply configuration into a child for Desired. Unlike a typed
// struct, it can claim a zero value in any field.
func FromApply(ac runtime.ApplyConfiguration) (client.Object, error) {
	obj, err := apply.FromConfiguration(ac)
	if err != nil {
		return nil, err
	}
	return obj, nil
}

func (in *inventory) observed() (Observed, error) {
	var have Observed
	for _, key := range sortedKeys(in.live) {
		if in.owns(key) || in.claimed[key] {
			child, err := in.kinds[key.kind].decode(key, in.live[key])
			if err != nil {
				return nil, err
			}
			have = append(have, child)
		}
	}
	return have, nil
}

// decode copies obj into the type that Kinds lists for it.
func (k *kind) decode(key childKey, obj *unstructured.Unstructured) (client.Object, error) {
	content := maps.Clone(obj.Object)
	if metadata, ok := content["metadata"].(map[string]any); ok {
		metadata = maps.Clone(metadata)
		delete(metadata, "managedFields") // often half of the object
		content["metadata"] = metadata
	}
	example := k.Object
	if _, ok := example.(runtime.Unstructured); ok {
		return &unstructured.Unstructured{Object: runtime.DeepCopyJSON(content)}, nil
	}
	child := reflect.New(reflect.TypeOf(example).Elem()).Interface().(client.Object)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, child); err != nil {
		return nil, fmt.Errorf("%s does not decode into %T, so correct or delete it: %s", key, child, errkit.BlankQuotes(err.Error()))
	}
	return child, nil
}
