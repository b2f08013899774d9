package children

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// Observed holds private copies of a set's live children, without their
// managedFields, ordered by kind, namespace and name. It always includes the
// set's own writes, however far the cache is behind. The resourceVersion of a Secret
// or ConfigMap stays as it was when the set only changes its owners, so that no Pod rolls.
type Observed []client.Object

// Of returns the children of type C, such as *corev1.Secret. Those of a kind that Kinds does
// not list are unstructured, and are converted if their kind has the name of that type.
func Of[C client.Object](have Observed) []C {
	var found []C
	for _, obj := range have {
		if typed, ok := obj.(C); ok {
			found = append(found, typed)
		} else if untyped, ok := obj.(*unstructured.Unstructured); ok {
			if typed, ok := convert[C](untyped); ok {
				found = append(found, typed)
			}
		}
	}
	return found
}

// convert keeps a password from being generated anew in every pass because its Secret's kind is not listed.
func convert[C client.Object](obj *unstructured.Unstructured) (typed C, ok bool) {
	goType := reflect.TypeFor[C]()
	if goType.Kind() != reflect.Pointer || goType.Elem().Name() != obj.GetKind() {
		return typed, false
	}
	typed = reflect.New(goType.Elem()).Interface().(C)
	kinds, _, _ := clientgoscheme.Scheme.ObjectKinds(typed)
	if builtIn := clientgoscheme.Scheme.Recognizes(obj.GroupVersionKind()); builtIn != (len(kinds) > 0) || builtIn && !slices.Contains(kinds, obj.GroupVersionKind()) {
		return typed, false // a namesake from another group
	}
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed) == nil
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

func (r *run) observed() (Observed, error) {
	in := r.inventory
	var have Observed
	for _, key := range sortedKeys(in.live) {
		if in.owns(key) || in.claimed[key] || r.shared[key] {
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
		if child.Annotation(obj, child.VersionAnnotation) != "" {
			annotations := maps.Clone(child.MetadataMap(obj, "annotations"))
			delete(annotations, child.VersionAnnotation) // or a Desired that copies them would change the child
			metadata["annotations"], metadata["resourceVersion"] = annotations, shownVersion(obj)
		}
		content["metadata"] = metadata
	}
	example := k.Object
	if _, ok := example.(runtime.Unstructured); ok {
		return &unstructured.Unstructured{Object: runtime.DeepCopyJSON(content)}, nil
	}
	typed := reflect.New(reflect.TypeOf(example).Elem()).Interface().(client.Object)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed); err != nil {
		return nil, fmt.Errorf("%s does not decode into %T, so correct or delete it: %s", key, typed, errkit.BlankQuotes(err.Error()))
	}
	return typed, nil
}
