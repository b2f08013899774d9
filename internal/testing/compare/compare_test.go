package compare_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// snapshot reads objects, separated by " & ", that share a key.
func snapshot(t *testing.T, objects string) compare.Snapshot {
	t.Helper()
	s := compare.Snapshot{}
	for text := range strings.SplitSeq(objects, " & ") {
		obj := &unstructured.Unstructured{}
		expect.NoError(t, yaml.Unmarshal([]byte("{"+text+"}"), &obj.Object))
		s.Add("it", obj, func(conditionType string) bool { return conditionType == "Once" })
	}
	return s
}

func TestWhatCleanRunsAgreeOnIsCompared(t *testing.T) {
	const pem = `"-----BEGIN KEY-----\n%s\nAA==\n-----END KEY-----"`
	for name, test := range map[string]struct {
		first, second, run string
		want               string // in the description; empty for no difference
	}{
		"a value":                         {`spec: {num: 1}`, `spec: {num: 1}`, `spec: {num: 2}`, "it: spec.num\n    clean run: 1\n    this run:  2"},
		"a further field":                 {`spec: {}`, `spec: {}`, `spec: {num: 2}`, "clean run: absent"},
		"a random value":                  {`id: a`, `id: b`, `id: c`, ""},
		"a random value that is gone":     {`id: a`, `id: b`, ``, "this run:  absent"},
		"beside a random word":            {`text: "size 1 key a"`, `text: "size 1 key b"`, `text: "size 2 key c"`, "size 2"},
		"after a random word":             {`text: "key a"`, `text: "key b"`, `text: "key c stale"`, "stale"},
		"only the random word":            {`text: "size 1 key a"`, `text: "size 1 key b"`, `text: "size 1 key c"`, ""},
		"lines of a key":                  {"k: " + fmt.Sprintf(pem, "a"), "k: " + fmt.Sprintf(pem, "b"), "k: " + strings.ReplaceAll(fmt.Sprintf(pem, "c"), "AA", "BB"), ""},
		"random keys":                     {`spec: {m: {a: 1, z: 1}}`, `spec: {m: {b: 1, z: 1}}`, `spec: {m: {c: 1, z: 1}}`, ""},
		"beside random keys":              {`spec: {m: {a: 1, z: 1}}`, `spec: {m: {b: 1, z: 1}}`, `spec: {m: {c: 1, z: 2}}`, "spec.m.z"},
		"beside an optional field":        {`spec: {a: 1, z: 1}`, `spec: {z: 1}`, `spec: {b: 1, z: 1}`, "spec.b"},
		"order":                           {`l: [a, b], m: [{name: a}, {name: b}], o: [{p: 1}, {p: 2}]`, "", `l: [b, a], m: [{name: b}, {name: a}], o: [{p: 2}, {p: 1}]`, ""},
		"a named item":                    {`env: [{name: a, value: u}]`, "", `env: [{name: a, value: v}]`, "env[a].value"},
		"more writes":                     {`metadata: {generation: 1}, observedGeneration: 1`, "", `metadata: {generation: 3}, observedGeneration: 3`, ""},
		"the annotation of a hold":        {`metadata: {}`, "", `metadata: {annotations: {in-use.ctrlkit.dev/a-1: "7"}}`, ""},
		"another annotation":              {`metadata: {}`, "", `metadata: {annotations: {example.com/a: "7"}}`, "example.com/a"},
		"a generation behind":             {`metadata: {generation: 1}, observedGeneration: 1`, "", `metadata: {generation: 3}, observedGeneration: 1`, "another generation"},
		"a cleared condition":             {`status: {}`, "", `status: {conditions: [{type: Once, status: "False", reason: Mended}]}`, ""},
		"a cleared condition, missed":     {`status: {conditions: [{type: Once, status: "False"}]}`, "", `status: {}`, ""},
		"a condition that was never True": {`status: {}`, "", `status: {conditions: [{type: Never, status: "False"}]}`, "Never=False"},
		"namesakes in any order":          {`i: 1, r: a & i: 2, r: b`, `i: 2, r: c & i: 1, r: d`, `i: 2, r: e & i: 1, r: f`, ""},
		"one of two namesakes":            {`i: 1, r: a & i: 2, r: b`, `i: 2, r: c & i: 1, r: d`, `i: 1, r: e & i: 1, r: f`, "clean run: 2"},
		"the end of a long value":         {"t: " + strings.Repeat("x", 500) + "a", "", "t: " + strings.Repeat("x", 500) + "b", `from byte 480: "xxxxxxxxxxxxxxxxxxxxb"`},
	} {
		t.Run(name, func(t *testing.T) {
			var others []compare.Snapshot
			if test.second != "" {
				others = append(others, snapshot(t, test.second))
			}
			got := compare.Describe(compare.Expect(snapshot(t, test.first), others...).Differences(snapshot(t, test.run), false))
			if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestADifferenceInASecretShowsNoValue(t *testing.T) {
	secret := func(value string) compare.Snapshot {
		encoded := base64.StdEncoding.EncodeToString([]byte(value))
		return snapshot(t, fmt.Sprintf(`apiVersion: v1, kind: Secret, metadata: {annotations: {copy: %s}}, data: {key: %q}`, value, encoded))
	}
	differences := compare.Expect(secret("hunter1")).Differences(secret("hunter2"), false)
	text := compare.Describe(differences) + compare.Gist(differences)
	expect.Contains(t, text, "it: data.key\n    clean run: (hidden)\n    this run:  (hidden)")
	if strings.Contains(text, "hunter") || strings.Contains(text, "aHVudG") {
		t.Errorf("a value shows:\n%s", text)
	}
}

func TestOnlyWhatDiffersFromBothRunsIsLeft(t *testing.T) {
	run := snapshot(t, `saw: 1, missed: 0, wrong: 9`)
	left := compare.Shared(
		compare.Expect(snapshot(t, `saw: 1, missed: 1, wrong: 1`)).Differences(run, false),
		compare.Expect(snapshot(t, `saw: 0, missed: 0, wrong: 0`)).Differences(run, false))
	if got := compare.Gist(left); got != "it differs in wrong" {
		t.Errorf("got %q", got)
	}
}

func TestNamesLoseOnlyThePartsThatVary(t *testing.T) {
	names := compare.LearnNames(sets.New("job-main", "job-100", "a-x1-db"), sets.New("job-main", "job-2000", "a-y2-db"))
	var got []string
	for _, name := range []string{"job-main", "job-7", "a-z3-db", "a-z3-web"} {
		got = append(got, names.Hide(name))
	}
	if want := []string{"job-main", "job-*", "a-*-db", "a-z3-web"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
