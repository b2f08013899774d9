package memcluster_test

import (
	"strings"
	"testing"
)

const (
	ours       = `{metadata: {finalizers: [a.dev/ours]}}`
	finalizers = "metadata.finalizers"
	generation = "metadata.generation"
)

// TestFinalizerRules holds what a controller that owns a finalizer has to know of the server.
func TestFinalizerRules(t *testing.T) {
	t.Parallel()
	deleted := func(a *api, r resource) answer {
		old := a.create(r, `{metadata: {name: x}}`).is(201)
		a.delete(r, "x").is(200).has("kind", "Status").has("details.uid", old.uid())
		return old
	}
	rules := map[string]func(*api, resource){
		"an apply creates a deleted object again": func(a *api, r resource) {
			old := deleted(a, r)
			if a.apply(r, "x", "us", ours).is(201).uid() == old.uid() {
				a.Error("the new object has the old UID")
			}
		},
		"a resourceVersion in the apply does not prevent that": func(a *api, r resource) {
			a.apply(r, "x", "us", `{metadata: {resourceVersion: %q, finalizers: [a.dev/ours]}}`, deleted(a, r).version()).is(201)
		},
		"a UID in the apply makes it a conflict": func(a *api, r resource) {
			a.apply(r, "x", "us", `{metadata: {uid: %q, finalizers: [a.dev/ours]}}`, deleted(a, r).uid()).is(409)
			a.get(r, "x").is(404)
		},
		"an apply with the UID of a predecessor is invalid": func(a *api, r resource) {
			old := deleted(a, r)
			namesake := a.create(r, `{metadata: {name: x}}`).is(201)
			a.apply(r, "x", "us", `{metadata: {uid: %q, finalizers: [a.dev/ours]}}`, old.uid()).is(422).says("metadata.uid")
			a.get(r, "x").has("metadata.resourceVersion", namesake.version())
		},
		"applying the whole list co-owns the entries of others": func(a *api, r resource) {
			a.apply(r, "x", "them", `{metadata: {finalizers: [a.dev/theirs]}}`).is(201)
			a.apply(r, "x", "us", `{metadata: {finalizers: [a.dev/theirs, a.dev/ours]}}`).is(200)
			a.apply(r, "x", "them", `{}`).is(200).has(finalizers, "[a.dev/theirs a.dev/ours]")
		},
		"a second finalizer under one manager removes the first": func(a *api, r resource) {
			a.apply(r, "x", "us", ours).is(201)
			a.apply(r, "x", "us", `{metadata: {finalizers: [a.dev/second]}}`).is(200).has(finalizers, "[a.dev/second]")
		},
		"an apply cannot withdraw an entry from a manifest": func(a *api, r resource) {
			a.create(r, `{metadata: {name: x, finalizers: [a.dev/ours]}}`).is(201)
			a.apply(r, "x", "us", ours).is(200)
			a.apply(r, "x", "us", `{}`).is(200).has(finalizers, "[a.dev/ours]")
		},
		"a terminating object takes no new finalizer": func(a *api, r resource) {
			a.apply(r, "x", "us", ours).is(201)
			a.delete(r, "x").is(200).has("kind", r.kind)
			a.apply(r, "x", "late", `{metadata: {finalizers: [a.dev/late]}}`).is(422).says("no new finalizers")
		},
		"a field manager has at most 128 bytes": func(a *api, r resource) {
			a.apply(r, "x", strings.Repeat("m", 129), ours).is(422)
			a.apply(r, "x", strings.Repeat("m", 128), ours).is(201)
		},
		"only a custom resource takes a finalizer with no domain": func(a *api, r resource) {
			a.create(r, `{metadata: {name: x, finalizers: [bare]}}`).is(map[resource]int{widgets: 201, configMaps: 422}[r])
		},
		"a failed test in a JSON patch is invalid, not a conflict": func(a *api, r resource) {
			a.apply(r, "x", "us", ours).is(201)
			a.patch(r, "x", jsonPatch, `[{op: test, path: /metadata/finalizers/0, value: other}, {op: remove, path: /metadata/finalizers/0}]`).
				is(422).has("message", "the server rejected our request due to an error in our request")
		},
		"a delete raises the generation if there is one": func(a *api, r resource) {
			a.apply(r, "x", "us", ours).is(201)
			first := a.delete(r, "x").is(200).has(generation, map[resource]string{widgets: "2"}[r])
			a.delete(r, "x").is(200).has("metadata.resourceVersion", first.version())
		},
		"removing the last finalizer answers with the old version": func(a *api, r resource) {
			a.apply(r, "x", "us", ours).is(201)
			marked := a.delete(r, "x").is(200)
			w := a.watch(r, "resourceVersion=%s", marked.version())
			a.merge(r, "x", `{metadata: {finalizers: null}}`).is(200).has("metadata.resourceVersion", marked.version()).has(finalizers, "")
			a.get(r, "x").is(404)
			w.next("DELETED", "x").has("object."+finalizers, "[a.dev/ours]")
		},
		"a repeated finalizer survives the apply of another manager": func(a *api, r resource) {
			a.create(r, `{metadata: {name: x, finalizers: [a.dev/twice, a.dev/twice]}}`).is(201)
			a.apply(r, "x", "us", ours).is(200).has(finalizers, "[a.dev/twice a.dev/twice a.dev/ours]")
		},
		"an update without finalizers removes them": func(a *api, r resource) {
			held := a.apply(r, "x", "us", ours).is(201)
			a.update(r, "x", `{metadata: {resourceVersion: %q}}`, held.version()).is(200).has(finalizers, "").has(generation, held.field(generation))
		},
		"an apply with a stale version conflicts if the object exists and creates it if not": func(a *api, r resource) {
			stale := a.create(r, `{metadata: {name: x}}`).is(201).version()
			a.merge(r, "x", `{metadata: {labels: {a: b}}}`).is(200)
			a.apply(r, "x", "us", `{metadata: {resourceVersion: %q}}`, stale).is(409)
			a.delete(r, "x").is(200)
			a.apply(r, "x", "us", `{metadata: {resourceVersion: %q}}`, stale).is(201)
		},
		"orphan deletion strips the references and then its own mark": func(a *api, r resource) {
			parent := a.apply(r, "x", "us", ours).is(201)
			a.own("child", "", parent)
			a.awaitCollector(r)
			a.deleteWith(r, "x", `{propagationPolicy: Orphan}`).is(200).has(finalizers, "[a.dev/ours orphan]")
			a.await(r, "x", where(finalizers, "[a.dev/ours]"))
			a.get(configMaps, "child").is(200).has("metadata.ownerReferences", "")
		},
		"foreground deletion takes the children while the parent is held": func(a *api, r resource) {
			parent := a.apply(r, "x", "us", ours).is(201)
			a.own("first", "", parent)
			a.own("second", "", parent)
			a.awaitCollector(r)
			a.deleteWith(r, "x", `{propagationPolicy: Foreground}`).is(200).has(finalizers, "[a.dev/ours foregroundDeletion]")
			a.await(r, "x", where(finalizers, "[a.dev/ours]"))
			a.get(configMaps, "first").is(404)
			a.get(configMaps, "second").is(404)
		},
	}
	for name, rule := range rules {
		for _, r := range []resource{widgets, configMaps} {
			t.Run(name+"/"+r.kind, func(t *testing.T) { conform(t, func(a *api) { rule(a, r) }) })
		}
	}
}

func TestAnObjectThatNoLongerFitsItsSchemaRefusesApplyButTakesAPatch(t *testing.T) {
	conform(t, func(a *api) {
		things, crd := a.define(`{type: object, properties: {spec: {type: object, properties: {size: {type: string}}}}}`)
		a.create(things, `{metadata: {name: x}, spec: {size: large}}`).is(201)
		a.redefine(crd, `{type: object, properties: {spec: {type: object, properties: {size: {type: integer}, new: {type: boolean, default: true}}}}}`)
		a.await(things, "x", where("spec.new", "true"))

		a.apply(things, "x", "us", ours).is(500).says("failed to create typed live object")
		a.only = []string{finalizers, generation, "spec"} // what becomes of managedFields here varies by release
		a.merge(things, "x", ours).is(200).has(finalizers, "[a.dev/ours]").has("spec.size", "large")
		a.merge(things, "x", `{spec: {size: small}}`).is(422)
	})
}

func TestAUIDGuardsNothingInAStatusPatchOfACustomResource(t *testing.T) {
	conform(t, func(a *api) {
		w := a.create(widgets, `{metadata: {name: x}}`).is(201)
		a.merge(widgets, "x/status", `{metadata: {uid: other}, status: {value: v}}`).is(200).has("metadata.uid", w.uid()).has("status.value", "v")
		a.merge(widgets, "x/status", `{metadata: {resourceVersion: %q}, status: {value: w}}`, w.version()).is(409)
	})
}
