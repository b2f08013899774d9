// Package apply writes desired objects by server-side apply, and tells without a
// request whether a live object still is what was desired.
//
// A caller turns an object into a [Body], adds its own marks, and calls [Seal].
// A missing object goes to [Writer.Create], and one that fails [Matches] to
// [Writer.Update]. Live objects are unstructured, with their managedFields.
package apply

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Body returns what is applied for obj, sharing no memory with it. It has obj's
// apiVersion and kind, no status, and of the metadata only the name, namespace,
// labels, annotations, finalizers and owner references. Of a typed object it
// leaves out nil fields and omitempty fields that are zero structs. A Secret's
// stringData becomes data, and a Job loses its TTL. The scheme is needed for typed objects only.
func Body(obj client.Object, scheme *runtime.Scheme) (*unstructured.Unstructured, error) {
	if object.IsNil(obj) {
		return nil, errors.New("the object is nil")
	}
	kind, err := apiutil.GVKForObject(obj, scheme)
	if err != nil {
		if _, ok := obj.(runtime.Unstructured); ok {
			return nil, errors.New("the object has no apiVersion or no kind")
		}
		return nil, fmt.Errorf("add %T to the scheme: %w", obj, err)
	}
	content, err := contentOf(obj)
	if err != nil {
		return nil, fmt.Errorf("encode %s %q: %w", kind.Kind, obj.GetName(), err)
	}
	body := &unstructured.Unstructured{Object: content}
	body.SetGroupVersionKind(kind)
	if err := tidy(body); err != nil {
		return nil, fmt.Errorf("%s %q: %w", kind.Kind, obj.GetName(), err)
	}
	return body, nil
}

// FromConfiguration returns an apply configuration as an object for [Body].
func FromConfiguration(ac runtime.ApplyConfiguration) (*unstructured.Unstructured, error) {
	if object.IsNil(ac) {
		return nil, errors.New("the apply configuration is nil")
	}
	value, err := throughJSON(ac)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", ac, err)
	}
	content, _ := value.(map[string]any)
	obj := &unstructured.Unstructured{Object: content}
	if obj.GetAPIVersion() == "" || obj.GetKind() == "" {
		return nil, fmt.Errorf("%T has no apiVersion or no kind: make it with its package's constructor", ac)
	}
	return obj, nil
}

func contentOf(obj client.Object) (map[string]any, error) {
	if u, ok := obj.(runtime.Unstructured); ok {
		content, err := copyAsJSON(u.UnstructuredContent())
		if err != nil {
			return nil, err
		}
		return content.(map[string]any), nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, err
	}
	dropUnset(reflect.ValueOf(obj), content)
	return content, nil
}

// copyAsJSON is runtime.DeepCopyJSONValue, but takes the int or []string that
// people write in literals instead of panicking.
func copyAsJSON(value any) (any, error) {
	var err error
	switch value := value.(type) {
	case nil, string, bool, int64:
		return value, nil
	case map[string]any:
		out := make(map[string]any, len(value))
		for key, item := range value {
			if out[key], err = copyAsJSON(item); err != nil {
				return nil, err
			}
		}
		return out, nil
	case []any:
		out := make([]any, len(value))
		for i, item := range value {
			if out[i], err = copyAsJSON(item); err != nil {
				return nil, err
			}
		}
		return out, nil
	default:
		return throughJSON(value)
	}
}

func throughJSON(value any) (any, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var out any
	err = utiljson.Unmarshal(data, &out)
	return out, err
}

// recorded are annotations that describe a stored object, and come along when
// one is copied.
var recorded = []string{DigestAnnotation, corev1.LastAppliedConfigAnnotation, "deployment.kubernetes.io/revision"}

func tidy(body *unstructured.Unstructured) error {
	delete(body.Object, "status")
	ledger.Strip(body.Object)
	given, _ := body.Object["metadata"].(map[string]any)
	if annotations, ok := given["annotations"].(map[string]any); ok {
		for _, key := range recorded {
			delete(annotations, key)
		}
	}
	metadata := map[string]any{}
	for _, key := range []string{"name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"} {
		if !isZero(given[key]) {
			metadata[key] = given[key]
		}
	}
	body.Object["metadata"] = metadata
	for _, key := range []string{"labels", "annotations"} {
		// The accessors would take such a map for empty, and its entries be lost.
		if _, _, err := unstructured.NestedNullCoercingStringMap(metadata, key); err != nil {
			return fmt.Errorf("metadata.%s must map strings to strings: quote numbers and booleans", key)
		}
	}
	if body.GetKind() == "ClusterRole" && body.Object["aggregationRule"] != nil && isZero(body.Object["rules"]) {
		delete(body.Object, "rules") // the control plane fills them in
	}
	if body.GroupVersionKind().GroupKind().String() == "Job.batch" {
		unstructured.RemoveNestedField(body.Object, "spec", "ttlSecondsAfterFinished") // once gone, it would be created and run again
	}
	if isSecret(body) {
		return foldStringData(body.Object)
	}
	return nil
}

func isSecret(obj *unstructured.Unstructured) bool {
	return obj.Object["kind"] == "Secret" && obj.Object["apiVersion"] == "v1"
}

// foldStringData does what the server would. Left to the server, we would own
// stringData, which is never stored, and a dropped key would stay in data.
func foldStringData(secret map[string]any) error {
	data := map[string]any{}
	for _, field := range []string{"data", "stringData"} {
		values, _, err := unstructured.NestedNullCoercingStringMap(secret, field)
		if err != nil {
			return fmt.Errorf("%s must map strings to strings: quote numbers and booleans", field)
		}
		for key, value := range values {
			raw := []byte(value)
			if field == "data" {
				if raw, err = base64.StdEncoding.DecodeString(value); err != nil {
					return fmt.Errorf("data.%s is not base64: put plain text in stringData", key)
				}
			}
			data[key] = base64.StdEncoding.EncodeToString(raw)
		}
		delete(secret, field)
	}
	if len(data) > 0 {
		secret["data"] = data
	}
	return nil
}
