package ledger

import (
	"maps"
	"strings"
)

const (
	// Prefix begins the key of every ledger.
	Prefix = "ledger.ctrlkit.dev/"
	// HoldPrefix begins the finalizer that holds a used object, and the annotation of the same name.
	HoldPrefix = "in-use.ctrlkit.dev/"
)

// IsBookkeeping reports whether an annotation is one that the kit writes for itself.
func IsBookkeeping(key string) bool {
	return strings.HasPrefix(key, Prefix) || strings.HasPrefix(key, HoldPrefix)
}

// SameButForBookkeeping compares the other annotations.
func SameButForBookkeeping(a, b map[string]string) bool {
	covers := func(a, b map[string]string) bool {
		for key, value := range a {
			if other, has := b[key]; (!has || other != value) && !IsBookkeeping(key) {
				return false
			}
		}
		return true
	}
	return covers(a, b) && covers(b, a)
}

// Strip takes the bookkeeping out of every map of annotations in a JSON object, and the map with it if
// it has nothing else. Operators copy annotations into Pod templates, where each change would roll the Pods.
func Strip(content map[string]any) {
	for name, value := range content {
		if annotations, isMap := value.(map[string]any); isMap && name == "annotations" && len(annotations) > 0 {
			maps.DeleteFunc(annotations, func(key string, _ any) bool { return IsBookkeeping(key) })
			if len(annotations) == 0 {
				delete(content, name)
			}
		}
		stripBelow(value)
	}
}

func stripBelow(value any) {
	switch value := value.(type) {
	case map[string]any:
		Strip(value)
	case []any:
		for _, item := range value {
			stripBelow(item)
		}
	}
}
