package ctrlkit

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kind makes objects of type T, whether typed, unstructured or metadata-only.
type kind[T client.Object] struct {
	schema.GroupVersionKind
	goType reflect.Type
}

func (k kind[T]) new() T {
	obj := reflect.New(k.goType.Elem()).Interface().(T)
	obj.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return obj
}

// named returns an empty object for a request to fill.
func (k kind[T]) named(key client.ObjectKey) T {
	obj := k.new()
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

// copy also sets the kind, which decoding a typed object clears.
func (k kind[T]) copy(obj client.Object) T {
	clone := obj.DeepCopyObject().(T)
	clone.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return clone
}

// carriesKind reports whether obj's kind is data and not its Go type.
func carriesKind(obj runtime.Object) bool {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		return true
	}
	return false
}
