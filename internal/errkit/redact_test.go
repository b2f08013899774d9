package errkit

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestErrorKeepsTheFieldAndTheRuleButNotTheValue(t *testing.T) {
	path := field.NewPath("spec", "x")
	for want, cause := range map[string]*field.Error{
		"Invalid value: field is immutable":           field.Invalid(path, map[string]string{"k": "secret: }"}, "field is immutable"),
		`Invalid value: must be of type date: "…"`:    field.Invalid(path, "secret", `must be of type date: "secret"`),
		"Invalid value: must be positive":             field.Invalid(path, -12, "must be positive"),
		`Unsupported value: supported values: "a"`:    field.NotSupported(path, "secret", []string{"a"}),
		"Duplicate value":                             field.Duplicate(path, "secret"),
		"Required value: name it":                     field.Required(path, "name it"),
		"Forbidden: may not change":                   field.Forbidden(path, "may not change\n- secret\n+ other"),
		"Invalid value: replicas must not exceed max": field.Invalid(path, field.OmitValueType{}, "replicas must not exceed max"),
	} {
		refusal := apierrors.NewInvalid(schema.GroupKind{Kind: "Widget"}, "a", field.ErrorList{cause})
		if got := Redact(refusal); got.Error() != `Widget "a" is invalid: spec.x: `+want || !errors.Is(got, refusal) {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
