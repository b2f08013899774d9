package memcluster

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// typedAs converts a stored object of a built-in kind. That cannot fail: it was decoded from the same type.
func typedAs[T any](obj *object) *T {
	typed := new(T)
	decodeInto(obj.Object, typed)
	return typed
}

func decodeInto(content map[string]any, typed any) {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, typed); err != nil {
		panic(fmt.Sprintf("memcluster: a stored %T does not decode: %v", typed, err))
	}
}

// untyped is the reverse of typedAs, for a pointer to an API struct.
func untyped(typed any) map[string]any {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		panic(fmt.Sprintf("memcluster: %T does not encode: %v", typed, err))
	}
	return content
}

// typed returns obj, which may be nil, as the Go type of the built-in kind k. It leaves
// out the managed fields, which take longer to convert than all the rest.
func (k *kind) typed(obj *object) runtime.Object {
	if obj == nil {
		return nil
	}
	typed, err := builtinScheme().New(k.gvk)
	if err != nil {
		panic(fmt.Sprintf("memcluster: %v is not built in: %v", k.gvk, err))
	}
	content := maps.Clone(obj.Object)
	if meta, ok := content["metadata"].(map[string]any); ok {
		meta = maps.Clone(meta)
		delete(meta, "managedFields")
		content["metadata"] = meta
	}
	decodeInto(content, typed)
	return typed
}

// replaceContent is the reverse of kind.typed: it fills obj from typed, and keeps its managed fields.
func replaceContent(obj *object, typed runtime.Object) {
	managed := valueAt(obj, "metadata.managedFields")
	obj.Object = untyped(typed)
	if managed != nil {
		obj.Object["metadata"].(map[string]any)["managedFields"] = managed
	}
}

// typedReader shows the built-in objects to the internal packages, under the cluster's lock.
type typedReader struct{ cluster *Cluster }

func (t typedReader) Get(resource schema.GroupResource, namespace, name string) runtime.Object {
	if rec := t.cluster.lookup(location{resource, namespace, name}); rec != nil {
		return rec.typed()
	}
	return nil
}

func (t typedReader) List(resource schema.GroupResource, namespace string) []runtime.Object {
	var objects []runtime.Object
	for _, rec := range t.cluster.tables[resource].at(t.cluster.version, namespace) {
		objects = append(objects, rec.typed())
	}
	return objects
}

// typed returns a record of a built-in kind as its Go type, which must not be changed.
func (r *record) typed() runtime.Object {
	r.decode.Do(func() { r.decoded = r.writtenAs.typed(r.obj) })
	return r.decoded
}
