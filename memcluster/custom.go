package memcluster

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/lru"

	"github.com/ctrlkit/ctrlkit/internal/testing/memschema"
)

// compiled holds the kinds of recent CRDs by the hash of their spec, because
// a test may start hundreds of clusters with the same ones.
var compiled = lru.New(256)

// compile returns one kind for each version of a CRD.
func compile(obj *object) ([]*kind, field.ErrorList) {
	data, err := json.Marshal(obj.Object["spec"])
	if err != nil {
		return nil, field.ErrorList{field.InternalError(field.NewPath("spec"), err)}
	}
	key := sha256.Sum256(data)
	if kinds, ok := compiled.Get(key); ok {
		return kinds.([]*kind), nil
	}
	spec := &typedAs[apiextensionsv1.CustomResourceDefinition](obj).Spec
	errs := validateOutline(spec)
	var kinds []*kind
	var stored *kind
	for i, version := range spec.Versions {
		k, versionErrs := customKind(spec, version, fieldPath("spec.versions").Index(i))
		kinds, errs = append(kinds, k), append(errs, versionErrs...)
		if version.Storage {
			stored = k
		}
	}
	if len(errs) > 0 {
		return nil, errs
	}
	for _, k := range kinds {
		k.stored, k.versions = stored, kinds
	}
	compiled.Add(key, kinds)
	return kinds, nil
}

func customKind(spec *apiextensionsv1.CustomResourceDefinitionSpec, version apiextensionsv1.CustomResourceDefinitionVersion, path *field.Path) (*kind, field.ErrorList) {
	k := &kind{
		gvk:           schema.GroupVersionKind{Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind},
		plural:        spec.Names.Plural,
		singular:      spec.Names.Singular,
		listKind:      spec.Names.ListKind,
		shortNames:    spec.Names.ShortNames,
		categories:    spec.Names.Categories,
		clusterScoped: spec.Scope == apiextensionsv1.ClusterScoped,
		selectable:    map[string]string{},
		hidden:        !version.Served,
		validName:     apivalidation.NameIsDNSSubdomain,
		needsVersion:  true,
	}
	k.fieldManager = fieldManagers(k)
	if spec.Conversion.Strategy == apiextensionsv1.WebhookConverter {
		k.conversion = spec.Conversion.Webhook
	}
	if sub := version.Subresources; sub != nil {
		k.hasStatus, k.scale = sub.Status != nil, sub.Scale
	}
	for _, selectable := range version.SelectableFields {
		k.selectable[strings.TrimPrefix(selectable.JSONPath, ".")] = selectable.JSONPath
	}
	path = path.Child("schema", "openAPIV3Schema")
	if version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
		return k, field.ErrorList{field.Required(path, "every version needs a schema")}
	}
	k.declared, k.columns = version.Schema.OpenAPIV3Schema, version.AdditionalPrinterColumns
	var errs field.ErrorList
	k.custom, errs = memschema.Compile(version.Schema.OpenAPIV3Schema, path)
	return k, errs
}

func validateOutline(spec *apiextensionsv1.CustomResourceDefinitionSpec) field.ErrorList {
	var errs field.ErrorList
	label := func(path *field.Path, value string) {
		for _, problem := range validation.IsDNS1035Label(value) {
			errs = append(errs, field.Invalid(path, value, problem))
		}
	}
	label(fieldPath("spec.names.plural"), spec.Names.Plural)
	label(fieldPath("spec.names.singular"), spec.Names.Singular)
	label(fieldPath("spec.names.kind"), strings.ToLower(spec.Names.Kind))
	if len(validation.IsDNS1123Subdomain(spec.Group)) > 0 || !strings.Contains(spec.Group, ".") {
		errs = append(errs, field.Invalid(fieldPath("spec.group"), spec.Group, "should be a domain with at least one dot"))
	}
	if scopes := []apiextensionsv1.ResourceScope{apiextensionsv1.ClusterScoped, apiextensionsv1.NamespaceScoped}; !slices.Contains(scopes, spec.Scope) {
		errs = append(errs, field.NotSupported(fieldPath("spec.scope"), spec.Scope, scopes))
	}
	if spec.PreserveUnknownFields {
		errs = append(errs, field.Invalid(fieldPath("spec.preserveUnknownFields"), true, "set x-kubernetes-preserve-unknown-fields in the schema instead"))
	}
	errs = append(errs, validateConversion(spec.Conversion)...)
	seen, stored := map[string]bool{}, 0
	for i, version := range spec.Versions {
		path := fieldPath("spec.versions").Index(i).Child("name")
		label(path, version.Name)
		if seen[version.Name] {
			errs = append(errs, field.Duplicate(path, version.Name))
		}
		seen[version.Name] = true
		if version.Storage {
			stored++
		}
	}
	if stored != 1 {
		errs = append(errs, field.Invalid(fieldPath("spec.versions"), field.OmitValueType{}, "must have exactly one version marked as storage version"))
	}
	return errs
}

func validateConversion(conversion *apiextensionsv1.CustomResourceConversion) field.ErrorList {
	strategies := []apiextensionsv1.ConversionStrategyType{apiextensionsv1.NoneConverter, apiextensionsv1.WebhookConverter}
	path := fieldPath("spec.conversion.webhookClientConfig")
	switch hook := conversion.Webhook; {
	case !slices.Contains(strategies, conversion.Strategy):
		return field.ErrorList{field.NotSupported(fieldPath("spec.conversion.strategy"), conversion.Strategy, strategies)}
	case conversion.Strategy == apiextensionsv1.NoneConverter:
		if hook != nil && hook.ClientConfig != nil {
			return field.ErrorList{field.Forbidden(path, "only the strategy Webhook has one")}
		}
	case hook == nil || hook.ClientConfig == nil || (hook.ClientConfig.URL == nil) == (hook.ClientConfig.Service == nil):
		return field.ErrorList{field.Required(path, "the strategy Webhook needs either a url or a service")}
	case len(hook.ConversionReviewVersions) == 0:
		return field.ErrorList{field.Required(fieldPath("spec.conversion.conversionReviewVersions"), "")}
	}
	return nil
}
