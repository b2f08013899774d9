package manifest

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// aliasLimit bounds the bytes that aliases expand to. The parser's own check counts
// nodes, and lets a long string be repeated without end.
const aliasLimit, nodeSize = 32 << 20, 64

var (
	// marker also matches a directive, which the reader leaves with the document before the one that it is for.
	marker  = regexp.MustCompile(`\A---.*|(?m)^%YAML[ \t]+1\.\d\s*\z`)
	notJSON = regexp.MustCompile(`(?m)^(---|[ \t]*#).*$`)
	// onlyInJSON matches escapes and characters that a JSON string may have, and YAML refuses or reads otherwise.
	onlyInJSON  = regexp.MustCompile(`\\.|[\x7f-\x9f\x{2028}\x{2029}\x{fffe}\x{ffff}]`)
	quotedValue = regexp.MustCompile("(?s)(anchor |map key|separator|number |`).*")
)

// objectsIn decodes one document of YAML, or any number of JSON values.
func (r *Reader) objectsIn(document []byte, namedJSON bool) ([]*unstructured.Unstructured, error) {
	var values []any
	for stream := json.NewDecoder(bytes.NewReader(notJSON.ReplaceAll(document, nil))); ; {
		var raw json.RawMessage
		var value any
		err := stream.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return flatten(values, schema.GroupVersionKind{})
		}
		// Broken JSON is often valid YAML with another meaning.
		if !namedJSON && len(values) == 0 && (err != nil || raw[0] != '{' && raw[0] != '[') {
			document = marker.ReplaceAll(document, nil)
			if err = r.lint(document); err == nil {
				err = utilyaml.Unmarshal(document, &value)
			}
			found, invalid := flatten(value, schema.GroupVersionKind{})
			return found, cmp.Or(err, invalid)
		}
		// YAML is only asked about repeated keys.
		if err = cmp.Or(err, utiljson.Unmarshal(raw, &value), r.lint(onlyInJSON.ReplaceAllFunc(raw, func(b []byte) []byte { return hex.AppendEncode(nil, b) }))); err != nil {
			return nil, fmt.Errorf("invalid JSON: %w", err)
		}
		values = append(values, value)
	}
}

// lint refuses what kubectl's decoder would drop or choke on.
func (r *Reader) lint(document []byte) error {
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(document))
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !errors.Is(decoder.Decode(&yaml.Node{}), io.EOF) {
		return errors.New("more follows the end of the document: put --- before it, or correct its indentation")
	}
	return r.lintNode(&root, nil)
}

func (r *Reader) lintNode(n *yaml.Node, expanding []*yaml.Node) (err error) {
	r.expanded += min(len(expanding), 1) * (nodeSize + len(n.Value))
	switch {
	case r.expanded > aliasLimit || slices.Contains(expanding, n):
		return fmt.Errorf("aliases expand to more than the limit of %d MiB", aliasLimit>>20)
	case n.Kind == yaml.AliasNode:
		return r.lintNode(n.Alias, append(expanding, n))
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"), n.Style == 0 && strings.HasPrefix(n.Value, "\u00a0"):
		return fmt.Errorf("line %d: text starts with ! or a no-break space: put it in quotes, or indent with plain spaces", n.Line)
	}
	seen := map[string]*yaml.Node{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.ScalarNode && child.Tag != "!!merge" {
			if earlier := seen[child.Value]; earlier != nil && !same(earlier, n.Content[i+1]) {
				return fmt.Errorf("line %d: the key %q appears twice with different values: remove one, or put --- between two objects", child.Line, child.Value)
			}
			seen[child.Value] = n.Content[i+1]
		}
		err = cmp.Or(err, r.lintNode(child, expanding))
	}
	return err
}

func same(a, b *yaml.Node) bool {
	return a.Value == b.Value && a.ShortTag() == b.ShortTag() && slices.EqualFunc(a.Content, b.Content, same)
}
