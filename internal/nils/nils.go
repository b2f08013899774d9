// Package nils finds the nil that a comparison misses.
package nils

import "reflect"

// Is reports whether value is nil, or a nil pointer or function inside an interface.
func Is(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
