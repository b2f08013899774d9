package apply

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// DigestAnnotation holds a digest of the body that was last applied. How it is
// computed is a stored format: a change would rewrite every object in a cluster.
const DigestAnnotation = "ctrlkit.dev/applied"

// Seal puts the digest on a [Body] that has all its marks; body must not change
// afterwards. The digest covers a Secret's keys but not its values, which it
// would let anyone guess who sees the annotation. [Matches] compares those.
func Seal(body *unstructured.Unstructured) {
	metadata := body.Object["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	if annotations == nil {
		annotations = map[string]any{}
		metadata["annotations"] = annotations
	}
	delete(annotations, DigestAnnotation)

	covered := body.Object
	if data, ok := covered["data"].(map[string]any); ok && isSecret(body) {
		keys := make(map[string]any, len(data))
		for key := range data {
			keys[key] = nil
		}
		covered = maps.Clone(covered)
		covered["data"] = keys
	}
	sum := Sum(covered)
	annotations[DigestAnnotation] = hex.EncodeToString(sum[:16])
}

// Sum hashes all of content, a Secret's values included. It is not for storing.
func Sum(content map[string]any) [sha256.Size]byte {
	return sha256.Sum256(appendCanonical(make([]byte, 0, 2048), content))
}

// appendCanonical is not JSON, whose escaping may differ between Go releases.
func appendCanonical(out []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		return append(out, '~')
	case string:
		return appendString(out, value)
	case int64:
		return append(strconv.AppendInt(out, value, 10), ';')
	case float64:
		return append(strconv.AppendFloat(out, value, 'f', -1, 64), ';')
	case []any:
		out = append(out, '[')
		for _, item := range value {
			out = appendCanonical(out, item)
		}
		return append(out, ']')
	case map[string]any:
		keys := make([]string, 0, 16)
		for key := range value {
			keys = append(keys, key)
		}
		slices.Sort(keys)
		out = append(out, '{')
		for _, key := range keys {
			out = appendCanonical(appendString(out, key), value[key])
		}
		return append(out, '}')
	default:
		return fmt.Appendf(out, "%v;", value)
	}
}

func appendString(out []byte, text string) []byte {
	return append(append(strconv.AppendInt(out, int64(len(text)), 10), ':'), text...)
}

func digestOf(obj *unstructured.Unstructured) string {
	digest, _, _ := unstructured.NestedString(obj.Object, "metadata", "annotations", DigestAnnotation)
	return digest
}

// Changes reports whether the sealed body is another than was last applied to live, as opposed to live having drifted from it.
func Changes(body, live *unstructured.Unstructured) bool {
	return digestOf(live) != "" && digestOf(live) != digestOf(body)
}
