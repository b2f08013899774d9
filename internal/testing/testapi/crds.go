package testapi

import (
	_ "embed" // for the schema
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

//go:embed schema.yaml
var widgetSchema []byte

// CRDs returns new copies of the CRDs of Widget, ClusterWidget and PlainWidget, in that order.
func CRDs() []*apiextensionsv1.CustomResourceDefinition {
	cluster := CRD(GroupVersion.Group, "ClusterWidget")
	cluster.Spec.Scope = apiextensionsv1.ClusterScoped
	plain := CRD(GroupVersion.Group, "PlainWidget")
	plain.Spec.Versions[0].Subresources = nil
	return []*apiextensionsv1.CustomResourceDefinition{CRD(GroupVersion.Group, "Widget"), cluster, plain}
}

// CRD defines version v1 of a kind that is shaped like Widget, for a test that
// needs a CRD to itself. Its plural is the lower-case kind and an "s".
func CRD(group, kind string) *apiextensionsv1.CustomResourceDefinition {
	var schema apiextensionsv1.JSONSchemaProps
	utilruntime.Must(yaml.UnmarshalStrict(widgetSchema, &schema))
	singular := strings.ToLower(kind)
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: singular + "s." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, ListKind: kind + "List", Singular: singular, Plural: singular + "s"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: GroupVersion.Version, Served: true, Storage: true,
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &schema},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}
}
