package memcluster

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
)

// marshal returns what json.Marshal does, and a newline.
func marshal(value any) ([]byte, error) {
	data, err := appendJSON(make([]byte, 0, 2048), value)
	return append(data, '\n'), err
}

// appendJSON writes the same bytes as encoding/json, without its reflection for the types that objects are made of.
func appendJSON(data []byte, value any) (_ []byte, err error) {
	switch v := value.(type) {
	case string:
		return appendString(data, v), nil
	case int64:
		return strconv.AppendInt(data, v, 10), nil
	case bool:
		return strconv.AppendBool(data, v), nil
	case map[string]any:
		if v == nil {
			break
		}
		keys := make([]string, 0, 16)
		for key := range v {
			keys = append(keys, key)
		}
		slices.Sort(keys)
		data = append(data, '{')
		for i, key := range keys {
			if i > 0 {
				data = append(data, ',')
			}
			if data, err = appendJSON(append(appendString(data, key), ':'), v[key]); err != nil {
				return nil, err
			}
		}
		return append(data, '}'), nil
	case []any:
		if v == nil {
			break
		}
		data = append(data, '[')
		for i, item := range v {
			if i > 0 {
				data = append(data, ',')
			}
			if data, err = appendJSON(data, item); err != nil {
				return nil, err
			}
		}
		return append(data, ']'), nil
	}
	encoded, err := json.Marshal(value)
	return append(data, encoded...), err
}

func appendString(data []byte, text string) []byte {
	start := len(data)
	data = append(data, '"')
	for _, b := range []byte(text) {
		switch {
		case b == '"':
			data = append(data, '\\', b)
		case isPlain(rune(b)) && b != '<' && b != '>' && b != '&':
			data = append(data, b)
		default:
			encoded, _ := json.Marshal(text) // a string always encodes
			return append(data[:start], encoded...)
		}
	}
	return append(data, '"')
}

// isPlain reports whether r stands for itself in a quoted string, in JSON and YAML alike.
func isPlain(r rune) bool { return r >= ' ' && r <= '~' && r != '\\' }

// decodeIntent reads the body of an apply as YAML. Most are JSON, which is far quicker to read, and
// means the same if it has only whole numbers and nothing to unescape.
func decodeIntent(body []byte) (content map[string]any, err error) {
	if !bytes.ContainsFunc(bytes.TrimSuffix(body, []byte("\n")), func(r rune) bool { return !isPlain(r) }) &&
		kjson.UnmarshalCaseSensitivePreserveInts(body, &content) == nil && content != nil && !hasFloat(content) {
		return content, nil
	}
	content = map[string]any{}
	err = yaml.Unmarshal(body, &content)
	return content, err
}

func hasFloat(value any) bool {
	switch v := value.(type) {
	case float64:
		return true
	case []any:
		return slices.ContainsFunc(v, hasFloat)
	case map[string]any:
		for _, member := range v {
			if hasFloat(member) {
				return true
			}
		}
	}
	return false
}
