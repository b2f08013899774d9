package memcluster

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"
)

var awkwardBodies = []string{
	``, `null`, `[]`, `{}`, `{"a":`, `{a: 1, b: [yes]}`, `{"a":1,"a":2}`, `{"a":{"b":1},"a":{"c":2}}`,
	`{"z":[1,-2,true,null,{},[]],"a":{"k:{}":"yes","<<":"&"}}` + "\n",
	`{"a":[1.0,1e3,0.5,9223372036854775808]}`,
	`{"k:{\"port\":80}":"a\\b\n<\u2028\u007f","é":"\ud83d"}`,
}

func TestAnswersAreWhatEncodingJSONWrites(t *testing.T) {
	values := []any{map[string]any(nil), []any(nil), "\xff", []string{"a"}, int32(1), map[string]any{"a": []any{make(chan int)}}}
	for _, body := range awkwardBodies {
		var value any
		_ = json.Unmarshal([]byte(body), &value) // some are not JSON
		values = append(values, value, body)
	}
	for _, rec := range standardRecords() {
		values = append(values, rec.obj.Object)
	}
	for _, value := range values {
		want, wantErr := json.Marshal(value)
		if got, err := appendJSON(nil, value); !bytes.Equal(got, want) || (err == nil) != (wantErr == nil) {
			t.Errorf("got %s and %v, want %s and %v", got, err, want, wantErr)
		}
	}
}

func TestAnApplyInJSONMeansWhatItDoesAsYAML(t *testing.T) {
	for _, body := range awkwardBodies {
		want := map[string]any{}
		wantErr := yaml.Unmarshal([]byte(body), &want)
		if got, err := decodeIntent([]byte(body)); !reflect.DeepEqual(got, want) || (err == nil) != (wantErr == nil) {
			t.Errorf("%s: got %#v and %v, want %#v and %v", body, got, err, want, wantErr)
		}
	}
}
