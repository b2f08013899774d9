package apply

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// equal compares JSON values, whichever Go type holds a number.
func equal(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	case int64:
		return b == a || b == float64(a)
	case float64:
		whole, ok := b.(int64)
		return b == a || ok && float64(whole) == a
	default:
		return a == b
	}
}

// contains reports whether have could be want as the server stores it: with
// fields and items added, zero values left out and quantities respelled.
func contains(want, have any) bool {
	if want == nil || have == nil && isZero(want) {
		return true
	}
	switch want := want.(type) {
	case map[string]any:
		fields, _ := have.(map[string]any)
		for name, value := range want {
			if !contains(value, fields[name]) {
				return false
			}
		}
		return true
	case []any:
		rest, _ := have.([]any)
		for _, value := range want {
			at := slices.IndexFunc(rest, func(item any) bool { return contains(value, item) })
			if at < 0 {
				return false
			}
			rest = rest[at+1:]
		}
		return true
	default:
		return equal(want, have) || respelled(want, have)
	}
}

func respelled(want, have any) bool {
	quantity, err := resource.ParseQuantity(fmt.Sprint(want))
	return err == nil && have == quantity.String()
}

func isZero(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	default:
		return value == nil || value == "" || value == false || value == int64(0) || value == float64(0)
	}
}

// mergePatch returns the JSON merge patch that turns before into after.
func mergePatch(before, after map[string]any) map[string]any {
	patch := map[string]any{}
	for key := range before {
		if _, stays := after[key]; !stays {
			patch[key] = nil
		}
	}
	for key, value := range after {
		old, wasObject := before[key].(map[string]any)
		fields, isObject := value.(map[string]any)
		switch {
		case equal(before[key], value):
		case wasObject && isObject:
			patch[key] = mergePatch(old, fields)
		default:
			patch[key] = value
		}
	}
	return patch
}
