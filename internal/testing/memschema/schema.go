// Package memschema compiles the schema of one version of a custom resource into
// what an API server needs of it: pruning, defaulting, validation and merge types.
package memschema

import (
	"context"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// Schema is a compiled schema. It never changes, so any number of clusters can share it.
type Schema struct {
	structure *structural.Structural
	whole     validation.SchemaValidator
	status    validation.SchemaValidator // nil if the schema describes no status
	rules     *cel.Validator             // nil if the schema has no rules
	mergeType typed.ParseableType
}

// Compile compiles props, or reports its faults under path.
func Compile(props *apiextensionsv1.JSONSchemaProps, path *field.Path) (*Schema, field.ErrorList) {
	invalid := func(err error) field.ErrorList {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	var internal apiextensions.JSONSchemaProps
	err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(props.DeepCopy(), &internal, nil)
	if err != nil {
		return nil, invalid(err)
	}
	structure, err := structural.NewStructural(&internal)
	if err != nil {
		return nil, invalid(err)
	}
	if errs := check(structure, path); len(errs) > 0 {
		return nil, errs
	}

	s := &Schema{structure: structure.DeepCopy()}
	if err := defaulting.PruneDefaults(s.structure); err != nil {
		return nil, invalid(err)
	}
	if s.whole, _, err = validation.NewSchemaValidator(&internal); err != nil {
		return nil, invalid(err)
	}
	if status, ok := internal.Properties["status"]; ok {
		if s.status, _, err = validation.NewSchemaValidator(&status); err != nil {
			return nil, invalid(err)
		}
	}
	if s.mergeType, err = mergeType(structure); err != nil {
		return nil, invalid(err)
	}
	s.rules = cel.NewValidator(s.structure, true, celconfig.PerCallLimit)
	return s, nil
}

// MergeType is the type by which server-side apply merges objects of this schema.
func (s *Schema) MergeType() typed.ParseableType { return s.mergeType }

// Default fills in the defaults of obj.
func (s *Schema) Default(obj map[string]any) { defaulting.Default(obj, s.structure) }

// Prune drops the fields of obj that the schema does not know, and returns their paths.
func (s *Schema) Prune(obj map[string]any) ([]string, error) {
	meta, hasMeta, unknown, err := objectmeta.GetObjectMetaWithOptions(obj, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return nil, err
	}
	unknown = append(unknown, pruning.PruneWithOptions(obj, s.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...)
	defaulting.PruneNonNullableNullsWithoutDefaults(obj, s.structure)
	fieldErr, embedded := objectmeta.CoerceWithOptions(nil, obj, s.structure, false, objectmeta.CoerceOptions{ReturnUnknownFieldPaths: true})
	if fieldErr != nil {
		return nil, fieldErr
	}
	if hasMeta {
		if err := objectmeta.SetObjectMeta(obj, meta); err != nil {
			return nil, err
		}
	}
	return append(unknown, embedded...), nil
}

// validateEmbedded checks the metadata of embedded objects. The library's function takes a
// context from v0.37, and both versions are supported.
func (s *Schema) validateEmbedded(obj map[string]any) field.ErrorList {
	if validate, ok := any(objectmeta.Validate).(func(*field.Path, any, *structural.Structural, bool) field.ErrorList); ok {
		return validate(nil, obj, s.structure, false)
	}
	validate := any(objectmeta.Validate).(func(context.Context, *field.Path, any, *structural.Structural, bool) field.ErrorList)
	return validate(context.Background(), nil, obj, s.structure, false)
}

// ValidateCreate validates a new object.
func (s *Schema) ValidateCreate(obj map[string]any) field.ErrorList {
	errs := validation.ValidateCustomResource(nil, obj, s.whole)
	errs = append(errs, s.validateEmbedded(obj)...)
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, s.structure, obj)...)
	return s.withRules(errs, obj, nil)
}

// ValidateUpdate validates a changed object. A value that was invalid before may stay as it is.
func (s *Schema) ValidateUpdate(obj, old map[string]any) field.ErrorList {
	pair := s.correlate(obj, old)
	errs := validation.ValidateCustomResourceUpdate(nil, obj, old, s.whole, validation.WithRatcheting(pair))
	errs = append(errs, s.validateEmbedded(obj)...)
	errs = append(errs, s.newListFaults(obj, old)...)
	return s.withRules(errs, obj, old, cel.WithRatcheting(pair))
}

// ValidateStatus is ValidateUpdate for a write to the status subresource.
func (s *Schema) ValidateStatus(obj, old map[string]any) field.ErrorList {
	pair := s.correlate(obj, old)
	var errs field.ErrorList
	if status, ok := obj["status"]; ok && s.status != nil {
		errs = validation.ValidateCustomResourceUpdate(field.NewPath("status"), status, old["status"], s.status, validation.WithRatcheting(pair.Key("status")))
	}
	errs = append(errs, s.newListFaults(obj, old)...)
	return s.withRules(errs, obj, old, cel.WithRatcheting(pair))
}

func (s *Schema) correlate(obj, old map[string]any) *common.CorrelatedObject {
	return common.NewCorrelatedObject(obj, old, &model.Structural{Structural: s.structure})
}

func (s *Schema) newListFaults(obj, old map[string]any) field.ErrorList {
	if len(listtype.ValidateListSetsAndMaps(nil, s.structure, old)) > 0 {
		return nil
	}
	return listtype.ValidateListSetsAndMaps(nil, s.structure, obj)
}

// withRules adds the verdict of the CEL rules to errs, unless the object's shape is too wrong to run them on.
func (s *Schema) withRules(errs field.ErrorList, obj, old any, opts ...cel.Option) field.ErrorList {
	if s.rules == nil {
		return errs
	}
	for _, err := range errs {
		switch err.Type {
		case field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid:
			return append(errs, field.Invalid(nil, nil, "the validation rules run once the other errors are corrected"))
		}
	}
	broken, _ := s.rules.Validate(context.Background(), nil, s.structure, obj, old, celconfig.RuntimeCELCostBudget, opts...)
	return append(errs, broken...)
}
