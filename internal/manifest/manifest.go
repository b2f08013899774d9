// Package manifest reads Kubernetes objects from YAML and JSON files as kubectl does,
// and refuses what kubectl would silently misread. Its errors name a place and no
// value, since a manifest may be a Secret.
package manifest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// Object is one object of a file, without the fields that a server sets.
type Object struct {
	*unstructured.Unstructured
	// Place names its file and document.
	Place string
}

// Reader reads files under one limit on what their aliases expand to.
type Reader struct {
	expanded int
	// listed holds what Distinct has returned.
	listed map[ledger.Ref]Object
}

// SizeLimit bounds the bytes of the manifests that make up one set.
const SizeLimit = 128 << 20

// Distinct is Read, less the objects that it has returned before. Two different ones of one name are an error.
func (r *Reader) Distinct(file string, data []byte) (objects []client.Object, err error) {
	found, err := r.Read(file, data)
	if r.listed == nil {
		r.listed = map[ledger.Ref]Object{}
	}
	for _, obj := range found {
		id := ledger.RefTo(obj.GroupVersionKind().GroupKind(), obj)
		if first, twice := r.listed[id]; !twice {
			r.listed[id], objects = obj, append(objects, obj.Unstructured)
		} else if !reflect.DeepEqual(first.Object, obj.Object) {
			return nil, fmt.Errorf("%s: %s is listed twice with different contents, first at %s: remove one", obj.Place, id, first.Place)
		}
	}
	return objects, err
}

// Files that were joined keep their byte-order marks.
var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Read returns the objects in data, which is the content of file.
func (r *Reader) Read(file string, data []byte) (objects []Object, err error) {
	documents, err := Documents(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	for number, line := 1, 1; ; number++ {
		place := fmt.Sprintf("%s: document %d, from line %d", file, number, line)
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		var found []*unstructured.Unstructured
		if err == nil {
			found, err = r.objectsIn(document, strings.HasSuffix(strings.ToLower(file), ".json"))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %s", place, quotedValue.ReplaceAllString(err.Error(), "$1…"))
		}
		for _, u := range found {
			objects = append(objects, Object{Unstructured: u, Place: place})
		}
		line += bytes.Count(document, []byte("\n")) + 1
	}
}

// Text returns the content of a file, however an editor has saved it.
func Text(data []byte) (string, error) {
	text, _, _ := transform.String(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), string(data))
	// UTF-16 without a byte-order mark is full of zeros, and what does not decode becomes U+FFFD.
	if strings.Contains(text, "\x00") || strings.Count(text, "\ufffd") > bytes.Count(data, []byte("\ufffd")) {
		return "", errors.New("the text is neither UTF-8, nor UTF-16 with a byte-order mark: save the file as UTF-8")
	}
	return lineEnds.Replace(strings.TrimSuffix(text, "\x1a")), nil
}

// Documents splits the content of a YAML file at its separators.
func Documents(data []byte) (*utilyaml.YAMLReader, error) {
	text, err := Text(data)
	if err != nil {
		return nil, err
	}
	// The reader drops a last line that just fills its buffer and has no newline, so this buffer is larger than the text.
	return utilyaml.NewYAMLReader(bufio.NewReaderSize(strings.NewReader(text), len(text)+1)), nil
}

// flatten returns the objects in value. The items of a typed list may leave out their
// kind, which is then the given one.
func flatten(value any, kind schema.GroupVersionKind) (objects []*unstructured.Unstructured, err error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case []any:
		for _, item := range value {
			found, err := flatten(item, kind)
			if err != nil {
				return nil, err
			}
			objects = append(objects, found...)
		}
		return objects, nil
	case map[string]any:
		u := &unstructured.Unstructured{Object: value}
		// A kind such as AllowList is told from a list by its name.
		itemKind, isList := strings.CutSuffix(u.GetKind(), "List")
		if items, has := value["items"]; has && isList && (itemKind == "" || u.GetName() == "") {
			return flatten(items, u.GroupVersionKind().GroupVersion().WithKind(itemKind))
		}
		if kind.Kind != "" && value["kind"] == nil && value["apiVersion"] == nil {
			u.SetGroupVersionKind(kind)
		}
		if err := check(u); err != nil {
			return nil, err
		}
		dropServerFields(u)
		return append(objects, u), nil
	}
	return nil, errors.New("this is not a Kubernetes object: it needs apiVersion, kind and metadata, each with a colon and a space after it")
}

// check refuses what the accessors of Unstructured would silently read as empty.
func check(u *unstructured.Unstructured) error {
	for _, name := range []string{"kind", "apiVersion", "metadata.name", "metadata.namespace"} {
		value, _, _ := unstructured.NestedFieldNoCopy(u.Object, strings.Split(name, ".")...)
		if _, isText := value.(string); value != nil && !isText {
			return fmt.Errorf("%s is not a string: put it in quotes", name)
		} else if (value == nil || value == "") && name != "metadata.namespace" {
			return fmt.Errorf("the object has no %s", name)
		}
	}
	if u.GroupVersionKind().Version == "" {
		return errors.New("apiVersion is neither a version nor group/version")
	}
	for _, field := range []string{"labels", "annotations"} {
		entries, found, err := unstructured.NestedNullCoercingStringMap(u.Object, "metadata", field)
		if err != nil {
			return fmt.Errorf("metadata.%s of %s must map strings to strings: quote numbers and booleans", field, u.GetName())
		} else if found {
			_ = unstructured.SetNestedStringMap(u.Object, entries, "metadata", field) // metadata is a map
		}
	}
	return nil
}
