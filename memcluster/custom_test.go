package memcluster_test

import (
	"fmt"
	"testing"
)

const (
	anySchema = `{type: object, x-kubernetes-preserve-unknown-fields: true}`
	thingCRD  = `{metadata: {name: things.%[1]s}, spec: {group: %[1]s, scope: Namespaced, names: {kind: Thing, plural: things},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: %[2]s}}]}}`
)

// define creates a CRD in a group of the test's own, and returns its objects and its name.
func (a *api) define(schema string) (resource, string) {
	a.Helper()
	group := a.namespace + ".ctrlkit.dev"
	a.create(definitions, thingCRD, group, schema).is(201)
	a.await(definitions, "things."+group, where("status.conditions.status", "[True True]")).has("status.acceptedNames.listKind", "ThingList")
	things := namespaced(group+"/v1", "Thing", "things")
	a.await(things, "", found)
	return things, "things." + group
}

func (a *api) redefine(crd, schema string) {
	a.Helper()
	a.patch(definitions, crd, jsonPatch, `[{op: replace, path: /spec/versions/0/schema/openAPIV3Schema, value: %s}]`, schema).is(200).has(generation, "2")
}

func TestCustomResourcesArePrunedAndDefaulted(t *testing.T) {
	conform(t, func(a *api) {
		a.create(gadgets, `{metadata: {name: x, stray: 1}, stray: 1, spec: {stray: 1, color: null, note: null, ports: [{name: web}], extra: {any: {thing: 1.5}},
			template: {apiVersion: v1, kind: Pod, metadata: {stray: 1, labels: {a: b}}}}}`).is(201).
			has("stray", "").has("spec", "map[extra:map[any:map[thing:1.5]] note:<nil> ports:[map[name:web protocol:TCP]] replicas:1 template:map[apiVersion:v1 kind:Pod metadata:map[labels:map[a:b]]]]")
		a.merge(gadgets, "x", `{spec: {replicas: null, stray: 2}}`).is(200).has("spec.replicas", "1").has(generation, "1")
		a.apply(gadgets, "y", "us", `{spec: {ports: [{name: web, target: 80}]}}`).is(201).has("spec.ports.protocol", "[TCP]")
		a.apply(gadgets, "y", "us", `{spec: {stray: 1}}`).is(500).says("field not declared in schema")
	})
}

func TestCustomResourcesAreValidated(t *testing.T) {
	conform(t, func(a *api) {
		for _, c := range []struct{ spec, field string }{
			{`{color: pink}`, "spec.color"},
			{`{replicas: many}`, "spec.replicas"},
			{`{replicas: -1}`, "spec.replicas"},
			{`{limit: -1}`, "spec.limit"},
			{`{replicas: 3, limit: 2}`, "too many replicas"},
			{`{tags: [a, a]}`, "spec.tags[1]"},
			{`{ports: [{target: 1}]}`, "spec.ports[0].name"},
			{`{template: {apiVersion: v1}}`, "spec.template.kind"},
		} {
			a.create(gadgets, `{metadata: {name: x}, spec: %s}`, c.spec).is(422).says(c.field)
		}
		a.create(gadgets, `{metadata: {name: x}, spec: {serial: first}}`).is(201)
		a.merge(gadgets, "x", `{spec: {serial: second}}`).is(422).says("serial is immutable")
		a.merge(gadgets, "x/status", `{status: {phase: Lost}}`).is(422).says("status.phase")
		a.patch(gadgets, "x", strategicPatch, `{}`).is(415)
	})
}

func TestVersionsOfACustomResourceShareTheirObjects(t *testing.T) {
	conform(t, func(a *api) {
		created := a.apply(betaGadgets, "x", "old", `{spec: {color: red}}`).is(201).has("apiVersion", betaGadgets.apiVersion)
		w := a.watch(betaGadgets, "resourceVersion=%s", created.version())
		a.get(gadgets, "x").has("apiVersion", gadgets.apiVersion).has("metadata.uid", created.uid())
		a.apply(gadgets, "x", "new", `{spec: {color: blue}}`).is(409)
		a.apply(gadgets, "x", "new", `{spec: {limit: 3}}`).is(200)
		w.next("MODIFIED", "x").has("object.apiVersion", betaGadgets.apiVersion)
		a.apply(gadgets, "x", "old", `{}`).is(200).has("spec.color", "")
		a.get(betaGadgets, "").has("items.apiVersion", "["+betaGadgets.apiVersion+"]")
		a.get(namespaced("test.ctrlkit.dev/v1alpha1", "Gadget", "gadgets"), "").is(404)
	})
}

func TestBadDefinitionsAreRefused(t *testing.T) {
	conform(t, func(a *api) {
		group := a.namespace + ".ctrlkit.dev"
		for _, spec := range []string{
			`{properties: {a: {type: string}}}`,
			`{type: array}`,
			`{type: string, default: 1}`,
			`{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: {type: object, properties: {k: {type: string}}}}`,
			`{type: object, x-kubernetes-validations: [{rule: self.absent == 1}]}`,
		} {
			a.create(definitions, thingCRD, group, fmt.Sprintf(`{type: object, properties: {spec: %s}}`, spec)).is(422).says("properties[spec]")
		}
		a.create(definitions, thingCRD, group, "null").is(422)
		a.create(definitions, thingCRD, "nodot", anySchema).is(422).says("spec.group")
		a.create(definitions, thingCRD, "mine.k8s.io", anySchema).is(422).says("api-approved")

		_, crd := a.define(anySchema)
		a.merge(definitions, crd, `{spec: {scope: Cluster}}`).is(422).says("spec.scope")
		a.patch(definitions, crd, jsonPatch, `[{op: replace, path: /spec/versions/0/name, value: v2}]`).is(422).says("storedVersions")
		a.patch(definitions, crd, jsonPatch, `[{op: replace, path: /spec/versions/0/storage, value: false}]`).is(422).says("storage version")
	})
}

func TestADeletedDefinitionWaitsForItsObjects(t *testing.T) {
	conform(t, func(a *api) {
		things, crd := a.define(anySchema)
		a.create(things, `{metadata: {name: free}}`).is(201)
		a.create(things, `{metadata: {name: held, finalizers: [a.dev/hold]}}`).is(201)
		w := a.watch(things, "")
		a.only = []string{finalizers, generation}
		a.delete(definitions, crd).is(200).has(finalizers, "[customresourcecleanup.apiextensions.k8s.io]")
		a.await(things, "free", gone)
		a.await(things, "held", where(generation, "2"))
		a.create(things, `{metadata: {name: late}}`).is(403)
		a.merge(things, "held", `{metadata: {finalizers: null}}`).is(200)
		a.await(definitions, crd, gone)
		w.ends()
		if got := a.unrecorded("GET", things.path, "", ""); !gone(got) {
			a.Errorf("the kind is still served: %d", got.code)
		}
	})
}

func TestScaleReadsAndWritesReplicas(t *testing.T) {
	conform(t, func(a *api) {
		a.create(gadgets, `{metadata: {name: x}, spec: {replicas: 2}}`).is(201)
		a.merge(gadgets, "x/status", `{status: {selector: app=x}}`).is(200)
		a.create(deployments, `{metadata: {name: x}, spec: {replicas: 2, %s}}`, workload).is(201)
		for _, r := range []resource{gadgets, deployments} {
			scales := resource{r.path, "autoscaling/v1", "Scale"}
			old := a.get(scales, "x/scale").is(200).has("spec.replicas", "2").has("status.selector", "app=x")
			a.update(scales, "x/scale", `{spec: {replicas: 3}}`).is(200)
			a.update(scales, "x/scale", `{metadata: {resourceVersion: %q}, spec: {replicas: 4}}`, old.version()).is(409)
			a.merge(scales, "x/scale", `{spec: {replicas: 0}}`).is(200)
			a.get(r, "x").has("spec.replicas", "0").has(generation, "3")
			a.get(scales, "absent/scale").is(404)
		}
	})
}

func TestAnApplyThatEmptiesAMapLeavesANullThatIsInvalid(t *testing.T) {
	conform(t, func(a *api) {
		a.create(widgets, `{metadata: {name: x}}`).is(201)
		a.apply(widgets, "x/status", "us", `{status: {value: v}}`).is(200)
		a.apply(widgets, "x/status", "us", `{status: {}}`).is(422).says("null")
	})
}
