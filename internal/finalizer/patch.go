package finalizer

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Op is one operation of a JSON patch on metadata.
type Op struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// TestUID keeps a patch from a namesake.
func TestUID(obj client.Object) Op { return Op{"test", "/metadata/uid", string(obj.GetUID())} }

// RemoveFinalizers tests and removes every copy of the finalizers that obj has.
func RemoveFinalizers(obj client.Object, finalizers []string) (ops []Op) {
	for i, name := range slices.Backward(obj.GetFinalizers()) {
		if slices.Contains(finalizers, name) {
			path := fmt.Sprintf("/metadata/finalizers/%d", i)
			ops = append(ops, Op{"test", path, name}, Op{"remove", path, nil})
		}
	}
	return ops
}

// RemoveAnnotation tests and removes an annotation.
func RemoveAnnotation(key, value string) []Op {
	path := "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
	return []Op{{"test", path, value}, {"remove", path, nil}}
}

func removal(obj client.Object, alongside func(client.Object) ([]string, error), finalizers []string) ([]Op, error) {
	ops := append([]Op{TestUID(obj)}, RemoveFinalizers(obj, finalizers)...)
	if alongside == nil {
		return ops, nil
	}
	keys, err := alongside(obj)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if value, has := obj.GetAnnotations()[key]; has {
			ops = append(ops, RemoveAnnotation(key, value)...)
		}
	}
	return ops, nil
}
