package memschema

import (
	"context"
	"maps"
	"slices"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

// check finds the faults for which a schema is refused. The upstream package that validates
// whole definitions is not used because it links gRPC and the OpenTelemetry SDK.
func check(s *structural.Structural, path *field.Path) field.ErrorList {
	if errs := structural.ValidateStructural(path, s); len(errs) > 0 {
		return errs
	}
	if errs := checkNode(s, path, true); len(errs) > 0 {
		return errs
	}
	errs, err := defaulting.ValidateDefaults(context.Background(), path, s, true, true)
	if err != nil {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	return errs
}

func checkNode(s *structural.Structural, path *field.Path, root bool) field.ErrorList {
	errs := append(checkListKeys(s, path), checkRules(s, path, root)...)
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		property := s.Properties[name]
		errs = append(errs, checkNode(&property, path.Child("properties").Key(name), false)...)
	}
	if s.Items != nil {
		errs = append(errs, checkNode(s.Items, path.Child("items"), false)...)
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Structural != nil {
		errs = append(errs, checkNode(s.AdditionalProperties.Structural, path.Child("additionalProperties"), false)...)
	}
	return errs
}

func checkListKeys(s *structural.Structural, path *field.Path) field.ErrorList {
	if s.XListType == nil || *s.XListType != "map" || s.Items == nil {
		return nil
	}
	if len(s.XListMapKeys) == 0 {
		return field.ErrorList{field.Required(path.Child("x-kubernetes-list-map-keys"), "a list of type map needs keys")}
	}
	var errs field.ErrorList
	for _, key := range s.XListMapKeys {
		property, ok := s.Items.Properties[key]
		required := s.Items.ValueValidation != nil && slices.Contains(s.Items.ValueValidation.Required, key)
		switch {
		case !ok:
			errs = append(errs, field.Invalid(path.Child("x-kubernetes-list-map-keys"), key, "is no property of the items"))
		case !required && property.Default.Object == nil:
			errs = append(errs, field.Required(path.Child("items", "properties").Key(key).Child("default"), "a list key must be required or have a default"))
		}
	}
	return errs
}

func checkRules(s *structural.Structural, path *field.Path, root bool) field.ErrorList {
	if len(s.XValidations) == 0 {
		return nil
	}
	path = path.Child("x-kubernetes-validations")
	env := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
	results, err := cel.Compile(s, model.SchemaDeclType(s, root || s.XEmbeddedResource), celconfig.PerCallLimit, env, cel.NewExpressionsEnvLoader())
	if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	var errs field.ErrorList
	for i, result := range results {
		if result.Error != nil {
			errs = append(errs, field.Invalid(path.Index(i).Child("rule"), s.XValidations[i].Rule, result.Error.Detail))
		}
	}
	return errs
}
