package manifest

import (
	"math"
	"reflect"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	// aliasLimit bounds the bytes that aliases expand to. The parser's own check
	// counts nodes, and lets a long string be repeated without end.
	aliasLimit = 32 << 20
	nodeSize   = 64
	depthLimit = 1000
)

// kubectl reads YAML 1.1, where these words are booleans.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// value returns a node as the decoded JSON that Unstructured holds.
func (d *document) value(n *yaml.Node) (any, error) {
	if err := d.charge(n); err != nil {
		return nil, err
	}
	if d.depth++; d.depth > depthLimit {
		return nil, d.errorAt(n, "nested more than %d levels deep, or an alias is inside its own anchor", depthLimit)
	}
	defer func() { d.depth-- }()
	switch n.Kind {
	case yaml.AliasNode:
		if d.alias == nil {
			d.alias = n
			defer func() { d.alias = nil }()
		}
		return d.value(n.Alias)
	case yaml.MappingNode:
		return d.mapping(n)
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			var err error
			if items[i], err = d.value(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	default:
		return d.scalar(n)
	}
}

func (d *document) charge(n *yaml.Node) error {
	if d.alias == nil {
		return nil
	}
	if d.expanded += nodeSize + len(n.Value); d.expanded > aliasLimit {
		return d.errorAt(d.alias, "aliases expand to more than the limit of %d MiB", aliasLimit>>20)
	}
	return nil
}

func (d *document) mapping(n *yaml.Node) (map[string]any, error) {
	object := make(map[string]any, len(n.Content)/2)
	var merged []any
	for i := 0; i < len(n.Content); i += 2 {
		keyNode := n.Content[i]
		key, err := d.key(keyNode)
		if err != nil {
			return nil, err
		}
		value, err := d.value(n.Content[i+1])
		if err != nil {
			return nil, err
		}
		if keyNode.Tag == "!!merge" {
			sources, several := value.([]any)
			if !several {
				sources = []any{value}
			}
			merged = append(merged, sources...)
			continue
		}
		// Charts often repeat a label, which loses nothing.
		if earlier, twice := object[key]; twice && !reflect.DeepEqual(earlier, value) {
			return nil, d.errorAt(keyNode, "the key %q appears twice with different values: remove one, or put --- between two objects", key)
		}
		object[key] = value
	}
	for _, source := range merged {
		entries, ok := source.(map[string]any)
		if !ok {
			return nil, d.errorAt(n, "<< takes a map or a list of maps")
		}
		for key, value := range entries {
			if _, set := object[key]; !set {
				object[key] = value
			}
		}
	}
	return object, nil
}

// key returns a key as it is written, even if it looks like a number or a boolean.
func (d *document) key(n *yaml.Node) (string, error) {
	if n.Kind == yaml.AliasNode {
		if _, err := d.value(n); err != nil {
			return "", err
		}
		n = n.Alias
	}
	if n.Kind != yaml.ScalarNode {
		return "", d.errorAt(n, "a key is not a string: if this is a {{ template }}, render it first")
	}
	if n.Style == 0 && (strings.HasPrefix(n.Value, "\u00a0") || strings.HasPrefix(n.Value, byteOrderMark)) {
		return "", d.errorAt(n, "a key starts with the invisible character %U: indent with plain spaces", []rune(n.Value)[0])
	}
	return n.Value, d.charge(n)
}

func (d *document) scalar(n *yaml.Node) (any, error) {
	if value, ok := oldBooleans[n.Value]; ok && n.Style == 0 {
		return value, nil
	}
	switch tag := n.ShortTag(); tag {
	case "!!str", "!!timestamp", "!!merge":
		return n.Value, nil
	case "!!null":
		return nil, nil
	case "!!bool", "!!int", "!!float", "!!binary":
	default:
		return nil, d.errorAt(n, "a value has an unknown tag: put a value that starts with ! in quotes")
	}
	var value any
	if err := n.Decode(&value); err != nil {
		return nil, d.errorAt(n, "a value is not a valid %s", n.ShortTag())
	}
	switch value := value.(type) {
	case int:
		return int64(value), nil
	case uint64:
		return float64(value), nil
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return nil, d.errorAt(n, "JSON has no such number: put it in quotes")
		}
		if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
			return int64(value), nil
		}
	case string:
		if !utf8.ValidString(value) {
			return nil, d.errorAt(n, "a !!binary value is not text: remove the tag to keep its base64")
		}
	}
	return value, nil
}
