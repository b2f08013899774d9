package apply

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// dropUnset removes from encoded, the unstructured form of v, what Go's zero
// values put there. A pointer to a zero value was set on purpose, and stays.
func dropUnset(v reflect.Value, encoded any) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch encoded := encoded.(type) {
	case []any:
		if v.Kind() == reflect.Slice && v.Len() == len(encoded) {
			for i, item := range encoded {
				dropUnset(v.Index(i), item)
			}
		}
	case map[string]any:
		switch {
		case v.Kind() == reflect.Struct:
			dropUnsetFields(v, encoded)
		case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String && v.Type().Elem().Kind() != reflect.String:
			for entry := v.MapRange(); entry.Next(); {
				dropUnset(entry.Value(), encoded[entry.Key().String()])
			}
		}
	}
}

func dropUnsetFields(v reflect.Value, encoded map[string]any) {
	for _, f := range fieldsOf(v.Type()) {
		if f.name == "" {
			dropUnset(v.Field(f.index), encoded)
			continue
		}
		value, present := encoded[f.name]
		switch {
		case !present:
		case value == nil, f.optionalStruct && v.Field(f.index).IsZero():
			delete(encoded, f.name)
		default:
			dropUnset(v.Field(f.index), value)
		}
	}
}

type structField struct {
	index          int
	name           string // empty for an inlined struct
	optionalStruct bool
}

var structFields sync.Map // reflect.Type to []structField

// fieldsOf lists no fields for a type that encodes itself.
func fieldsOf(t reflect.Type) []structField {
	if known, ok := structFields.Load(t); ok {
		return known.([]structField)
	}
	var fields []structField
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()) {
		for i := range t.NumField() {
			f := t.Field(i)
			name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name == "-" || !f.IsExported() && !f.Anonymous {
				continue
			}
			if name == "" && !f.Anonymous {
				name = f.Name
			}
			optional := slices.Contains(strings.Split(options, ","), "omitempty")
			fields = append(fields, structField{i, name, optional && f.Type.Kind() == reflect.Struct})
		}
	}
	structFields.Store(t, fields)
	return fields
}
