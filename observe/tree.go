package observe

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// tree is a JSON object in the form in which it comes back from the server.
type tree = map[string]any

// toTree never returns a nil tree without an error.
func toTree(value any) (tree, error) {
	decoded, err := object.AsStored(value)
	if decoded == nil && err == nil {
		return tree{}, nil
	}
	return decoded, err
}

// part is what one observer has at some path.
type part struct {
	observer string
	value    any
}

// merge joins trees. It looks at all parts at once, so that neither the result nor
// the clashes depend on their order.
func merge(parts []part) (tree, error) {
	var clashes []error
	merged := mergeAt("", parts, &clashes)
	return merged, errors.Join(clashes...)
}

func mergeAt(path string, parts []part, clashes *[]error) tree {
	byKey := map[string][]part{}
	for _, p := range parts {
		object, _ := p.value.(tree)
		for key, value := range object {
			byKey[key] = append(byKey[key], part{p.observer, value})
		}
	}
	merged := make(tree, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		holders, here := byKey[key], join(path, key)
		for i, a := range holders {
			for _, b := range holders[i+1:] {
				if (!isTree(a.value) || !isTree(b.value)) && !reflect.DeepEqual(a.value, b.value) {
					*clashes = append(*clashes, fmt.Errorf("observers %q and %q disagree on %s", a.observer, b.observer, here))
				}
			}
		}
		if inner := mergeAt(here, holders, clashes); isTree(holders[0].value) {
			merged[key] = inner
		} else {
			merged[key] = holders[0].value
		}
	}
	return merged
}

func isTree(value any) bool {
	_, ok := value.(tree)
	return ok
}

// overlay returns under with the values of over, except those that would replace a
// map and so remove its keys.
func overlay(under, over tree) tree {
	result := maps.Clone(under)
	for key, value := range over {
		if old, _ := under[key].(tree); len(old) == 0 {
			result[key] = value
		} else if isTree(value) {
			result[key] = overlay(old, value.(tree))
		}
	}
	return result
}

// news returns what of config is not in stored already.
func news(stored, config tree) tree {
	result := tree{}
	for key, value := range config {
		if isTree(value) && isTree(stored[key]) {
			if inner := news(stored[key].(tree), value.(tree)); len(inner) > 0 {
				result[key] = inner
			}
		} else if !reflect.DeepEqual(value, stored[key]) {
			result[key] = value
		}
	}
	return result
}

// difference lists paths, in order.
type difference struct{ added, changed, removed []string }

func diff(from, to tree) (d difference) {
	for _, field := range object.Diff(from, to) {
		path, paths := "", &d.changed
		for _, key := range field.Path {
			path = join(path, key)
		}
		if field.Before == nil {
			paths = &d.added
		} else if field.After == nil {
			paths = &d.removed
		}
		*paths = append(*paths, path)
	}
	return d
}

func (d difference) String() string {
	var phrases []string
	for i, paths := range [][]string{d.added, d.changed, d.removed} {
		if len(paths) > 0 {
			phrases = append(phrases, []string{"added ", "changed ", "removed "}[i]+enumerate(paths))
		}
	}
	return strings.Join(phrases, "; ")
}

// enumerate keeps a list short enough for an event.
func enumerate(paths []string) string {
	const most = 10
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:most], ", "), len(paths)-most)
	}
	return strings.Join(paths, ", ")
}

// unstored lists the paths of want that kept lacks.
func unstored(want, kept tree) []string {
	return lacking("", want, kept, func(any) bool { return false })
}

// dropped is unstored without zero values, which a Go type leaves out and reads
// back all the same.
func dropped(want, kept tree) []string {
	return lacking("", want, kept, func(value any) bool {
		v := reflect.ValueOf(value)
		return v.IsZero() || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.Len() == 0
	})
}

func lacking(path string, want, kept any, excused func(any) bool) (paths []string) {
	object, _ := want.(tree)
	items, _ := want.([]any)
	if path != "" && want != nil && kept == nil && len(object) == 0 && !excused(want) {
		return []string{path}
	}
	keptObject, _ := kept.(tree)
	for _, key := range slices.Sorted(maps.Keys(object)) {
		paths = append(paths, lacking(join(path, key), object[key], keptObject[key], excused)...)
	}
	keptItems, _ := kept.([]any)
	for i, item := range items {
		var keptItem any
		if i < len(keptItems) {
			keptItem = keptItems[i]
		}
		paths = append(paths, lacking(fmt.Sprintf("%s[%d]", path, i), item, keptItem, excused)...)
	}
	return paths
}

func join(path, key string) string {
	switch {
	case key == "" || strings.ContainsAny(key, ".[], \n"):
		return path + "[" + strconv.Quote(key) + "]"
	case path == "":
		return key
	default:
		return path + "." + key
	}
}
