package apply

import (
	"slices"
	"strings"
)

// A plain create accepts a list in which two items have one key, and charts have such lists. An apply
// does not, so the items that can have no effect are left out.

// withoutVoidItems copies value, which is the field name, less the void items of the named lists.
func withoutVoidItems(value any, name string, lists []string) any {
	switch value := value.(type) {
	case map[string]any:
		result := make(map[string]any, len(value))
		for name, inner := range value {
			result[name] = withoutVoidItems(inner, name, lists)
		}
		return result
	case []any:
		var keys []string
		if name == "env" {
			keys = []string{"name"}
		}
		result, next := make([]any, 0, len(value)), map[string]int{}
		for i, item := range slices.Backward(value) {
			id := signature(item, keys)
			if again, repeated := next[id]; !repeated || !slices.Contains(lists, name) || !isVoid(name, value[i:again+1]) {
				result = append(result, withoutVoidItems(item, "", lists))
			}
			next[id] = i
		}
		slices.Reverse(result)
		return result
	}
	return value
}

// isVoid reports whether the first of some items of a list can have no effect, given that the last has
// its key. Of two variables the later one counts, unless one up to there refers to the earlier.
func isVoid(list string, items []any) bool {
	if list != "env" {
		return equal(items[0], items[len(items)-1])
	}
	text := func(item any, field string) string {
		fields, _ := item.(map[string]any)
		value, _ := fields[field].(string)
		return value
	}
	return !slices.ContainsFunc(items[1:], func(item any) bool { return strings.Contains(text(item, "value"), "$("+text(items[0], "name")+")") })
}
