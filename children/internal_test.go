package children

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestALongParentKindStillMakesALabel(t *testing.T) {
	label := func(suffix string) string {
		return family{parent: childKey{kind: schema.GroupKind{Kind: "Widget", Group: strings.Repeat("long.", 20) + suffix}}}.kindLabel()
	}
	if problems := validation.IsValidLabelValue(label("io")); len(problems) > 0 || label("io") == label("dev") {
		t.Errorf("%q and %q: %v", label("io"), label("dev"), problems)
	}
}
