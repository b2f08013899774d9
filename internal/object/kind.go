package object

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Kind makes objects of one kind and Go type: typed, unstructured or metadata-only.
type Kind struct {
	GVK schema.GroupVersionKind
	// Type is a pointer type.
	Type reflect.Type
}

// MetadataOf returns the metadata-only form of a kind.
func MetadataOf(gvk schema.GroupVersionKind) Kind {
	return Kind{GVK: gvk, Type: reflect.TypeFor[*metav1.PartialObjectMetadata]()}
}

// New returns an empty object.
func (k Kind) New() client.Object {
	obj := reflect.New(k.Type.Elem()).Interface().(client.Object)
	obj.GetObjectKind().SetGroupVersionKind(k.GVK)
	return obj
}

// Named returns an empty object for a request to fill.
func (k Kind) Named(key client.ObjectKey) client.Object {
	obj := k.New()
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

// Copy returns a deep copy of obj with its kind set, which decoding a typed object clears.
func (k Kind) Copy(obj client.Object) client.Object {
	clone := obj.DeepCopyObject().(client.Object)
	clone.GetObjectKind().SetGroupVersionKind(k.GVK)
	return clone
}

// Decode makes an object of JSON content, as a client would.
func (k Kind) Decode(content map[string]any) (client.Object, error) {
	obj := k.New()
	data, err := json.Marshal(content)
	if err == nil {
		err = utiljson.Unmarshal(data, obj)
	}
	if err != nil {
		return nil, err
	}
	return obj, nil
}

// Assign makes into, which has the same Go type, share all that from holds.
func Assign(into, from client.Object) {
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(from).Elem())
}

// CarriesKind reports whether obj's kind is data and not its Go type.
func CarriesKind(obj runtime.Object) bool {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		return true
	}
	return false
}

// KindOf returns the kind of obj, or an error that names the fix.
func KindOf(obj client.Object, scheme *runtime.Scheme) (schema.GroupVersionKind, error) {
	if CarriesKind(obj) {
		gvk := obj.GetObjectKind().GroupVersionKind()
		if gvk.Kind == "" || gvk.Version == "" {
			return gvk, fmt.Errorf("the %T has no kind: give one whose apiVersion and kind are set", obj)
		}
		return gvk, nil
	}
	gvk, err := apiutil.GVKForObject(obj, scheme)
	if runtime.IsNotRegisteredError(err) {
		err = fmt.Errorf("%T is not in the scheme: add it with its package's AddToScheme", obj)
	}
	return gvk, err
}

// IsNil reports whether value is nil, or a nil pointer or function inside an interface.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// Name writes a key as kubectl does: namespace/name, or the name alone.
func Name(key client.ObjectKey) string { return strings.TrimPrefix(key.String(), "/") }

// KeyOf undoes [Name].
func KeyOf(name string) client.ObjectKey {
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		return client.ObjectKey{Namespace: namespace, Name: rest}
	}
	return client.ObjectKey{Name: name}
}

// Terminating reports whether obj has been deleted and waits to go.
func Terminating(obj client.Object) bool { return obj.GetDeletionTimestamp() != nil }

// InGracePeriod reports whether a terminating obj would stay even without finalizers.
func InGracePeriod(obj client.Object) bool {
	grace := obj.GetDeletionGracePeriodSeconds()
	return grace != nil && *grace > 0
}

// HasFinalizer reports whether obj has any of the finalizers.
func HasFinalizer(obj client.Object, finalizers ...string) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(f string) bool { return slices.Contains(finalizers, f) })
}

// DeletedAt is when obj was deleted. Its deletionTimestamp is the end of its grace period.
func DeletedAt(obj client.Object) time.Time {
	at := obj.GetDeletionTimestamp().Time
	if grace := obj.GetDeletionGracePeriodSeconds(); grace != nil {
		return at.Add(-time.Duration(*grace) * time.Second)
	}
	return at
}
