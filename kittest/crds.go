package kittest

import (
	"fmt"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// LoadCRDs reads the CRDs in a folder's .yaml, .yml and .json files, such as
// kubebuilder's config/crd/bases. It passes over other kinds and subfolders. It
// fails the test if a file is malformed, a CRD comes twice, or there is none.
func LoadCRDs(t testing.TB, dir string) []*apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	crds, err := loadCRDs(dir)
	if err != nil {
		t.Fatalf("kittest: loading CRDs: %v", err)
	}
	return crds
}

func loadCRDs(dir string) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	files, err := manifestsIn(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; name a folder, relative to the package under test", err)
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	sources := map[string]string{}
	err = eachDocument(files, func(file string, kind metav1.TypeMeta, document []byte) error {
		switch want := apiextensionsv1.SchemeGroupVersion.String(); {
		case kind.Kind != "CustomResourceDefinition":
			return nil
		case kind.APIVersion != want:
			return fmt.Errorf("a CRD has apiVersion %q; convert it to %s", kind.APIVersion, want)
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.Unmarshal(document, crd); err != nil {
			return err
		}
		if first, seen := sources[crd.Name]; seen {
			return fmt.Errorf("%s is in both %s and %s; keep one", crd.Name, first, file)
		}
		sources[crd.Name], crds = file, append(crds, crd)
		return nil
	})
	if err == nil && len(crds) == 0 {
		err = fmt.Errorf("no file directly in %s holds a CustomResourceDefinition", dir)
	}
	return crds, err
}

// withoutDescriptions returns copies that act the same and are far smaller, for a test that installs them hundreds of times.
func withoutDescriptions(crds []*apiextensionsv1.CustomResourceDefinition) (copies []*apiextensionsv1.CustomResourceDefinition) {
	for _, crd := range crds {
		crd = crd.DeepCopy()
		if copies = append(copies, crd); crd == nil {
			continue // the cluster says which one it is
		}
		for _, version := range crd.Spec.Versions {
			if version.Schema != nil {
				dropDescriptions(version.Schema.OpenAPIV3Schema)
			}
		}
	}
	return copies
}

func dropDescriptions(schema *apiextensionsv1.JSONSchemaProps) {
	if schema == nil {
		return
	}
	schema.Description = ""
	for name, property := range schema.Properties {
		dropDescriptions(&property)
		schema.Properties[name] = property
	}
	if schema.Items != nil {
		dropDescriptions(schema.Items.Schema)
	}
	if schema.AdditionalProperties != nil {
		dropDescriptions(schema.AdditionalProperties.Schema)
	}
}
