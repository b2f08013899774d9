package memcluster_test

import (
	"fmt"
	"strings"
	"testing"
)

const ownerNames = "metadata.ownerReferences.name"

func reference(owner answer) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, name: %q, uid: %q, blockOwnerDeletion: true}`, owner.field("apiVersion"), owner.field("kind"), owner.field("metadata.name"), owner.uid())
}

// own creates a ConfigMap with blocking references to its owners, and with a finalizer if one is named.
func (a *api) own(name, finalizer string, owners ...answer) answer {
	a.Helper()
	var refs []string
	for _, owner := range owners {
		refs = append(refs, reference(owner))
	}
	return a.create(configMaps, `{metadata: {name: %s, finalizers: [%s], ownerReferences: [%s]}}`, name, finalizer, strings.Join(refs, ",")).is(201)
}

// awaitCollector returns once the collector has seen all earlier ConfigMaps and objects of the
// other kinds. A real one that is behind orphans nothing and waits for nothing.
func (a *api) awaitCollector(others ...resource) {
	a.Helper()
	for _, r := range append(others, configMaps) {
		a.create(r, `{metadata: {name: garbage, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: absent, uid: absent}]}}`).is(201)
		a.await(r, "garbage", gone)
	}
}

func TestBackgroundDeletionCascadesAndRespectsFinalizers(t *testing.T) {
	conform(t, func(a *api) {
		parent := a.create(widgets, `{metadata: {name: parent}}`).is(201)
		a.own("grandchild", "", a.own("child", "", parent))
		a.own("sheltered", "", a.own("held", "a.dev/hold", parent))
		a.delete(widgets, "parent").is(200).has("kind", "Status")
		a.await(configMaps, "grandchild", gone)
		a.await(configMaps, "held", where("metadata.deletionGracePeriodSeconds", "0"))
		a.get(configMaps, "sheltered").is(200)
		a.merge(configMaps, "held", `{metadata: {finalizers: null}}`).is(200)
		a.await(configMaps, "sheltered", gone)
	})
}

func TestADependentLastsUntilItsLastOwnerGoes(t *testing.T) {
	conform(t, func(a *api) {
		a.own("shared", "", a.create(widgets, `{metadata: {name: one}}`), a.create(clusterWidgets, `{metadata: {name: %s}}`, a.namespace))
		a.delete(widgets, "one").is(200)
		a.await(configMaps, "shared", where(ownerNames, "["+a.namespace+"]"))
		a.delete(clusterWidgets, a.namespace).is(200)
		a.await(configMaps, "shared", gone)
	})
}

func TestANamesakeIsNoOwner(t *testing.T) {
	conform(t, func(a *api) {
		old := a.create(widgets, `{metadata: {name: parent}}`).is(201)
		a.delete(widgets, "parent").is(200)
		a.create(widgets, `{metadata: {name: parent}}`).is(201)
		a.own("child", "", old)
		a.await(configMaps, "child", gone)
	})
}

func TestAnOwnerInAnotherNamespaceCountsAsGone(t *testing.T) {
	conform(t, func(a *api) {
		elsewhere := resource{"/api/v1/namespaces/default/configmaps", "v1", "ConfigMap"}
		a.own("child", "", a.create(elsewhere, `{metadata: {name: %s}}`, a.namespace).is(201))
		a.await(configMaps, "child", gone)
	})
}

func TestAnOwnerThatCannotBeResolvedKeepsItsDependent(t *testing.T) {
	conform(t, func(a *api) {
		a.create(configMaps, `{metadata: {name: x, ownerReferences: [{apiVersion: unknown.dev/v1, kind: Unknown, name: u, uid: u}]}}`).is(201)
		a.create(clusterWidgets, `{metadata: {name: %s, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: c, uid: c}]}}`, a.namespace).is(201)
		a.awaitCollector()
		a.get(configMaps, "x").is(200)
		a.get(clusterWidgets, a.namespace).is(200)
	})
}

func TestForegroundDeletionWaitsForBlockingDescendantsOnly(t *testing.T) {
	conform(t, func(a *api) {
		parent := a.create(widgets, `{metadata: {name: parent}}`).is(201)
		a.own("grandchild", "a.dev/hold", a.own("child", "", parent))
		a.create(configMaps, `{metadata: {name: loose, finalizers: [a.dev/hold], ownerReferences: [%s]}}`, strings.Replace(reference(parent), "true", "false", 1)).is(201)
		a.awaitCollector(widgets)
		a.deleteWith(widgets, "parent", `{propagationPolicy: Foreground}`).is(200)
		a.await(configMaps, "grandchild", where("metadata.deletionGracePeriodSeconds", "0"))
		a.await(configMaps, "loose", where("metadata.deletionGracePeriodSeconds", "0"))
		a.get(configMaps, "child").has(finalizers, "[foregroundDeletion]")
		a.get(widgets, "parent").has(finalizers, "[foregroundDeletion]")
		a.merge(configMaps, "grandchild", `{metadata: {finalizers: null}}`).is(200)
		a.await(widgets, "parent", gone)
		a.get(configMaps, "loose").is(200)
	})
}

func TestForegroundDeletionOfACycleEnds(t *testing.T) {
	conform(t, func(a *api) {
		second := a.own("second", "", a.own("first", ""))
		a.merge(configMaps, "first", `{metadata: {ownerReferences: [%s]}}`, reference(second)).is(200)
		a.awaitCollector()
		a.deleteWith(configMaps, "first", `{propagationPolicy: Foreground}`).is(200)
		a.await(configMaps, "first", gone)
		a.await(configMaps, "second", gone)
	})
}

func TestAJobOrphansItsDependentsByDefault(t *testing.T) {
	conform(t, func(a *api) {
		jobs := namespaced("batch/v1", "Job", "jobs")
		a.only = []string{finalizers, ownerNames}
		a.own("child", "", a.create(jobs, `{metadata: {name: job}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}`).is(201))
		a.awaitCollector()
		a.delete(jobs, "job").is(200).has(finalizers, "[orphan]")
		a.await(jobs, "job", gone)
		a.get(configMaps, "child").is(200).has(ownerNames, "")
	})
}

func TestADeletedNamespaceIsEmptiedAndTakesNothingNew(t *testing.T) {
	conform(t, func(a *api) {
		a.create(widgets, `{metadata: {name: held, finalizers: [a.dev/hold]}}`).is(201)
		a.create(secrets, `{metadata: {name: s}}`).is(201)
		a.delete(namespaces, a.namespace).is(200).has("status.phase", "Terminating")
		a.await(secrets, "s", gone)
		a.await(widgets, "held", where(generation, "2"))
		a.create(secrets, `{metadata: {name: s}}`).is(403).has("details.causes.reason", "[NamespaceTerminating]")
		a.apply(secrets, "s", "us", `{}`).is(403)

		a.only = []string{"status.phase", "spec"}
		a.await(namespaces, a.namespace, func(got answer) bool {
			return strings.Contains(got.field("status.conditions.message"), "a.dev/hold in 1 resource instances")
		})
		a.delete(namespaces, a.namespace).is(200)
		a.merge(widgets, "held", `{metadata: {finalizers: null}}`).is(200)
		a.await(namespaces, a.namespace, gone)
	})
}

func TestNamespacesKeepTheirOwnRules(t *testing.T) {
	conform(t, func(a *api) {
		a.create(resource{"/api/v1/namespaces/absent/configmaps", "v1", "ConfigMap"}, `{metadata: {name: x}}`).is(404).has("details.kind", "namespaces")
		a.delete(namespaces, "default").is(403)
		a.delete(namespaces, "").is(405)
		a.create(namespaces, `{metadata: {name: no.dots}}`).is(422)
		a.merge(namespaces, a.namespace, `{metadata: {labels: null}, spec: {finalizers: null}}`).is(200).has("spec.finalizers", "[kubernetes]")
		a.apply(namespaces, a.namespace+"-applied", "us", `{metadata: {labels: {a: b}}}`).is(201).has("status.phase", "Active")

		a.only = []string{"status.phase", "spec"}
		a.update(namespaces, a.namespace+"/finalize", `{spec: {finalizers: [kubernetes, a.dev/hold]}}`).is(200)
		a.delete(namespaces, a.namespace).is(200)
		a.await(namespaces, a.namespace, where("spec.finalizers", "[a.dev/hold]"))
		a.update(namespaces, a.namespace+"/finalize", `{}`).is(200)
		a.get(namespaces, a.namespace).is(404)
	})
}
