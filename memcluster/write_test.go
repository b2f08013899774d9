package memcluster_test

import (
	"fmt"
	"strings"
	"testing"
)

// onBothKinds runs body for a custom and a built-in kind, which a real server treats with different code.
func onBothKinds(t *testing.T, body func(*api, resource)) {
	t.Parallel()
	for _, r := range []resource{widgets, configMaps} {
		t.Run(r.kind, func(t *testing.T) { conform(t, func(a *api) { body(a, r) }) })
	}
}

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		x := a.create(r, `{metadata: {name: x}}`).is(201)
		a.create(r, `{metadata: {name: x}}`).is(409).has("reason", "AlreadyExists")
		a.create(r, `{}`).is(422)
		a.create(r, `{metadata: {name: Not_Valid}}`).is(422)
		a.create(r, `{metadata: {name: z, labels: {a: "not valid"}}}`).is(422)
		a.create(r, `{metadata: {name: z, labels: {a: 1}}}`).is(400)
		a.create(r, `{metadata: {name: z, namespace: other}}`).is(400)
		a.create(r, `{metadata: {name: z, resourceVersion: "5"}}`).is(500)
		a.create(r, `{metadata: {name: z, ownerReferences: [{apiVersion: v1, kind: Pod, name: p}]}}`).is(422)
		a.create(r, `{apiVersion: other/v1, metadata: {name: z}}`).is(400)
		a.create(r, `{metadata: {name: z, annotations: {a: %s}}}`, strings.Repeat("a", 300<<10)).is(422)
		a.do("POST", r.path, "application/json", strings.Repeat(" ", 3<<20+1)).is(413)
		a.do("POST", r.path, "application/json", `{"metadata":`).is(400)
		a.do("POST", r.path, "text/plain", `{}`).is(415)
		a.update(r, "x", `{metadata: {name: z}}`).is(400)
		a.update(r, "absent", `{metadata: {resourceVersion: "1"}}`).is(404)
		a.update(r, "x", `{metadata: {resourceVersion: "1"}}`).is(409)
		a.update(r, "x", `{metadata: {uid: other, resourceVersion: %q}}`, x.version()).is(409)
		a.merge(r, "absent", `{}`).is(404)
		a.merge(r, "x", `{metadata: {name: z}}`).is(400)
		a.merge(r, "x", `{metadata: {labels: 1}}`).is(422)
		a.merge(r, "x", `{metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}}`).is(422)
		a.merge(r, "x?force=true", `{}`).is(422)
		a.merge(r, "x?dryRun=Some", `{}`).is(422)
		a.do("PATCH", r.at("x"), mergePatch, `[`).is(400)
		a.do("PATCH", r.at("x"), jsonPatch, `{}`).is(400)
		a.do("PATCH", r.at("x"), "application/json", `{}`).is(415)
		a.apply(r, "x", "", `{}`).is(422)
		a.apply(r, "x", "us", `{metadata: {managedFields: [{manager: m}]}}`).is(400)
		a.apply(r, "x", "us", `{kind: Other}`).is(400)
		a.deleteWith(r, "x", `{propagationPolicy: Sideways}`).is(422)
		a.deleteWith(r, "x", `{preconditions: {uid: other}}`).is(409)
		a.deleteWith(r, "x", `{preconditions: {resourceVersion: "1"}}`).is(409)
		a.delete(r, "absent").is(404)
		a.get(r, "").has("items.metadata.resourceVersion", "["+x.version()+"]")
		a.deleteWith(r, "x", `{preconditions: {uid: %q, resourceVersion: %q}}`, x.uid(), x.version()).is(200)
	})
}

func TestAWriteThatChangesNothingKeepsItsVersionAndWakesNobody(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		const labelled = `{metadata: {labels: {a: b}}}`
		x := a.apply(r, "x", "us", labelled).is(201)
		w := a.watch(r, "resourceVersion=%s", x.version())
		a.apply(r, "x", "us", labelled).is(200)
		a.merge(r, "x", labelled).is(200)
		a.do("PUT", r.at("x"), "application/json", string(x.data)).is(200).has("metadata.resourceVersion", x.version())
		a.delete(r, "x").is(200)
		w.next("DELETED", "x")
	})
}

func TestADryRunAnswersButStoresNothing(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		const labelled = `{metadata: {labels: {a: b}}}`
		a.do("POST", r.at("?dryRun=All"), "application/json", a.manifest(r, "x", `{}`)).is(201).has("metadata.resourceVersion", "")
		a.apply(r, "x", "us&dryRun=All", labelled).is(201)
		x := a.create(r, `{metadata: {name: x}}`).is(201)
		a.do("POST", r.at("?dryRun=All"), "application/json", a.manifest(r, "x", `{}`)).is(409)
		a.apply(r, "x", "us&dryRun=All", labelled).is(200).has("metadata.labels.a", "b")
		a.merge(r, "x?dryRun=All", labelled).is(200)
		a.update(r, "x?dryRun=All", `{metadata: {resourceVersion: %q, labels: {a: b}}}`, x.version()).is(200)
		a.delete(r, "x?dryRun=All").is(200)
		a.deleteWith(r, "x", `{dryRun: [All], propagationPolicy: Foreground}`).is(200).has(finalizers, "[foregroundDeletion]")
		a.delete(r, "?dryRun=All").is(200)
		a.get(r, "x").is(200).has("metadata.resourceVersion", x.version())
	})
}

func TestUnknownFieldsFollowFieldValidation(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		body := a.manifest(r, "x", `{stray: 1}`)
		a.do("POST", r.at("?fieldValidation=Strict"), "application/json", body).is(400).says(`unknown field "stray"`)
		if got := a.do("POST", r.path, "application/json", body).is(201); got.warnings != 1 {
			a.Errorf("%d warnings, want 1", got.warnings)
		}
		a.merge(r, "x?fieldValidation=Strict", `{stray: 1}`).is(422)
		a.merge(r, "x?fieldValidation=Ignore", `{stray: 1}`).is(200)
	})
}

func TestGeneratedNamesDiffer(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		a.only = []string{"metadata.generateName"}
		names := map[string]bool{}
		for range 3 {
			name := a.create(r, `{metadata: {generateName: %s}}`, strings.Repeat("a", 70)).is(201).field("metadata.name")
			if len(name) != 63 || names[name] {
				a.Errorf("got the name %q after %v", name, names)
			}
			names[name] = true
		}
	})
}

func TestStatusIsWrittenOnlyThroughItsSubresource(t *testing.T) {
	conform(t, func(a *api) {
		a.create(widgets, `{metadata: {name: x}, spec: {value: a}, status: {value: a}}`).is(201).has("status", "").has(generation, "1")
		a.merge(widgets, "x/status", `{metadata: {labels: {a: b}}, spec: {value: b}, status: {value: b}}`).is(200).
			has("spec.value", "a").has("status.value", "b").has("metadata.labels", "").has(generation, "1")
		a.merge(widgets, "x", `{spec: {value: c}, status: {value: c}}`).is(200).has("status.value", "b").has(generation, "2")
		a.apply(widgets, "x/status", "us", `{status: {note: text}}`).is(200).has("status", "map[note:text value:b]")
		a.apply(widgets, "absent/status", "us", `{}`).is(404)
		a.update(widgets, "x/status", `{}`).is(422).says("must be specified for an update")

		a.create(plainWidgets, `{metadata: {name: x}, status: {value: a}}`).is(201).has("status.value", "a")
		a.merge(plainWidgets, "x", `{status: {value: b}}`).is(200).has(generation, "2")
		a.merge(plainWidgets, "x/status", `{status: {value: c}}`).is(404)
		a.create(configMaps, `{metadata: {name: x}}`).is(201)
		a.merge(configMaps, "x/status", `{}`).is(404)
	})
}

func TestApplyTracksOwnersAndReportsConflicts(t *testing.T) {
	conform(t, func(a *api) {
		a.apply(gadgets, "x", "one", `{spec: {color: red, tags: [a], args: [a], ports: [{name: a}]}}`).is(201)
		a.apply(gadgets, "x", "two", `{spec: {tags: [b], ports: [{name: b}]}}`).is(200).has("spec.tags", "[a b]").has("spec.ports.name", "[a b]")
		a.apply(gadgets, "x", "two", `{spec: {args: [b]}}`).is(409).has("details.causes.field", "[.spec.args]")
		a.apply(gadgets, "x", "two&force=true", `{spec: {args: [b]}}`).is(200).has("spec.args", "[b]").has("spec.tags", "[a]")
		a.merge(gadgets, "x", `{spec: {color: blue}}`).is(200)
		a.apply(gadgets, "x", "one", `{spec: {color: red}}`).is(409).says(`conflict with "tester"`)
		a.merge(gadgets, "x", `{metadata: {managedFields: [{}]}}`).is(200).has("metadata.managedFields", "")
		a.apply(gadgets, "x", "one", `{spec: {color: red}}`).is(409).says("before-first-apply")
	})
}

func TestAStrategicPatchMergesListsByKey(t *testing.T) {
	conform(t, func(a *api) {
		const images = "spec.template.spec.containers.image"
		a.create(deployments, `{metadata: {name: x}, spec: {%s}}`, workload).is(201)
		a.patch(deployments, "x", strategicPatch, `{spec: {template: {spec: {containers: [{name: d, image: j}]}}}}`).is(200).has(images, "[j i]")
		a.patch(deployments, "x", strategicPatch, `{spec: {template: {spec: {containers: [{name: c, $patch: delete}]}}}}`).is(200).has(images, "[j]")
	})
}

func TestRepeatedOwnerReferencesAreDropped(t *testing.T) {
	conform(t, func(a *api) {
		parent := a.own("parent", "")
		a.own("child", "", parent, parent).has(ownerNames, "[parent]")
	})
}

func TestMalformedBodiesGetTheSameAnswers(t *testing.T) {
	onBothKinds(t, func(a *api, r resource) {
		a.create(r, `{metadata: {name: x}}`).is(201)
		typed := fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": `, r.apiVersion, r.kind)
		for _, body := range []string{
			``, `null`, `[]`, `1`, `{}`, `{"kind": 1}`, `{"kind": null}`, `{"metadata": null}`, typed + `null}`, typed + `1}`, typed + `{"name": 1}}`,
			typed + `{"name": "x", "finalizers": [null]}}`, typed + `{"name": "x", "ownerReferences": [null]}}`, typed + `{"name": "x", "resourceVersion": "soon"}}`,
			`[{"op": "remove", "path": "/metadata"}]`, `[{"op": "guess"}]`, `[null]`,
		} {
			a.do("POST", r.path, "application/json", body)
			a.do("PUT", r.at("x"), "application/json", body)
			for _, patchType := range []string{mergePatch, jsonPatch, strategicPatch, applyPatch} {
				a.do("PATCH", r.at("x?fieldManager=us"), patchType, body)
			}
		}
		a.get(r, "x").is(200)
	})
}

func TestManagedFieldsThatAClientSendsAreValidated(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		const patch = `{metadata: {managedFields: [{manager: %q, operation: Update, apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {"f:data": {"f:a": {}}}}]}}`
		a.create(configMaps, `{metadata: {name: x}, data: {a: b}}`).is(201)
		a.merge(configMaps, "x", patch, "tab\t").is(422)
		a.merge(configMaps, "x", patch, "other").is(200).has("metadata.managedFields.manager", "[other]")
	})
}
