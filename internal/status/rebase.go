package status

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// rebase makes in stored the changes that turn seen into wanted. seen is stored as
// the Go type and the cache's transform show it, and what they leave out is kept.
func rebase(seen, wanted, stored any) any {
	switch {
	case reflect.DeepEqual(seen, wanted):
		return stored
	case reflect.DeepEqual(seen, stored):
		return wanted
	}
	switch stored := stored.(type) {
	case map[string]any:
		seenFields, _ := seen.(map[string]any)
		if wantedFields, ok := wanted.(map[string]any); ok || wanted == nil {
			if result := rebaseObject(seenFields, wantedFields, stored); ok || len(result) > 0 {
				return result
			}
		}
	case []any:
		seenItems, _ := seen.([]any)
		if wantedItems, ok := wanted.([]any); ok || wanted == nil {
			if result := rebaseList(seenItems, wantedItems, stored); ok || len(result) > 0 {
				return result
			}
		}
	}
	return wanted
}

// onto returns c for a list that was seen as in trimmed, and is now shown as in whole.
func (c Change) onto(trimmed, whole Tree) Change {
	seen, _ := c.in(trimmed).([]any)
	stored, _ := c.in(whole).([]any)
	if wanted, isList := c.Value.([]any); isList && !c.condition && !c.order && len(seen) == len(stored) {
		c.Value = rebaseList(seen, wanted, stored)
	}
	return c
}

func rebaseObject(seen, wanted, stored map[string]any) map[string]any {
	result := make(map[string]any, len(stored))
	maps.Copy(result, stored)
	for _, key := range object.Keys(seen, wanted) {
		value := rebase(seen[key], wanted[key], stored[key])
		if _, isStored := stored[key]; value == nil && !isStored {
			// The Go type shows a zero value that the server lacks, and its schema may require.
			value = wanted[key]
		}
		if value != nil {
			result[key] = value
		} else if stored[key] != nil {
			delete(result, key)
		}
	}
	return result
}

// rebaseList returns the wanted items, each with what was hidden of it, and then
// the items that were hidden altogether.
func rebaseList(seen, wanted, stored []any) []any {
	shown, hidden := stored, []any(nil)
	if len(seen) != len(stored) {
		shown = make([]any, len(seen))
		next := 0
		for _, item := range stored {
			if next < len(seen) && shows(seen[next], item) {
				shown[next] = item
				next++
			} else {
				hidden = append(hidden, item)
			}
		}
	}
	result := slices.Clone(wanted)
	for to, from := range pair(seen, wanted) {
		if shown[from] != nil {
			result[to] = rebase(seen[from], wanted[to], shown[from])
		}
	}
	if result == nil {
		result = []any{}
	}
	return append(result, hidden...)
}

// shows reports whether seen can be stored with some fields left out or zeroed.
func shows(seen, stored any) bool {
	seenFields, isObject := seen.(map[string]any)
	storedFields, _ := stored.(map[string]any)
	if !isObject {
		_, isList := seen.([]any)
		return isList || seen == nil || stored == nil || reflect.ValueOf(seen).IsZero() || seen == stored
	}
	for key, value := range seenFields {
		if !shows(value, storedFields[key]) {
			return false
		}
	}
	return true
}

// namingKeys are the fields that usually say which item of a list this is.
var namingKeys = []string{"type", "name", "id", "uid", "key"}

// pair maps the index of each wanted item to that of the seen item which it stems
// from: an equal one, or else one with the same value in the field that best tells
// the items apart, or else the one in its place.
func pair(seen, wanted []any) map[int]int {
	pairs, taken := map[int]int{}, map[int]bool{}
	match := func(identity func(item any) any) {
		free := map[string][]int{}
		for from, item := range seen {
			if id := identity(item); id != nil && !taken[from] {
				text := encode(id)
				free[text] = append(free[text], from)
			}
		}
		for to, item := range wanted {
			text := encode(identity(item))
			if _, paired := pairs[to]; !paired && len(free[text]) > 0 {
				pairs[to], taken[free[text][0]] = free[text][0], true
				free[text] = free[text][1:]
			}
		}
	}
	match(func(item any) any { return item })
	key, naming := identifyingKey(seen, wanted)
	if key != "" {
		match(func(item any) any { return fieldIn(item, key) })
	}
	if !naming && len(seen) == len(wanted) {
		for i := range wanted {
			if _, paired := pairs[i]; !paired && !taken[i] {
				pairs[i] = i
			}
		}
	}
	return pairs
}

// identifyingKey picks the field that has the most distinct values in seen, and among
// those a naming one, or else the one of which wanted has kept the most.
func identifyingKey(seen, wanted []any) (best string, naming bool) {
	values := map[string]map[string]bool{}
	for _, item := range seen {
		fields, _ := item.(map[string]any)
		for key, value := range fields {
			if values[key] == nil {
				values[key] = map[string]bool{}
			}
			values[key][encode(value)] = true
		}
	}
	// Conditions may repeat a type, and are still told apart by nothing else.
	if isConditionList(seen) && len(seen) > 0 && fieldIn(seen[0], "status") != nil && values["name"] == nil {
		return "type", true
	}
	var bestRank []int
	for _, key := range slices.Sorted(maps.Keys(values)) {
		rank := []int{len(values[key]), 0, 0}
		if i := slices.Index(namingKeys, key); i >= 0 {
			rank[1] = 1 + i
		}
		for _, item := range wanted {
			if values[key][encode(fieldIn(item, key))] {
				rank[2]++
			}
		}
		if slices.Compare(rank, bestRank) > 0 {
			best, bestRank = key, rank
		}
	}
	return best, slices.Contains(namingKeys, best)
}

func fieldIn(item any, key string) any {
	fields, _ := item.(map[string]any)
	return fields[key]
}

func encode(value any) string {
	data, _ := json.Marshal(value) // it came from JSON
	return string(data)
}
