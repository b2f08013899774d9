package apply_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	deployment = `{apiVersion: apps/v1, kind: Deployment, spec: {paused: false, selector: {matchLabels: {app: a}}, template: {
  metadata: {labels: {app: a}}, spec: {tolerations: [{key: a, operator: Exists}], imagePullSecrets: [], containers: [{
  name: main, image: app, args: [], securityContext: {}, resources: {limits: {cpu: 0.5, memory: 1024Mi}},
  ports: [{containerPort: 53, name: tcp}, {containerPort: 53, name: udp, protocol: UDP}],
  env: [{name: A, value: ""}, {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}]}}}}`
	service = `{apiVersion: v1, kind: Service, metadata: {finalizers: [a.io/mine]}, spec: {selector: {app: a}, ports: [{name: a, port: 80}]}}`
	secret  = `{apiVersion: v1, kind: Secret, stringData: {a: "1", empty: ""}}`
	role    = `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`
	widget  = `{apiVersion: test.ctrlkit.dev/v1, kind: Widget, spec: {observedConfig: {nested: {only: 1}, list: [1]}}}`

	pod       = "/spec/template/spec"
	container = pod + "/containers/0"
)

type bed struct {
	*kittest.Cluster
	apply.Writer
	t         *testing.T
	namespace string
}

func newBed(t *testing.T) bed {
	c, namespace := testenv.New(t)
	counted, err := client.New(c.Config(), client.Options{})
	expect.NoError(t, err)
	return bed{c, apply.Writer{Client: counted, Reader: counted, Manager: "us"}, t, namespace}
}

func (b bed) body(name, manifest string) *unstructured.Unstructured {
	obj := parse(b.t, manifest)
	obj.SetNamespace(b.namespace)
	obj.SetName(name)
	return sealed(b.t, obj)
}

func (b bed) create(body *unstructured.Unstructured) *unstructured.Unstructured {
	b.t.Helper()
	live, created, err := b.Create(b.t.Context(), body)
	if err != nil || !created {
		b.t.Fatalf("created=%t, %v", created, err)
	}
	return live
}

func TestMatchesTellsDriftFromWhatOthersMayDo(t *testing.T) {
	b := newBed(t)
	set := func(path, value string) string { return `[{"op":"add","path":"` + path + `","value":` + value + `}]` }
	remove := func(path string) string { return `[{"op":"remove","path":"` + path + `"}]` }
	for name, c := range map[string]struct {
		manifest, patch string
		drift           bool
	}{
		"replicas-left-unset":  {deployment, set("/spec/replicas", "5"), false},
		"label-added":          {deployment, set("/spec/template/metadata/labels/more", `"x"`), false},
		"sidecar-added":        {deployment, set(container, `{"name":"side","image":"x"}`), false},
		"empty-struct-filled":  {deployment, set(container+"/securityContext/runAsUser", "1"), false},
		"empty-keyed-list":     {deployment, set(pod+"/imagePullSecrets", `[{"name":"x"}]`), false},
		"empty-atomic-list":    {deployment, set(container+"/args", `["x"]`), true},
		"image-changed":        {deployment, set(container+"/image", `"x"`), true},
		"false-made-true":      {deployment, set("/spec/paused", "true"), true},
		"empty-value-set":      {deployment, set(container+"/env/0/value", `"x"`), true},
		"quantity-changed":     {deployment, set(container+"/resources/limits/cpu", `"1"`), true},
		"limits-removed":       {deployment, remove(container + "/resources/limits"), true},
		"defaulted-port-gone":  {deployment, remove(container + "/ports/0"), true},
		"explicit-port-gone":   {deployment, remove(container + "/ports/1"), true},
		"variables-reordered":  {deployment, `[{"op":"move","from":"` + container + `/env/0","path":"` + container + `/env/1"}]`, true},
		"atomic-item-widened":  {deployment, set(pod+"/tolerations/0/effect", `"NoSchedule"`), true},
		"port-added":           {service, set("/spec/ports/-", `{"name":"b","port":81}`), false},
		"finalizer-added":      {service, set("/metadata/finalizers/0", `"a.io/theirs"`), false},
		"finalizer-removed":    {service, remove("/metadata/finalizers"), true},
		"selector-narrowed":    {service, set("/spec/selector/more", `"x"`), true},
		"rule-added":           {role, set("/rules/-", `{"apiGroups":[""],"resources":["secrets"],"verbs":["get"]}`), true},
		"secret-key-added":     {secret, set("/data/b", `"eA=="`), false},
		"secret-key-removed":   {secret, remove("/data/empty"), true},
		"digest-removed":       {secret, remove("/metadata/annotations"), true},
		"schemaless-added":     {widget, set("/spec/observedConfig/nested/more", "2"), false},
		"schemaless-changed":   {widget, set("/spec/observedConfig/nested/only", "2"), true},
		"schemaless-removed":   {widget, remove("/spec/observedConfig/nested/only"), true},
		"managed-fields-wiped": {deployment, set("/metadata/managedFields", "[{}]"), true},
	} {
		body := b.body(name, c.manifest)
		live := b.create(body)
		if !apply.Matches(body, live, b.Manager) {
			t.Errorf("%s: it does not match as created", name)
		}
		expect.NoError(t, b.Cluster.Client().Patch(t.Context(), live, client.RawPatch(types.JSONPatchType, []byte(c.patch))))
		if apply.Matches(body, live, b.Manager) == c.drift {
			t.Errorf("%s: Matches is %t", name, c.drift)
		}
		live, err := b.Update(t.Context(), body, live)
		expect.NoError(t, err)
		if !apply.Matches(body, live, b.Manager) {
			t.Errorf("%s: it does not match once repaired", name)
		}
	}
}

func TestASecretsValuesAreComparedThoughTheDigestLacksThem(t *testing.T) {
	b := newBed(t)
	body := b.body("a", secret)
	live := b.create(body)
	changed := b.body("a", `{apiVersion: v1, kind: Secret, stringData: {a: "2", empty: ""}}`)
	if apply.Matches(changed, live, b.Manager) {
		t.Error("a new value is taken for no change")
	}
	// Applying stringData changes data without taking it from its manager.
	expect.NoError(t, b.Cluster.Client().Patch(t.Context(), live, client.RawPatch(types.ApplyPatchType, []byte(`{apiVersion: v1, kind: Secret, stringData: {a: "3"}}`)), client.FieldOwner("them")))
	if apply.Matches(body, live, b.Manager) {
		t.Error("an overwritten value is taken for no drift")
	}
}

func TestARewrittenValueIsNoDriftUnlessManagedFieldsAreMissing(t *testing.T) {
	b := newBed(t)
	body := b.body("a", deployment)
	live := b.create(body)
	// As a mutating webhook does, after the server has recorded the managers.
	expect.NoError(t, unstructured.SetNestedField(live.Object, "rewritten", "spec", "template", "metadata", "labels", "app"))
	if !apply.Matches(body, live, b.Manager) {
		t.Error("every restart would apply it again")
	}
	if live.SetManagedFields(nil); apply.Matches(body, live, b.Manager) {
		t.Error("with nothing but values to go by, a changed one is missed")
	}
}
