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
func ChangedPaths(before, after client.Object) (paths []Path) {
	for _, d := range Diff(contentOf(before), contentOf(after)) {
		paths = append(paths, d.Path)
	}
	return paths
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

// Difference is one field in which two JSON objects differ. The value on a side that lacks it is nil.
type Difference struct {
	Path          Path
	Before, After any
}

// Diff lists the fields that differ between two JSON objects, in order. Lists are compared whole.
// Objects are compared key by key, also one that comes or goes, unless it is empty.
func Diff(before, after map[string]any) []Difference {
	return appendDifferences(nil, nil, before, after)
}

func appendDifferences(found []Difference, path Path, before, after map[string]any) []Difference {
	for _, key := range Keys(before, after) {
		was, is := before[key], after[key]
		if reflect.DeepEqual(was, is) {
			continue
		}
		here := append(slices.Clip(path), key)
		oldObject, wasObject := was.(map[string]any)
		newObject, isObject := is.(map[string]any)
		if (wasObject || was == nil) && (isObject || is == nil) && len(oldObject)+len(newObject) > 0 {
			found = appendDifferences(found, here, oldObject, newObject)
		} else {
			found = append(found, Difference{here, was, is})
		}
	}
	return found
}

// Keys returns the keys that either JSON object has, sorted.
func Keys(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
