package kittest

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// lastLines prints the last n items, indented, one to a line.
func lastLines[T any](items []T, n int) string {
	if len(items) == 0 {
		return "  (none)\n"
	}
	var b strings.Builder
	if skipped := len(items) - n; skipped > 0 {
		fmt.Fprintf(&b, "  (%d earlier)\n", skipped)
		items = items[skipped:]
	}
	for _, item := range items {
		fmt.Fprintf(&b, "  %v\n", item)
	}
	return b.String()
}

// toYAML prints an object for a test's log, without managed fields or a Secret's values.
func toYAML(obj *unstructured.Unstructured) string {
	obj = obj.DeepCopy()
	obj.SetManagedFields(nil)
	if obj.GetAPIVersion() == "v1" && obj.GetKind() == "Secret" {
		unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		for _, field := range []string{"data", "stringData"} {
			values, _ := obj.Object[field].(map[string]any)
			for key := range values {
				values[key] = "(hidden)"
			}
		}
	}
	text, err := yaml.Marshal(obj.Object)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
