package object

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// SpecChanged reports whether anything but the metadata and status differs. The
// generation alone cannot tell: some kinds have none, and without a status
// subresource it rises with the status.
func SpecChanged(before, after client.Object) bool {
	sameGeneration := before.GetGeneration() == after.GetGeneration()
	if sameGeneration && after.GetGeneration() > 0 {
		return false
	}
	if _, metadataOnly := after.(*metav1.PartialObjectMetadata); metadataOnly {
		return !sameGeneration || after.GetGeneration() == 0
	}
	return !reflect.DeepEqual(specOf(before), specOf(after))
}

// specOf returns the top-level fields of obj that are neither metadata nor status.
func specOf(obj client.Object) map[string]any {
	spec := map[string]any{}
	if u, ok := obj.(runtime.Unstructured); ok {
		maps.Copy(spec, u.UnstructuredContent())
	} else {
		for field, value := range reflect.ValueOf(obj).Elem().Fields() {
			if field.IsExported() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if name == "" {
					name = field.Name
				}
				spec[name] = value.Interface()
			}
		}
	}
	for _, name := range []string{"TypeMeta", "metadata", "status"} {
		delete(spec, name)
	}
	return spec
}

// Path leads to a field through the keys of JSON objects. It ends at a list.
type Path []string

func (p Path) String() string { return strings.Join(p, ".") }

// Texts returns the paths as text.
func Texts(paths []Path) (texts []string) {
	for _, path := range paths {
		texts = append(texts, path.String())
	}
	return texts
}

// ChangedPaths lists the fields that differ between two copies, in order, less the
// metadata that the server keeps by itself.
func ChangedPaths(before, after client.Object) []Path {
	return DiffPaths(nil, contentOf(before), contentOf(after))
}

func contentOf(obj client.Object) map[string]any {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil
	}
	content = maps.Clone(content) // that of an unstructured object is its own
	metadata, _ := content["metadata"].(map[string]any)
	metadata = maps.Clone(metadata)
	for _, name := range []string{"resourceVersion", "generation", "managedFields"} {
		delete(metadata, name)
	}
	content["metadata"] = metadata
	delete(content, "apiVersion")
	delete(content, "kind")
	return content
}

// DiffPaths lists the fields below path that differ between two JSON objects, in order.
func DiffPaths(path Path, before, after map[string]any) (changed []Path) {
	for _, key := range Keys(before, after) {
		if reflect.DeepEqual(before[key], after[key]) {
			continue
		}
		here := append(slices.Clip(path), key)
		oldObject, _ := before[key].(map[string]any)
		newObject, _ := after[key].(map[string]any)
		if below := DiffPaths(here, oldObject, newObject); len(below) > 0 {
			changed = append(changed, below...)
		} else {
			changed = append(changed, here)
		}
	}
	return changed
}

// Keys returns the keys that either JSON object has, sorted.
func Keys(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
