package child_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ctrlkit/ctrlkit/internal/child"
)

func TestALongParentKindStillMakesALabel(t *testing.T) {
	label := func(suffix string) string {
		return child.Parent{Kind: schema.GroupVersionKind{Kind: "Widget", Group: strings.Repeat("long.", 20) + suffix}}.Label()
	}
	if problems := validation.IsValidLabelValue(label("io")); len(problems) > 0 || label("io") == label("dev") {
		t.Errorf("%q and %q: %v", label("io"), label("dev"), problems)
	}
}
