package observe_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/observe"
)

func TestASourceWakesExactlyItsReadersUnderTheSmallestRules(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		rules := []rbacv1.PolicyRule{
			{APIGroups: []string{"test.ctrlkit.dev"}, Resources: []string{"widgets"}, Verbs: []string{"get", "list", "watch"}},
			{APIGroups: []string{"test.ctrlkit.dev"}, Resources: []string{"widgets/status"}, Verbs: []string{"patch"}},
			{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}},
			{APIGroups: []string{"events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		}
		if field == inSpec {
			rules[0].Verbs = append(rules[0].Verbs, "patch")
		}
		r.Server = testenv.User(t, r.Cluster, r.Namespace, rules...)
		first, second, bystander := r.widget("first", "shared"), r.widget("second", "shared"), r.widget("bystander", "other")
		stop := start(r, nil, fromSource[*widget](field))
		r.settled(bystander, "")
		r.sees("first ", "second ")

		for _, text := range []string{`{"m":{"x":1}}`, `{"m":{"x":2}}`, `{"m":{}}`, `{}`} {
			if source := r.source("shared", text); text == `{}` {
				expect.NoError(t, r.Client().Delete(t.Context(), source))
			}
			r.settled(first, text)
			r.settled(second, text)
		}
		r.Eventually("an event", func() bool { return strings.Contains(r.events(), field+": changed m.x") })
		stop()
		if n := strings.Count(strings.Join(r.read(&r.seen), "\n"), "bystander"); n != 1 {
			t.Errorf("the bystander had %d passes", n)
		}
	})
}

func TestLaterStepsSeeANewValueAtOnceAndItIsWrittenOnce(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		r.source("s", `{"x":1}`)
		w := r.widget("w", "s")
		set := fromSource[*widget](field)
		var observed string
		inner := set.Observers["source"]
		set.Observers["source"] = func(ctx context.Context, req *request, previous config) (config, error) {
			result, err := inner(ctx, req, previous)
			data, _ := json.Marshal(result)
			observed += "w " + string(data)
			return result, err
		}
		stop := start(r, nil, set)
		r.settled(w, `{"x":1}`)
		before := len(r.Writes())
		r.source("s", `{"x":2}`)
		r.settled(w, `{"x":2}`)
		stop()
		if seen := strings.Join(r.read(&r.seen), ""); seen != observed {
			t.Errorf("observed %s, and the next step saw %s", observed, seen)
		}
		// A new spec is a new generation, which the status then reports.
		if writes, want := r.Writes()[before:], map[string]int{inStatus: 1, inSpec: 2}[field]; len(writes) != want {
			t.Errorf("wrote %v, want %d", writes, want)
		}

		before, r.seen = len(r.Writes()), nil
		stop = start(r, nil, set)
		r.sees(`w {"x":2}`)
		if stop(); len(r.Writes()) != before {
			t.Errorf("a restart wrote %v", r.Writes()[before:])
		}
	})
}

func TestTheLastGoodValueOutlivesACorruptSourceAndARestart(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		r.source("s", `{"x":1}`)
		w := r.widget("w", "s")
		stop := start(r, nil, fromSource[*widget](field))
		r.settled(w, `{"x":1}`)
		r.source("s", `{"x":`)
		const why = `True/ObserverFailed: observer "source": unexpected end of JSON input`
		kittest.WaitFor(t, r.Cluster, w, func(w *widget) bool { return degraded(w) == why })
		stop()

		before := len(r.Writes())
		r.seen = nil
		start(r, nil, fromSource[*widget](field))
		r.Eventually("a retry", func() bool { return len(r.read(&r.seen)) > 1 })
		if got := kittest.WaitFor(t, r.Cluster, w, nil); configOf(got) != `{"x":1}` || degraded(got) != why || r.read(&r.seen)[0] != `w {"x":1}` || len(r.Writes()) != before {
			t.Errorf("the object is %+v after %v", got, r.Writes()[before:])
		}
		r.source("s", `{"x":2}`)
		r.settled(w, `{"x":2}`)
	})
}

func TestAnIncompleteConfigurationNeverLands(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		w := r.widget("w", "")
		check := r.Inject(kittest.Fault{Times: -1, After: func() {
			got := &widget{}
			if err := r.Client().Get(context.Background(), client.ObjectKeyFromObject(w), got); err != nil || !strings.HasPrefix(degraded(got), "True/Incomplete") {
				t.Errorf("after a write the object is %+v, %v", got, err)
			}
		}})
		stop := start(r, nil, observe.Set[*widget]{Field: field, Observers: observers{"a": returns(`{}`, errBoom), "b": returns(`{"b":1}`, nil)}})
		r.Eventually("three failures", func() bool { return r.passes() >= 3 })
		stop()
		if got := kittest.WaitFor(t, r.Cluster, w, nil); configOf(got) != "" || len(r.seen) > 0 || check.Fired() == 0 {
			t.Errorf("stored %s, and the next step saw %q", configOf(got), r.seen)
		}
	})
}

func (r *rig) passes() (n int) {
	for _, span := range r.spans.Ended() {
		if strings.HasPrefix(span.Name(), "reconcile ") {
			n++
		}
	}
	return n
}

func TestASpecEditDuringThePassIsKeptAndObservedAfresh(t *testing.T) {
	r := newRig(t)
	r.source("old", `{"from":"old"}`)
	r.source("new", `{"from":"new"}`)
	w := r.widget("w", "old")
	r.Inject(kittest.Fault{Before: func() {
		_ = r.Client().Patch(t.Context(), w.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"value":"new"}}`)))
	}})
	start(r, nil, fromSource[*widget](inSpec))
	r.settled(w, `{"from":"new"}`)
	if slices.Contains(r.read(&r.seen), `w {"from":"old"}`) {
		t.Errorf("the next step saw %q", r.read(&r.seen))
	}
}

type object = *unstructured.Unstructured

// gadget installs a kind whose field has the given schema, or none, and returns an
// empty object of it.
func (r *rig) gadget(field, schema string) object {
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	root, key, _ := strings.Cut(field, ".")
	properties := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[root].Properties
	if delete(properties, key); schema != "" {
		var props apiextensionsv1.JSONSchemaProps
		expect.NoError(r.T, json.Unmarshal([]byte(schema), &props))
		properties[key] = props
	}
	testenv.InstallCRD(r.T, crd)
	return &unstructured.Unstructured{Object: config{"apiVersion": crd.Spec.Group + "/v1", "kind": "Gadget"}}
}

func (r *rig) startGadget(field, schema, source string) (g object, stop func()) {
	example := r.gadget(field, schema)
	g = example.DeepCopy()
	g.Object["metadata"], g.Object["spec"] = config{"namespace": r.Namespace, "name": "g"}, config{"value": "s"}
	expect.NoError(r.T, r.Client().Create(r.T.Context(), g))
	r.source("s", source)
	return g, start(r, example, fromSource[object](field))
}

func TestAFieldThatTheCRDDropsIsAnErrorUntilTheCRDIsCorrected(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{"all": "", "part": `{"type":"object","properties":{"x":{"type":"integer"}}}`} {
		t.Run(name, func(t *testing.T) {
			inBothFields(t, func(r *rig, t *testing.T, field string) {
				g, _ := r.startGadget(field, schema, `{"x":1,"y":2}`)
				kittest.WaitFor(t, r.Cluster, g, func(g object) bool {
					return strings.Contains(degraded(asWidget(g)), "y from "+field+": give that field x-kubernetes-preserve-unknown-fields")
				})
				writes, passes := len(r.Writes()), r.passes()
				r.Eventually("ten retries", func() bool { return r.passes() > passes+10 })
				if again := r.Writes()[writes:]; len(again) > 5 || len(r.read(&r.seen)) > 0 {
					t.Errorf("ten retries wrote %v, and the next step saw %q", again, r.read(&r.seen))
				}
				r.gadget(field, `{"type":"object","x-kubernetes-preserve-unknown-fields":true}`)
				r.sees(`g {"x":1,"y":2}`)
			})
		})
	}
}

func TestWhatTheCRDKeptOfAFirstConfigurationIsNotGoneOnWith(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		g, stop := r.startGadget(field, `{"type":"object","properties":{"x":{"type":"integer"}}}`, `{"x":1,"y":2}`)
		kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return strings.Contains(degraded(asWidget(g)), "the server drops y") })
		r.source("s", `{"x":`)
		got := kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return strings.Contains(degraded(asWidget(g)), "unexpected end") })
		if stop(); !strings.HasPrefix(degraded(asWidget(got)), "True/Incomplete") || len(r.seen) > 0 || configOf(asWidget(got)) != "" {
			t.Errorf("the condition is %s, and the next step saw %q", degraded(asWidget(got)), r.seen)
		}
	})
}

func TestAStoredValueThatIsNoObjectIsEmptiedOnce(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		example := r.gadget(field, `{"x-kubernetes-preserve-unknown-fields":true}`)
		g := example.DeepCopy()
		g.Object["metadata"], g.Object["spec"] = config{"namespace": r.Namespace, "name": "g"}, config{"value": "absent", "observedConfig": []any{"old"}}
		if field == inStatus {
			unstructured.RemoveNestedField(g.Object, "spec", "observedConfig")
		}
		expect.NoError(t, r.Client().Create(t.Context(), g))
		if field == inStatus {
			expect.NoError(t, r.Client().Status().Patch(t.Context(), g, client.RawPatch(types.MergePatchType, []byte(`{"status":{"observedConfig":["old"]}}`))))
		}
		stop := start(r, example, fromSource[object](field))
		got := kittest.WaitFor(t, r.Cluster, g, func(g object) bool {
			return degraded(asWidget(g)) == healthy && asWidget(g).Status.ObservedGeneration == g.GetGeneration()
		})
		if stop(); configOf(asWidget(got)) != `{}` || !slices.Equal(slices.Compact(r.seen), []string{"g {}"}) {
			t.Errorf("stored %s, and the next step saw %q", configOf(asWidget(got)), r.seen)
		}
		// Under spec: the patch, and the status of each generation.
		if writes, want := r.Writes(), map[string]int{inStatus: 1, inSpec: 3}[field]; len(writes) != want {
			t.Errorf("wrote %v, want %d", writes, want)
		}
	})
}

func TestADefaultInTheSchemaCausesNoFurtherWrite(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		g, stop := r.startGadget(field, `{"type":"object","properties":{"x":{"type":"integer"},"d":{"type":"integer","default":7}}}`, `{"x":1}`)
		kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return asWidget(g).Status.ObservedGeneration == g.GetGeneration() })
		writes, passes := len(r.Writes()), len(r.read(&r.seen))
		r.source("s", `{"x": 1}`)
		r.Eventually("another pass", func() bool { return len(r.read(&r.seen)) > passes })
		stop()
		if seen := slices.Compact(r.read(&r.seen)); len(r.Writes()) > writes || !slices.Equal(seen, []string{`g {"d":7,"x":1}`}) {
			t.Errorf("wrote %v, and the next step saw %q", r.Writes()[writes:], seen)
		}
	})
}

func (r *rig) wantUnpublished(secret string) {
	r.T.Helper()
	published := append(r.read(&r.log), r.events())
	for _, span := range r.spans.Ended() {
		published = append(published, fmt.Sprintf("%+v", tracetest.SpanStubFromReadOnlySpan(span).Events), span.Status().Description)
		for _, attribute := range span.Attributes() {
			published = append(published, fmt.Sprint(attribute.Value.AsInterface()))
		}
	}
	for _, text := range published {
		if strings.Contains(text, secret) {
			r.T.Errorf("a value is in %q", text)
		}
	}
}

func TestNoValueReachesAnEventALogOrASpan(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		const secret = "hunter2"
		r.source("s", `{"password":"`+secret+`"}`)
		w, set := r.widget("w", "s"), fromSource[*widget](field)
		for name, fail := range map[string]func(string) error{
			"parses": func(value string) error { _, err := strconv.Atoi(value + "-unseen"); return err },
			"prints": func(value string) error { return fmt.Errorf("bad password %s", value) },
			"panics": func(value string) error { panic(value) },
		} {
			set.Observers[name] = func(_ context.Context, _ *request, previous config) (config, error) {
				if previous["broken"] == nil {
					return nil, nil
				}
				return nil, fail(secret)
			}
		}
		stop := start(r, nil, set)
		r.settled(w, `{"password":"`+secret+`"}`)
		r.source("s", `{"password":"`+secret+`","broken":true}`)
		r.sees(`w {"broken":true,"password":"` + secret + `"}`)
		r.source("s", `{"password":"`+secret+`","broken":1}`)
		r.Eventually("both events", func() bool {
			return strings.Contains(r.events(), "bad password") && strings.Contains(r.events(), "added password")
		})
		stop()
		r.wantUnpublished(secret)
		r.wantUnpublished("unseen")
	})
}

func TestAValueThatTheServerRefusesIsReportedByItsPathAlone(t *testing.T) {
	inBothFields(t, func(r *rig, t *testing.T, field string) {
		g, stop := r.startGadget(field, `{"type":"object","properties":{"mode":{"type":"string","enum":["fast"]}}}`, `{"mode":"hunter2"}`)
		kittest.WaitFor(t, r.Cluster, g, func(g object) bool {
			return strings.HasPrefix(degraded(asWidget(g)), "True/NotStored") && strings.Contains(degraded(asWidget(g)), "observedConfig.mode")
		})
		r.Eventually("a warning", func() bool { return strings.Contains(r.events(), "observedConfig.mode") })
		stop()
		r.wantUnpublished("hunter2")
	})
}

func TestARefusedValueAtAKnownPathIsReportedToo(t *testing.T) {
	r := newRig(t)
	g, _ := r.startGadget(inStatus, `{"type":"object","properties":{"mode":{"type":"string","enum":["fast"]}}}`, `{"mode":"fast"}`)
	kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return degraded(asWidget(g)) == healthy })
	r.source("s", `{"mode":"slow"}`)
	kittest.WaitFor(t, r.Cluster, g, func(g object) bool {
		w := asWidget(g)
		return strings.HasPrefix(degraded(w), "True/NotStored") && meta.IsStatusConditionFalse(w.Status.Conditions, "Ready")
	})
}

func TestANewCauseOfAnObserversFailureGetsAnEventOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.widget("a", "s")
	start(r, nil, fromSource[*widget](inStatus))
	for _, cause := range []string{"x", "y"} {
		r.source("s", cause)
		r.Eventually("an event names the cause", func() bool { return strings.Contains(r.events(), "invalid character '"+cause) })
	}
}
