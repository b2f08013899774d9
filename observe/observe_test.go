package observe_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/observe"
)

func TestOnePass(t *testing.T) {
	const changed = "Normal ObservedConfigChanged status.observedConfig: "
	const failed = `observer "a": boom`
	const warned = "Warning ConfigObservationDegraded " + failed
	previous := func(_ context.Context, _ *request, previous config) (config, error) { return previous, errBoom }
	vandal := func(_ context.Context, _ *request, previous config) (config, error) {
		clear(previous)
		return nil, errBoom
	}
	for name, test := range map[string]struct {
		stored                  string
		a, b                    observe.Func[*widget]
		want, condition, events string
		action                  ctrlkit.Action
		fails                   bool
	}{
		"merged deeply": {
			stored: `{"m":{"old":1,"x":0}}`, a: returns(`{"m":{"x":1},"same":[1],"null":null}`, nil), b: returns(`{"m":{"a.b":false},"same":[1.0]}`, nil),
			want: `{"m":{"a.b":false,"x":1},"same":[1]}`, condition: healthy, events: changed + `added m["a.b"], same; changed m.x; removed m.old`,
		},
		"unchanged": {
			stored: `{"n": 1, "big": 9007199254740993}`, a: returns(`{"n":1.0}`, nil), b: returns(`{"big":9007199254740993}`, nil),
			want: `{"big":9007199254740993,"n":1}`, condition: healthy,
		},
		"nothing":                      {a: returns(`null`, nil), condition: healthy},
		"emptied":                      {stored: `{"x":1}`, a: returns(`{}`, nil), want: `{}`, condition: healthy, events: changed + "removed x"},
		"stored no JSON":               {stored: `{"x`, a: returns(`{"x":1}`, nil), want: `{"x":1}`, condition: healthy, events: changed + "added x"},
		"stored a list":                {stored: `[1]`, a: returns(`{"x":1}`, nil), want: `{"x":1}`, condition: healthy, events: changed + "added x"},
		"no JSON gives way to nothing": {stored: `{"x`, a: returns(`null`, nil), want: `{}`, condition: healthy},
		"a list gives way to nothing":  {stored: `[1]`, a: returns(`null`, nil), want: `{}`, condition: healthy},
		"clash": {
			stored: `{"x":0}`, a: returns(`{"m":{"x":1},"other":1}`, nil), b: returns(`{"m":{"x":{"y":1}}}`, nil),
			want: `{"x":0}`, condition: `True/ObserversDisagree: observers "a" and "b" disagree on m.x`, fails: true,
		},
		"failure removes nothing": {
			stored: `{"m":{"a":0,"b":0,"gone":0}}`, a: returns(`{"m":{"a":1}}`, errBoom), b: returns(`{"m":{"b":1}}`, nil),
			want: `{"m":{"a":1,"b":1,"gone":0}}`, condition: "True/ObserverFailed: " + failed, action: ctrlkit.RequeueAfter(time.Second),
			events: changed + "changed m.a, m.b\n" + warned,
		},
		"failure keeps a map from a scalar": {
			stored: `{"empty":{},"m":{"full":{"a":0}},"scalar":0}`, a: returns(`{}`, errBoom), b: returns(`{"empty":1,"m":{"full":1},"scalar":{"b":1}}`, nil),
			want: `{"empty":1,"m":{"full":{"a":0}},"scalar":{"b":1}}`, condition: "True/ObserverFailed: " + failed, action: ctrlkit.RequeueAfter(time.Second),
			events: changed + "changed empty, scalar\n" + warned,
		},
		"previous handed back": {
			stored: `{"a":0,"b":0}`, a: previous, b: returns(`{"b":1}`, nil),
			want: `{"a":0,"b":1}`, condition: "True/ObserverFailed: " + failed, action: ctrlkit.RequeueAfter(time.Second), events: changed + "changed b\n" + warned,
		},
		"previous is private": {
			stored: `{"a":0}`, a: vandal,
			want: `{"a":0}`, condition: "True/ObserverFailed: " + failed, action: ctrlkit.RequeueAfter(time.Second), events: warned,
		},
		"failure at first": {
			a: returns(`{}`, errBoom), b: returns(`{"b":1}`, nil),
			condition: "True/Incomplete: " + failed, fails: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			req, all := literal(test.stored), observers{"a": test.a}
			if test.b != nil {
				all["b"] = test.b
			}
			action, err := pass(t, req, all)
			if action != test.action || (err != nil) != test.fails {
				t.Errorf("got %+v, %v", action, err)
			}
			got := [3]string{configOf(req.Object), degraded(req.Object), eventsOf(req)}
			if want := [3]string{test.want, test.condition, test.events}; got != want {
				t.Errorf("got  %q\nwant %q", got, want)
			}
		})
	}
}

func TestAPartIsNeverTakenForAStoredConfiguration(t *testing.T) {
	req := literal("")
	broken := observers{"a": returns(`{}`, reconcile.TerminalError(errBoom)), "b": returns(`{"b":1}`, nil)}
	clashing := observers{"a": returns(`{"b":2}`, nil), "b": broken["b"]}
	for _, all := range []observers{broken, broken, clashing, broken} {
		if _, err := pass(t, req, all); err == nil || errors.Is(err, reconcile.TerminalError(nil)) {
			t.Fatalf("got %v, want an error that is retried", err)
		}
	}
	_, err := pass(t, req, observers{"a": returns(`{"a":1}`, nil), "b": broken["b"]})
	expect.NoError(t, err)
	_, err = pass(t, req, broken)
	expect.NoError(t, err)
	if _, err := (observe.Set[*widget]{}).Delete(t.Context(), req); err != nil || degraded(req.Object) != "" || configOf(req.Object) != `{"a":1,"b":1}` {
		t.Errorf("after Delete: %v, %+v", err, req.Object.Status)
	}
}

func TestRetriesSlowDownAndWarnOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		req := literal(`{"a":1}`)
		var delays []time.Duration
		for range 12 {
			action, err := pass(t, req, observers{"a": returns(`{}`, errBoom)})
			expect.NoError(t, err)
			delay, _ := action.Delay()
			delays = append(delays, delay/time.Second)
			time.Sleep(delay)
		}
		if want := []time.Duration{1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300}; !slices.Equal(delays, want) || strings.Count(eventsOf(req), "Warning") != 1 {
			t.Errorf("waited %d seconds", delays)
		}
	})
}

func TestAResultThatIsNoJSONIsThatObserversError(t *testing.T) {
	_, err := pass(t, literal(""), observers{"a": func(context.Context, *request, config) (config, error) { return config{"c": make(chan int)}, errBoom }})
	if expect.Error(t, err, `observer "a"`, "does not encode"); !errors.Is(err, errBoom) {
		t.Errorf("the cause is lost: %v", err)
	}
}

func TestAnObserversPanicIsTracedAsOne(t *testing.T) {
	for want, observer := range (observers{
		"a value of type string": func(context.Context, *request, config) (config, error) { panic("hunter2") },
		"index out of range": func(_ context.Context, req *request, _ config) (config, error) {
			return config{"f": req.Object.Finalizers[0]}, nil
		},
	}) {
		_, err := pass(t, literal(""), observers{"a": observer})
		if expect.Error(t, err, want); telemetry.TypeOf(err) != "panic" {
			t.Errorf("%v has the error.type %s", err, telemetry.TypeOf(err))
		}
	}
}

func TestAStoredValueWithQuotesInItIsKeptOutOfAnError(t *testing.T) {
	req := literal(`{"dsn":"password=hunter2 host=\"db\""}`)
	_, err := pass(t, req, observers{"a": func(_ context.Context, _ *request, previous config) (config, error) {
		return nil, fmt.Errorf("cannot reach %s", previous["dsn"])
	}})
	expect.NoError(t, err)
	if said := eventsOf(req) + degraded(req.Object); strings.Contains(said, "hunter2") || !strings.Contains(said, "cannot reach") {
		t.Errorf("published %s", said)
	}
}

func TestAnErrorIsRedactedAsDocumented(t *testing.T) {
	missing := apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "login")
	failure := fmt.Errorf("\"a\" `b` stored returned short: %w", missing)
	req := literal(`{"old":"stored","few":"short"}`)
	_, err := pass(t, req, observers{"a": returns(`{"new":"returned"}`, failure)})
	expect.NoError(t, err)
	if got, want := degraded(req.Object), "True/ObserverFailed: observer \"a\": \"…\" `…` … … short: "+missing.Error(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestABadSetIsATerminalError(t *testing.T) {
	for field, want := range map[string]string{
		"": "invalid Field", "status": "invalid Field", "status..x": "invalid Field", "metadata.labels": "invalid Field", "status.conditions": "invalid Field",
		"status.typo": "has no field status.typo", "spec.typo.x": "has no field spec.typo", "status.value": "status.value is a Go string", inStatus: `observer "a" is nil`,
	} {
		_, err := observe.Set[*widget]{Field: field, Observers: observers{"a": nil}}.CreateOrUpdate(t.Context(), literal(""))
		if expect.Error(t, err, want); !errors.Is(err, reconcile.TerminalError(nil)) {
			t.Errorf("%q: %v is not terminal", field, err)
		}
	}
}

// shaped has a struct for its configuration, and no conditions.
type shaped struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Config struct {
			Port  int             `json:"port"`
			Debug bool            `json:"debug,omitempty"`
			Wait  metav1.Duration `json:"wait"`
		} `json:"config"`
	} `json:"status"`
}

func (s *shaped) DeepCopyObject() runtime.Object { return new(*s) }

func TestAStructHoldsWhatFitsItAndRefusesTheRest(t *testing.T) {
	recorded := literal("")
	req := &ctrlkit.Request[*shaped]{Object: &shaped{}, Recorder: recorded.Recorder}
	observeOnce := func(result config, failure error) error {
		_, err := observe.Set[*shaped]{Field: "status.config", Observers: map[string]observe.Func[*shaped]{
			"a": func(context.Context, *ctrlkit.Request[*shaped], config) (config, error) { return result, failure },
		}}.CreateOrUpdate(t.Context(), req)
		return err
	}
	expect.Error(t, observeOnce(nil, errBoom), "boom") // zero values are no stored configuration
	for range 2 {
		expect.NoError(t, observeOnce(config{"debug": false, "wait": "60s"}, nil))
	}
	if got := eventsOf(recorded); got != "Normal ObservedConfigChanged status.config: changed wait" {
		t.Errorf("events: %s", got)
	}
	expect.Error(t, observeOnce(config{"port": 1, "extra": config{"x": 1}}, nil), "would drop extra.x from status.config")
	for _, key := range []string{"port", "wait"} {
		err := observeOnce(config{key: "hunter2"}, nil)
		if expect.Error(t, err, "does not fit status.config"); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("a value is in %v", err)
		}
	}
	if c := req.Object.Status.Config; c.Port != 0 || c.Wait.Duration != time.Minute {
		t.Errorf("the stored value is %+v", c)
	}
}

func TestAFieldInsideARawExtensionLeavesItsNeighbours(t *testing.T) {
	for stored, result := range map[string]string{`{"old":1}`: `{"x":1}`, `"no object"`: `{}`} {
		req := literal(`{"mine":` + stored + `,"theirs":1}`)
		_, err := observe.Set[*widget]{Field: inStatus + ".mine", Observers: observers{"a": returns(result, nil)}}.CreateOrUpdate(t.Context(), req)
		if got := configOf(req.Object); err != nil || got != `{"mine":`+result+`,"theirs":1}` {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func randomConfig(random *rand.Rand, depth int) config {
	result := config{}
	for range random.IntN(3) {
		key := string(rune('a' + random.IntN(5)))
		if result[key] = []any{true, "s", int64(1), []any{int64(1)}, []any{}}[random.IntN(5)]; depth > 0 && random.IntN(4) > 0 {
			result[key] = randomConfig(random, depth-1)
		}
	}
	return result
}

// flatten maps each path to its JSON, or to "object".
func flatten(into map[string]string, prefix string, c config) map[string]string {
	for key, value := range c {
		data, _ := json.Marshal(value)
		into[prefix+key] = string(data)
		if inner, ok := value.(config); ok {
			into[prefix+key] = "object"
			flatten(into, prefix+key+".", inner)
		}
	}
	return into
}

func TestMergingIgnoresOrderAndEveryClashNamesBothObserversAndThePath(t *testing.T) {
	type object = *unstructured.Unstructured
	const seeds = 1000
	clashed := 0
	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		results := make([]config, 2+random.IntN(4))
		for i := range results {
			results[i] = randomConfig(random, 2)
		}
		for range 4 {
			// Observers run in the order of their names.
			random.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
			set := observe.Set[object]{Field: inStatus, Observers: map[string]observe.Func[object]{}}
			union := map[string]string{}
			var clashes []string
			for i, result := range results {
				set.Observers[fmt.Sprint(i)] = func(context.Context, *ctrlkit.Request[object], config) (config, error) { return result, nil }
				paths := flatten(map[string]string{}, "", result)
				maps.Copy(union, paths)
				for j, earlier := range results[:i] {
					for path, value := range flatten(map[string]string{}, "", earlier) {
						if other, both := paths[path]; both && other != value {
							clashes = append(clashes, fmt.Sprintf(`observers "%d" and "%d" disagree on %s`, j, i, path))
						}
					}
				}
			}
			req := &ctrlkit.Request[object]{Object: &unstructured.Unstructured{Object: config{"status": config{"observedConfig": config{"old": true}}}}}
			_, err := set.CreateOrUpdate(t.Context(), req)
			var reported []string
			if err != nil {
				reported, union = strings.Split(err.Error(), "\n"), map[string]string{"old": "true"}
				clashed++
			}
			slices.Sort(reported)
			slices.Sort(clashes)
			stored, _, _ := unstructured.NestedMap(req.Object.Object, "status", "observedConfig")
			if got := flatten(map[string]string{}, "", stored); !slices.Equal(reported, clashes) || !reflect.DeepEqual(got, union) {
				t.Fatalf("seed %d: stored %v with %q, want %v with %q", seed, got, reported, union, clashes)
			}
		}
	}
	if clashed < seeds || clashed > 3*seeds {
		t.Errorf("%d of %d merges clashed: one case is hardly tested", clashed, 4*seeds)
	}
}
