// Package manifest reads Kubernetes objects from YAML and JSON files, in the forms
// in which editors and tools save them. Its errors name a place and no value,
// since a manifest may be a Secret.
package manifest

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Place is where something stands in a file. Documents and lines count from 1.
type Place struct {
	File           string
	Document, Line int
}

func (p Place) String() string {
	return fmt.Sprintf("%s: document %d, line %d", p.File, p.Document, p.Line)
}

// Object is one object of a file, without the fields that a server sets.
type Object struct {
	*unstructured.Unstructured
	Place Place
}

// Reader reads files under one limit on what their aliases expand to.
type Reader struct{ expanded int }

// Read returns the objects in data, which is the content of file.
func (r *Reader) Read(file string, data []byte) ([]Object, error) {
	text, problem := decodeText(data)
	chunks := split(text)
	if problem != nil {
		// The text ends where the problem is.
		return nil, fmt.Errorf("%s: %w", Place{file, max(len(chunks), 1), 1 + strings.Count(text, "\n")}, problem)
	}
	var objects []Object
	number := 0
	for _, c := range chunks {
		roots, err := parse(c.text, strings.EqualFold(path.Ext(file), ".json"))
		first := number
		for _, root := range roots {
			number++
			d := document{Reader: r, start: Place{file, number, c.line}}
			found, err := d.objects(root, schema.GroupVersionKind{})
			if err != nil {
				return nil, err
			}
			objects = append(objects, found...)
		}
		if syntax, ok := errors.AsType[*syntaxError](err); ok {
			return nil, fmt.Errorf("%s: %w", Place{file, number + 1, c.line + syntax.line - 1}, syntax)
		}
		number = max(number, first+1) // an empty document counts
	}
	return objects, nil
}

// document turns the nodes of one document into objects.
type document struct {
	*Reader
	// start is the place of the line that nodes call 1.
	start Place
	// alias is the outermost alias that is being expanded.
	alias *yaml.Node
	depth int
}

func (d *document) placeOf(n *yaml.Node) Place {
	place := d.start
	place.Line += n.Line - 1
	return place
}

func (d *document) errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s: %w", d.placeOf(n), fmt.Errorf(format, args...))
}

func (d *document) objects(root *yaml.Node, kind schema.GroupVersionKind) ([]Object, error) {
	value, err := d.value(root)
	if err != nil {
		return nil, err
	}
	return d.flatten(value, root, kind)
}

// flatten returns the objects in value, which came from n. The items of a typed
// list may leave out their kind, which is then the given one.
func (d *document) flatten(value any, n *yaml.Node, kind schema.GroupVersionKind) ([]Object, error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case []any:
		var objects []Object
		for i, item := range value {
			at := n
			if n.Kind == yaml.SequenceNode {
				at = n.Content[i]
			}
			found, err := d.flatten(item, at, kind)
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
			return d.flatten(items, find(n, "items"), u.GroupVersionKind().GroupVersion().WithKind(itemKind))
		}
		if kind.Kind != "" && value["kind"] == nil && value["apiVersion"] == nil {
			u.SetGroupVersionKind(kind)
		}
		if err := d.check(u, n); err != nil {
			return nil, err
		}
		dropServerFields(u)
		return []Object{{Unstructured: u, Place: d.placeOf(n)}}, nil
	default:
		return nil, d.errorAt(n, "this is not a Kubernetes object: it needs apiVersion, kind and metadata, each with a colon and a space after it")
	}
}

// check refuses what the accessors of Unstructured would silently read as empty.
func (d *document) check(u *unstructured.Unstructured, n *yaml.Node) error {
	for _, field := range [][]string{{"kind"}, {"apiVersion"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		name := strings.Join(field, ".")
		value, _, _ := unstructured.NestedFieldNoCopy(u.Object, field...)
		if _, isText := value.(string); value != nil && !isText {
			return d.errorAt(find(n, field...), "%s is not a string: put it in quotes", name)
		}
		if (value == nil || value == "") && name != "metadata.namespace" {
			return d.errorAt(find(n, field...), "the object has no %s", name)
		}
	}
	if version, err := schema.ParseGroupVersion(u.GetAPIVersion()); err != nil || version.Version == "" {
		return d.errorAt(find(n, "apiVersion"), "apiVersion is neither a version nor group/version")
	}
	metadata := u.Object["metadata"].(map[string]any)
	for _, field := range []string{"labels", "annotations"} {
		entries, isMap := metadata[field].(map[string]any)
		if metadata[field] != nil && !isMap {
			return d.errorAt(find(n, "metadata", field), "metadata.%s is not a map of strings", field)
		}
		for key, value := range entries {
			if value == nil {
				entries[key] = ""
			} else if _, isText := value.(string); !isText {
				return d.errorAt(find(n, "metadata", field, key), "the value of %q in metadata.%s is not a string: put it in quotes", key, field)
			}
		}
	}
	return nil
}

// find returns the node at a path of keys, or the nearest one above it.
func find(n *yaml.Node, keys ...string) *yaml.Node {
	if len(keys) > 0 && n.Kind == yaml.MappingNode {
		for i := 0; i < len(n.Content); i += 2 {
			if n.Content[i].Value == keys[0] {
				return find(n.Content[i+1], keys[1:]...)
			}
		}
	}
	return n
}
