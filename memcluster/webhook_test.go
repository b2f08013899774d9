package memcluster_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var (
	mutatingHooks   = clusterScoped("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
	validatingHooks = clusterScoped("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
)

// serveTLS serves a handler on loopback, and returns the clientConfig of a path on it.
func (a *api) serveTLS(handler http.Handler) func(path string) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	a.Cleanup(server.Close)
	ca := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return func(path string) string { return fmt.Sprintf(`{url: "%s/%s", caBundle: %s}`, server.URL, path, ca) }
}

// hooks is a server of admission webhooks that act only in the test's namespace.
type hooks struct {
	api *api
	at  func(path string) string

	mu       sync.Mutex
	handlers map[string]admitFunc
	names    []string
	reviews  []*admissionv1.AdmissionRequest
}

type admitFunc func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse

// hook is a webhook. settings holds the YAML fields that differ from the usual ones.
type hook struct {
	name, settings string
	admit          admitFunc // nil: it answers with status 500
}

func (a *api) hooks() *hooks {
	h := &hooks{api: a, handlers: map[string]admitFunc{}}
	h.at = a.serveTLS(h)
	return h
}

func (h *hooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	err := json.NewDecoder(r.Body).Decode(&review)
	name := strings.TrimPrefix(r.URL.Path, "/")
	h.mu.Lock()
	admit := h.handlers[name]
	h.names, h.reviews = append(h.names, name), append(h.reviews, review.Request)
	h.mu.Unlock()
	if err != nil || admit == nil {
		http.Error(w, "broken", http.StatusInternalServerError)
		return
	}
	review.Response = admit(review.Request)
	review.Response.UID = review.Request.UID
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the caller reports a broken answer
}

func rule(operations, group, version, resources string) string {
	return fmt.Sprintf(`rules: [{operations: [%s], apiGroups: [%q], apiVersions: [%q], resources: [%s]}]`, operations, group, version, resources)
}

// install returns once the configuration is in force, which a last webhook on Leases shows.
func (h *hooks) install(configurations resource, name string, list ...hook) {
	a := h.api
	a.Helper()
	probe := "probe-" + name
	var webhooks []any
	for _, each := range append(list, hook{probe, rule("CREATE", "coordination.k8s.io", "v1", "leases"), allow}) {
		h.mu.Lock()
		h.handlers[each.name] = each.admit
		h.mu.Unlock()
		settings := decoded(a.fromYAML(`{name: %s.test.dev, clientConfig: %s, sideEffects: None, admissionReviewVersions: [v1], %s,
			namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}}`, each.name, h.at(each.name), rule(`"*"`, "", "v1", "configmaps"), a.namespace))
		expect.NoError(a, json.Unmarshal([]byte(a.fromYAML("{%s}", each.settings)), new(settings.(map[string]any))))
		webhooks = append(webhooks, settings)
	}
	data, err := json.Marshal(webhooks)
	expect.NoError(a, err)
	name = a.namespace + "-" + name
	a.unrecorded("POST", configurations.path, "application/json", a.manifest(configurations, name, `{webhooks: %s}`, data)).is(201)
	a.Cleanup(func() { a.unrecorded("DELETE", configurations.at(name), "", "").is(200) })
	expect.Eventually(a, "the webhooks are in force", func() bool {
		a.unrecorded("POST", leases.at("?dryRun=All"), "application/json", a.manifest(leases, "probe", `{}`)).is(201)
		names, _ := h.take()
		return slices.Contains(names, probe)
	})
}

func (h *hooks) take() (names []string, reviews []*admissionv1.AdmissionRequest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	names, reviews, h.names, h.reviews = h.names, h.reviews, nil, nil
	return names, reviews
}

// called expects these calls since the last look, and has what they were sent compared.
func (h *hooks) called(want ...string) {
	h.api.Helper()
	names, reviews := h.take()
	if !slices.Equal(names, want) {
		h.api.Fatalf("the webhooks called were %v, want %v", names, want)
	}
	for i, review := range reviews {
		objects := [][]byte{review.Object.Raw, review.OldObject.Raw}
		review.UID, review.UserInfo.Extra, review.Object.Raw, review.OldObject.Raw = "", nil, nil, nil
		data, err := json.Marshal(map[string]any{"review": review})
		expect.NoError(h.api, err)
		for _, part := range append(objects, data) {
			h.api.record(answer{request: "REVIEW by " + names[i], code: http.StatusOK, data: part})
		}
	}
}

func allow(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true}
}

func deny(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: "not today"}}
}

func add(path, value string) admitFunc {
	return func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		patch := fmt.Appendf(nil, `[{"op": "add", "path": %q, "value": %s}]`, path, value)
		return &admissionv1.AdmissionResponse{Allowed: true, Patch: patch, PatchType: new(admissionv1.PatchTypeJSONPatch)}
	}
}

func TestWebhooksSeeEveryWriteInOrder(t *testing.T) {
	conform(t, func(a *api) {
		h := a.hooks()
		const writes = `"CREATE", "UPDATE"`
		h.install(validatingHooks, "c", hook{"judge", "", allow})
		h.install(mutatingHooks, "b", hook{"second", rule(writes, "", "v1", "configmaps"), add("/data/by", `"second"`)})
		h.install(mutatingHooks, "a", hook{"first", rule(writes, "", "v1", "configmaps"), add("/data/by", `"first"`)})

		a.create(configMaps, `{metadata: {name: x}, data: {a: b}}`).is(201).has("data.by", "second")
		h.called("first", "second", "judge")
		a.merge(configMaps, "x?dryRun=All", `{data: {a: c}}`).is(200)
		h.called("first", "second", "judge")
		a.apply(configMaps, "x", "us", `{data: {d: e}}`).is(200).has("data.a", "b")
		h.called("first", "second", "judge")
		a.create(configMaps, `{metadata: {name: z}, data: {a/b: c}}`).is(422)
		h.called("first", "second")
		a.delete(configMaps, "x").is(200)
		h.called("judge")
	})
}

func TestAWebhookIsCalledAgainIfItAsks(t *testing.T) {
	conform(t, func(a *api) {
		h := a.hooks()
		h.install(mutatingHooks, "a", hook{"again", "reinvocationPolicy: IfNeeded", add("/data/a", `"1"`)}, hook{"once", "", add("/data/a", `"2"`)})
		a.create(configMaps, `{metadata: {name: x}, data: {a: "0"}}`).is(201).has("data.a", "1")
		h.called("again", "once", "again")
	})
}

func TestWebhooksAreChosenByRulesSelectorsAndConditions(t *testing.T) {
	conform(t, func(a *api) {
		h := a.hooks()
		h.install(mutatingHooks, "a",
			hook{"labelled", "objectSelector: {matchLabels: {a: b}}", allow},
			hook{"named", `matchConditions: [{name: c, expression: "object.metadata.name == 'named'"}]`, allow},
			hook{"elsewhere", "namespaceSelector: {matchLabels: {no-such: label}}", deny},
			hook{"status", rule("UPDATE", "test.ctrlkit.dev", "v1", "widgets/status"), allow},
			hook{"scale", rule("UPDATE", "apps", "v1", "deployments/scale"), add("/spec/replicas", "7")},
			hook{"beta", rule("CREATE", "test.ctrlkit.dev", "v1beta1", "gadgets"), allow},
			hook{"exact", "matchPolicy: Exact, " + rule("CREATE", "test.ctrlkit.dev", "v1beta1", "gadgets"), deny})
		a.create(configMaps, `{metadata: {name: plain}}`).is(201)
		h.called()
		a.create(configMaps, `{metadata: {name: named, labels: {a: b}}}`).is(201)
		h.called("labelled", "named")
		a.create(widgets, `{metadata: {name: x}}`).is(201)
		a.merge(widgets, "x/status", `{status: {observedGeneration: 1}}`).is(200)
		h.called("status")
		a.create(gadgets, `{metadata: {name: x}}`).is(201)
		h.called("beta")
		a.unrecorded("POST", deployments.path, "application/json", a.manifest(deployments, "x", `{spec: {replicas: 1, %s}}`, workload)).is(201)
		a.merge(deployments, "x/scale", `{spec: {replicas: 2}}`).is(200).has("spec.replicas", "7")
	})
}

func TestAWebhookDeniesWarnsOrFailsByItsPolicy(t *testing.T) {
	conform(t, func(a *api) {
		h := a.hooks()
		only := func(label string) string { return "objectSelector: {matchLabels: {is: " + label + "}}" }
		h.install(validatingHooks, "a",
			hook{"denies", only("denied"), deny},
			hook{"closed", only("closed"), nil},
			hook{"open", "failurePolicy: Ignore, " + only("open"), nil},
			hook{"patches", only("patched"), add("/data", "{}")},
			hook{"distrusted", only("distrusted") + ", clientConfig: " + strings.Split(h.at("distrusted"), ",")[0] + "}", allow},
			hook{"warns", only("warned"), func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
				return &admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"one", "two"}}
			}})
		create := func(label string) answer {
			return a.create(configMaps, `{metadata: {name: %s, labels: {is: %[1]s}}}`, label)
		}
		create("denied").is(403).says(`admission webhook "denies.test.dev" denied the request: not today`)
		create("closed").is(500).says(`failed calling webhook "closed.test.dev"`)
		create("patched").is(500)
		create("distrusted").is(500).says("certificate")
		create("open").is(201)
		if got := create("warned").is(201); got.warnings != 2 {
			a.Errorf("got %d warnings, want 2", got.warnings)
		}
		a.get(configMaps, "").has("items.metadata.name", "[open warned]")
	})
}

func TestAWriteDuringAWebhookIsNotLost(t *testing.T) {
	conform(t, func(a *api) {
		a.create(configMaps, `{metadata: {name: x}}`).is(201)
		h := a.hooks()
		var once sync.Once
		h.install(validatingHooks, "a", hook{"meddles", "objectSelector: {matchLabels: {a: b}}", func(r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			once.Do(func() { a.unrecorded("PATCH", configMaps.at("x"), mergePatch, `{"data": {"by": "webhook"}}`) })
			return allow(r)
		}})
		a.merge(configMaps, "x", `{metadata: {labels: {a: b}}}`).is(200).has("data.by", "webhook")
	})
}

// convertSizes calls spec.size of v1 spec.length in v2.
func convertSizes(w http.ResponseWriter, r *http.Request) {
	var review map[string]any
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	request := review["request"].(map[string]any)
	from, to, status := "size", "length", "Success"
	if strings.HasSuffix(request["desiredAPIVersion"].(string), "/v1") {
		from, to = to, from
	}
	for _, item := range request["objects"].([]any) {
		obj := item.(map[string]any)
		obj["apiVersion"] = request["desiredAPIVersion"]
		if spec, ok := obj["spec"].(map[string]any); ok && spec[from] != nil {
			obj["spec"] = map[string]any{to: spec[from]}
			if spec[from] == 13.0 {
				status = "Failure"
			}
		}
	}
	review["response"] = map[string]any{"uid": request["uid"], "convertedObjects": request["objects"], "result": map[string]any{"status": status, "message": "unlucky"}}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the caller reports a broken answer
}

func TestAConversionWebhookServesTheOtherVersions(t *testing.T) {
	conform(t, func(a *api) {
		group := a.namespace + ".convert.dev"
		const version = `{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s: {type: integer}}}}}}}`
		at := a.serveTLS(http.HandlerFunc(convertSizes))
		a.unrecorded("POST", definitions.path, "application/json", a.manifest(definitions, "ropes."+group,
			`{spec: {group: %s, scope: Namespaced, names: {kind: Rope, plural: ropes}, versions: [%s, %s], conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}}}`,
			group, fmt.Sprintf(version, "v1", true, "size"), fmt.Sprintf(version, "v2", false, "length"), at("convert"))).is(201)
		// A real collector cannot go on while it fails to list a kind.
		a.Cleanup(func() {
			a.unrecorded("PATCH", definitions.at("ropes."+group), mergePatch, `{"spec": {"conversion": {"strategy": "None", "webhook": null}}}`).is(200)
		})
		v1, v2 := namespaced(group+"/v1", "Rope", "ropes"), namespaced(group+"/v2", "Rope", "ropes")
		a.await(v2, "", found)

		first := a.create(v2, `{metadata: {name: x}, spec: {length: 1}}`).is(201).has("spec.length", "1")
		w := a.watch(v2, "resourceVersion=%s", first.version())
		a.get(v1, "x").has("spec.size", "1")
		a.merge(v1, "x", `{spec: {size: 2}}`).is(200)
		w.next("MODIFIED", "x").has("object.spec.length", "2")
		a.apply(v2, "x", "us", `{spec: {length: 3}}`).is(409)
		a.apply(v2, "x", "us&force=true", `{spec: {length: 3}}`).is(200)
		a.get(v2, "").has("items.spec.length", "[3]")
		a.create(v2, `{metadata: {name: z}, spec: {length: 13}}`).is(500).says("unlucky")
		a.delete(v2, "x").is(200)
	})
}
