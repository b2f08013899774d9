package kittest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/manifest"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// manifestsIn passes over subfolders.
func manifestsIn(dir string) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains(manifestExtensions, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, err
}

// A visitor is given one object of a file.
type visitor func(file string, kind metav1.TypeMeta, document []byte) error

func eachDocument(files []string, visit visitor) error {
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		documents, err := manifest.Documents(text)
		for err == nil {
			var document []byte
			if document, err = documents.Read(); err == nil {
				err = visit.unpacked(file, document)
			}
		}
		if !errors.Is(err, io.EOF) {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// unpacked visits a document or, if it is a List as kubectl prints, its items.
func (visit visitor) unpacked(file string, document []byte) error {
	var kind metav1.TypeMeta
	if err := yaml.Unmarshal(document, &kind); err != nil {
		return err
	}
	if kind.Kind != "List" {
		return visit(file, kind, document)
	}
	var list metav1.List
	err := yaml.Unmarshal(document, &list)
	for i := 0; err == nil && i < len(list.Items); i++ {
		err = visit.unpacked(file, list.Items[i].Raw)
	}
	return err
}
