package openapi

import (
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	generated "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// DefinitionTypes tells a field manager how the parts of a CustomResourceDefinition merge.
// The apply configurations of that kind have such a schema only from v0.37.
var DefinitionTypes = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	all := generated.GetOpenAPIDefinitions(func(name string) spec.Ref { return spec.MustCreateRef("#/components/schemas/" + name) })
	models := map[string]*spec.Schema{}
	var add func(name string)
	add = func(name string) {
		if models[name] == nil {
			models[name] = new(all[name].Schema)
			for _, dependency := range all[name].Dependencies {
				add(dependency)
			}
		}
	}
	root, version := apiextensionsv1.CustomResourceDefinition{}.OpenAPIModelName(), apiextensionsv1.SchemeGroupVersion
	add(root)
	models[root].AddExtension(kindExtension, []any{object{"group": version.Group, "version": version.Version, "kind": "CustomResourceDefinition"}})
	return managedfields.NewTypeConverter(models, false)
})
