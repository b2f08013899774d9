package memschema

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/validation/spec"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// builtinTypes holds client-go's merge types, which it hands out only as part of a typed value.
var builtinTypes = sync.OnceValues(func() ([]smd.TypeDef, error) {
	sample := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
	value, err := applyconfigurations.NewTypeConverter(scheme.Scheme).ObjectToTyped(sample)
	if err != nil {
		return nil, err
	}
	return value.Schema().Types, nil
})

func mergeType(s *structural.Structural) (typed.ParseableType, error) {
	const name = "resource"
	root := s.ToKubeOpenAPI()
	addObjectFields(root, true)
	converted, err := schemaconv.ToSchemaFromOpenAPI(map[string]*spec.Schema{name: root}, false)
	if err != nil {
		return typed.ParseableType{}, err
	}
	builtin, err := builtinTypes()
	if err != nil {
		return typed.ParseableType{}, err
	}
	parser := &typed.Parser{Schema: smd.Schema{Types: slices.Concat(builtin, converted.Types)}}
	return parser.Type(name), nil
}

// addObjectFields gives every resource in s the real ObjectMeta type. Without it,
// finalizers and owner references would be replaced whole instead of merged.
func addObjectFields(s *spec.Schema, root bool) {
	if s == nil {
		return
	}
	for name, property := range s.Properties {
		addObjectFields(&property, false)
		s.Properties[name] = property
	}
	if s.Items != nil {
		addObjectFields(s.Items.Schema, false)
	}
	if s.AdditionalProperties != nil {
		addObjectFields(s.AdditionalProperties.Schema, false)
	}
	if embedded, _ := s.Extensions.GetBool("x-kubernetes-embedded-resource"); root || embedded {
		s.SetProperty("apiVersion", *spec.StringProperty())
		s.SetProperty("kind", *spec.StringProperty())
		s.SetProperty("metadata", *spec.RefSchema("#/definitions/" + metav1.ObjectMeta{}.OpenAPIModelName()))
	}
}
