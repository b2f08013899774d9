package object

import (
	"encoding/json"
	"math"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// AsStored returns value as the JSON object that would come back from the server: without
// nulls, which a merge patch could not store, and with 1.0 as 1. It is nil for a null.
func AsStored(value any) (map[string]any, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := utiljson.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	tidy(fields)
	return fields, nil
}

func tidy(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			value[key] = tidy(child)
			if child == nil {
				delete(value, key)
			}
		}
	case []any:
		for i, child := range value {
			value[i] = tidy(child)
		}
	case float64:
		if value == math.Trunc(value) && math.Abs(value) < math.MaxInt64 {
			return int64(value)
		}
	}
	return value
}
