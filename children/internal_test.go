package children

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestSharingChangesNoObjectAndStaysBounded(t *testing.T) {
	child := func(field string) (*unstructured.Unstructured, map[string]any) {
		fields := map[string]any{"f:spec": map[string]any{"f:" + field: map[string]any{}}}
		return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"managedFields": []any{map[string]any{"fieldsV1": fields}}}}}, fields
	}
	sharedPairs := 0
	for i := range 2 * maxShared {
		a, aFields := child(fmt.Sprint(i))
		b, bFields := child(fmt.Sprint(i))
		want := b.DeepCopy()
		for _, obj := range []*unstructured.Unstructured{a, b} {
			if got, err := shareManagedFields(obj); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %v, %v", got, err)
			}
		}
		if reflect.ValueOf(aFields["f:spec"]).Pointer() == reflect.ValueOf(bFields["f:spec"]).Pointer() {
			sharedPairs++
		}
	}
	shared.Lock()
	defer shared.Unlock()
	if sharedPairs < maxShared || len(shared.sets) > maxShared {
		t.Errorf("%d pairs share a set, and the table holds %d", sharedPairs, len(shared.sets))
	}
}

func TestALongParentKindStillMakesALabel(t *testing.T) {
	label := func(suffix string) string {
		return family{parent: childKey{kind: schema.GroupKind{Kind: "Widget", Group: strings.Repeat("long.", 20) + suffix}}}.kindLabel()
	}
	if problems := validation.IsValidLabelValue(label("io")); len(problems) > 0 || label("io") == label("dev") {
		t.Errorf("%q and %q: %v", label("io"), label("dev"), problems)
	}
}
