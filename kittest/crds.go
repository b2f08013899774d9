package kittest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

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
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; name a folder, relative to the package under test", err)
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	sources := map[string]string{}
	for _, entry := range entries {
		if entry.IsDir() || !slices.Contains(manifestExtensions, filepath.Ext(entry.Name())) {
			continue
		}
		file := filepath.Join(dir, entry.Name())
		found, err := readCRDs(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for _, crd := range found {
			if first, seen := sources[crd.Name]; seen {
				return nil, fmt.Errorf("%s is in both %s and %s; keep one", crd.Name, first, file)
			}
			sources[crd.Name] = file
		}
		crds = append(crds, found...)
	}
	if len(crds) == 0 {
		return nil, fmt.Errorf("no file directly in %s holds a CustomResourceDefinition", dir)
	}
	return crds, nil
}

func readCRDs(file string) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var crds []*apiextensionsv1.CustomResourceDefinition
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return crds, nil
		}
		if err == nil {
			crds, err = appendCRDs(crds, document)
		}
		if err != nil {
			return nil, err
		}
	}
}

func appendCRDs(crds []*apiextensionsv1.CustomResourceDefinition, document []byte) ([]*apiextensionsv1.CustomResourceDefinition, error) {
	var kind metav1.TypeMeta
	if err := yaml.Unmarshal(document, &kind); err != nil {
		return nil, err
	}
	switch want := apiextensionsv1.SchemeGroupVersion.String(); {
	case kind.Kind == "List": // as kubectl prints
		var list metav1.List
		err := yaml.Unmarshal(document, &list)
		for i := 0; err == nil && i < len(list.Items); i++ {
			crds, err = appendCRDs(crds, list.Items[i].Raw)
		}
		return crds, err
	case kind.Kind != "CustomResourceDefinition":
		return crds, nil
	case kind.APIVersion != want:
		return nil, fmt.Errorf("a CRD has apiVersion %q; convert it to %s", kind.APIVersion, want)
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	return append(crds, crd), yaml.Unmarshal(document, crd)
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
