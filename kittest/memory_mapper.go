package kittest

import (
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// builtinMappings holds a meta.RESTMapping by GroupVersionKind. They are the same in every in-memory cluster.
var builtinMappings sync.Map

// A memoryMapper spares the test's client a round of discovery in each of Explore's
// runs. It knows the CRDs that the cluster began with, and asks for a built-in kind once.
type memoryMapper struct {
	meta.RESTMapper
	crds []*apiextensionsv1.CustomResourceDefinition
}

func newMemoryMapper(cluster *rest.Config, crds []*apiextensionsv1.CustomResourceDefinition) (meta.RESTMapper, error) {
	httpClient, err := rest.HTTPClientFor(cluster)
	if err != nil {
		return nil, err
	}
	discovered, err := apiutil.NewDynamicRESTMapper(cluster, httpClient)
	return memoryMapper{RESTMapper: discovered, crds: crds}, err
}

func (m memoryMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if len(versions) != 1 {
		return m.RESTMapper.RESTMapping(kind, versions...)
	}
	gvk := kind.WithVersion(versions[0])
	for _, crd := range m.crds {
		if mapping := mappingIn(crd, gvk); mapping != nil {
			return mapping, nil
		}
	}
	if known, ok := builtinMappings.Load(gvk); ok {
		return new(known.(meta.RESTMapping)), nil
	}
	mapping, err := m.RESTMapper.RESTMapping(kind, versions...)
	if err == nil && builtinScheme().Recognizes(gvk) {
		builtinMappings.Store(gvk, *mapping)
	}
	return mapping, err
}

// mappingIn returns nil if crd does not serve gvk.
func mappingIn(crd *apiextensionsv1.CustomResourceDefinition, gvk schema.GroupVersionKind) *meta.RESTMapping {
	served := func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Served && v.Name == gvk.Version }
	if crd.Spec.Group != gvk.Group || crd.Spec.Names.Kind != gvk.Kind || !slices.ContainsFunc(crd.Spec.Versions, served) {
		return nil
	}
	scope := meta.RESTScopeNamespace
	if crd.Spec.Scope == apiextensionsv1.ClusterScoped {
		scope = meta.RESTScopeRoot
	}
	return &meta.RESTMapping{Resource: gvk.GroupVersion().WithResource(crd.Spec.Names.Plural), GroupVersionKind: gvk, Scope: scope}
}
