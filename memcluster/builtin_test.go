package memcluster_test

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

const workload = `selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}, spec: {containers: [{name: c, image: i}]}}`

// served lists the resources of a new memory cluster, each with its group and version.
func served(t *testing.T) []*metav1.APIResourceList {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(memoryCluster(t)).ServerGroupsAndResources()
	expect.NoError(t, err)
	return lists
}

func TestDiscoveryDescribesEachResourceAsARealServerDoes(t *testing.T) {
	t.Parallel()
	onReal := discovery.NewDiscoveryClientForConfigOrDie(realCluster(t))
	unserved := strings.Fields("componentstatuses attach ephemeralcontainers exec log portforward proxy resize")
	lists := served(t)
	groups, err := onReal.ServerGroups()
	expect.NoError(t, err)
	for _, gv := range metav1.ExtractGroupVersions(groups) {
		if !strings.Contains(gv, ".dev/") && !slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool { return list.GroupVersion == gv }) {
			t.Errorf("%s is not served", gv)
		}
	}
	for _, list := range lists {
		want, err := onReal.ServerResourcesForGroupVersion(list.GroupVersion)
		expect.NoError(t, err)
		for _, w := range want.APIResources {
			w.StorageVersionHash = ""
			slices.Sort(w.Verbs)
			parent, sub, _ := strings.Cut(w.Name, "/")
			switch i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == w.Name }); {
			case i >= 0:
				if list.APIResources[i].String() != w.String() {
					t.Errorf("%s %s (-real +memory):\n%s", list.GroupVersion, w.Name, diff.Diff(w, list.APIResources[i]))
				}
				list.APIResources = slices.Delete(list.APIResources, i, i+1)
			case !slices.Contains(unserved, cmp.Or(sub, parent)):
				t.Errorf("%s lacks %s", list.GroupVersion, w.Name)
			}
		}
		for _, r := range list.APIResources {
			t.Errorf("a real server has no %s in %s", r.Name, list.GroupVersion)
		}
	}
}

// TestEveryBuiltInKindKeepsItsHabits puts each kind through the requests on which kinds disagree.
func TestEveryBuiltInKindKeepsItsHabits(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/builtin.yaml")
	expect.NoError(t, err)
	request, err := signingRequest()
	expect.NoError(t, err)
	var samples map[string]struct {
		Name, Object, Change, Status string
		Refused, Only                []string
	}
	expect.NoError(t, yaml.UnmarshalStrict(data, &samples))
	for _, list := range served(t) {
		for _, described := range list.APIResources {
			if !slices.Contains(described.Verbs, "list") || strings.HasPrefix(list.GroupVersion, "test.") || described.Kind == "CustomResourceDefinition" {
				continue
			}
			r := clusterScoped(list.GroupVersion, described.Kind, described.Name)
			if described.Namespaced {
				r = namespaced(list.GroupVersion, described.Kind, described.Name)
			}
			id := list.GroupVersion + " " + described.Kind
			sample, ok := samples[id]
			if !ok {
				t.Errorf("testdata/builtin.yaml has no sample for %s", id)
				continue
			}
			t.Run(id, func(t *testing.T) {
				conform(t, func(a *api) {
					a.blame, a.only = true, sample.Only
					// The administrator of a real server has a credential ID, which a signing request would record.
					a.header = http.Header{"Impersonate-User": {"ann"}, "Impersonate-Group": {"system:masters"}}
					name := cmp.Or(sample.Name, a.namespace+"-x")
					object := strings.NewReplacer("WORKLOAD", workload, "NAMESPACE", a.namespace, "REQUEST", request).Replace(sample.Object)
					post := func(query, name string) answer {
						return a.do("POST", r.at(query), "application/json", a.manifest(r, name, "%s", object))
					}
					post("", name).is(201)
					for _, odd := range []string{"1st", "a.b", "A:b"} {
						post("?dryRun=All", odd)
					}
					a.merge(r, name+"?dryRun=All", `{metadata: {finalizers: [bare]}}`)
					a.merge(r, name, `{metadata: {labels: {by: patch}}}`).is(200)
					a.merge(r, name, `{metadata: {annotations: {by: patch}}}`).is(200)
					if sample.Change != "" {
						a.merge(r, name, "%s", sample.Change).is(200)
					}
					for _, change := range sample.Refused {
						a.merge(r, name, "%s", change).is(422)
					}
					if sample.Status != "" {
						a.merge(r, name+"/status", `{metadata: {labels: {by: status}, annotations: {by: status}}, status: %s}`, sample.Status).is(200)
					}
					a.merge(r, name+"?dryRun=All", `{metadata: {resourceVersion: null}}`)
					a.update(r, name+"-absent?dryRun=All", "%s", object)
					a.delete(r, name).is(200)
				})
			})
		}
	}
}

func TestSecretStringDataIsFoldedIntoData(t *testing.T) {
	conform(t, func(a *api) {
		a.create(secrets, `{metadata: {name: x}, data: {a: b2xk}, stringData: {a: new}}`).is(201).has("data.a", "bmV3").has("stringData", "").has("type", "Opaque")
		first := a.apply(secrets, "z", "us", `{stringData: {a: new}}`).is(201).has("data.a", "bmV3")
		a.apply(secrets, "z", "us", `{stringData: {a: new}}`).is(200).has("metadata.resourceVersion", first.version())
		a.apply(secrets, "z", "us", `{stringData: {b: new}}`).is(200).has("data", "map[a:bmV3 b:bmV3]")
	})
}

func TestDataHasLimitsAndCanBeImmutable(t *testing.T) {
	conform(t, func(a *api) {
		for _, c := range []struct {
			resource
			field string
		}{{configMaps, "data"}, {secrets, "stringData"}} {
			a.create(c.resource, `{metadata: {name: x}, %s: {a/b: c}}`, c.field).is(422)
			a.create(c.resource, `{metadata: {name: x}, %s: {a: %s}}`, c.field, strings.Repeat("a", 1<<20+1)).is(422)
			a.create(c.resource, `{metadata: {name: x}, immutable: true, %s: {a: b}}`, c.field).is(201)
			a.merge(c.resource, "x", `{%s: {a: c}}`, c.field).is(422)
			a.merge(c.resource, "x", `{immutable: false}`).is(422)
			a.merge(c.resource, "x", `{metadata: {labels: {a: b}}}`).is(200)
		}
	})
}

func TestBothEventAPIsShowTheSameObjects(t *testing.T) {
	conform(t, func(a *api) {
		core, events := namespaced("v1", "Event", "events"), namespaced("events.k8s.io/v1", "Event", "events")
		const event = `{metadata: {name: %s}, eventTime: "2030-01-01T00:00:00.000000Z", type: Normal, reason: Made, action: Make, note: %s,
			reportingController: a.dev/us, reportingInstance: one, regarding: {kind: Widget, name: w, namespace: %s}}`
		a.create(events, event, "x", "hello", a.namespace).is(201)
		a.create(events, event, "long", strings.Repeat("a", 1025), a.namespace).is(422)
		a.create(events, `{metadata: {name: bare}}`).is(422)
		a.patch(events, "x", strategicPatch, `{series: {count: 2, lastObservedTime: "2030-01-01T00:00:01.000000Z"}}`).is(200)
		a.get(core, "?fieldSelector=involvedObject.name%3Dw,source%3Da.dev/us").has("items.message", "[hello]").has("items.series.count", "[2]")

		a.create(core, `{metadata: {name: old}, involvedObject: {kind: Widget, name: v, namespace: %s}, message: hi, count: 1}`, a.namespace).is(201)
		a.patch(core, "old", strategicPatch, `{count: 2}`).is(200)
		a.get(events, "?fieldSelector=regarding.name%3Dv").has("items.note", "[hi]").has("items.deprecatedCount", "[2]")
	})
}

func TestAPodOnANodeLingersForItsGracePeriod(t *testing.T) {
	conform(t, func(a *api) {
		const grace = "metadata.deletionGracePeriodSeconds"
		from := a.create(pods, `{metadata: {name: idle}, spec: {containers: [{name: c, image: i}]}}`).is(201).version()
		w := a.watch(pods, "resourceVersion=%s", from)
		a.delete(pods, "idle").is(200).has(grace, "0")
		w.next("MODIFIED", "idle")
		w.next("DELETED", "idle")

		a.create(pods, `{metadata: {name: placed}, spec: {nodeName: node, containers: [{name: c, image: i}]}}`).is(201)
		a.delete(pods, "placed").is(200).has(grace, "30")
		a.merge(pods, "placed", `{metadata: {labels: {a: b}}}`).is(200)
		a.deleteWith(pods, "placed", `{gracePeriodSeconds: 60}`).is(200).has(grace, "30")
		a.deleteWith(pods, "placed", `{gracePeriodSeconds: 0}`).is(200)
		a.get(pods, "placed").is(404)
	})
}

func TestApplyToAWorkloadOwnsWhatItSends(t *testing.T) {
	conform(t, func(a *api) {
		a.apply(deployments, "x", "us", `{spec: {replicas: 2, %s}, status: {replicas: 9}}`, workload).is(201).has("status.replicas", "")
		a.apply(deployments, "x", "us", `{spec: {replicas: 2, %s}}`, workload).is(200).has(generation, "1")
		a.merge(deployments, "x/status", `{spec: {replicas: 7}, status: {replicas: 2}}`).is(200).has("spec.replicas", "2")
		a.merge(deployments, "x", `{spec: {replicas: 3}}`).is(200)
		a.apply(deployments, "x", "us", `{spec: {replicas: 2, %s}}`, workload).is(409)
		a.apply(deployments, "x", "us&force=true", `{spec: {replicas: 2, %s}}`, workload).is(200).has(generation, "3")
	})
}

func TestSpellingOutTheGroupOfARoleRefChangesNothing(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io"
	conform(t, func(a *api) {
		for _, r := range []resource{namespaced(rbac+"/v1", "RoleBinding", "rolebindings"), clusterScoped(rbac+"/v1", "ClusterRoleBinding", "clusterrolebindings")} {
			name := a.namespace + "-x"
			a.do("POST", r.at(""), "application/json", a.manifest(r, name, `{roleRef: {kind: ClusterRole, name: view}}`)).is(201)
			a.merge(r, name, `{roleRef: {apiGroup: %s}}`, rbac).is(200)
			a.delete(r, name).is(200)
		}
	})
}

func TestAGatedPodMayOnlyNarrowItsNodes(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		const affinity, term = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}}`, `{matchExpressions: [{key: a, operator: Exists}%s]}`
		first := fmt.Sprintf(term, "")
		a.create(pods, `{metadata: {name: x}, spec: {schedulingGates: [{name: a}], %s, `+affinity+`}}`, container, first).is(201)
		a.merge(pods, "x", `{spec: {`+affinity+`}}`, first+","+first).is(422)
		a.merge(pods, "x", `{spec: {nodeSelector: {a: b}, `+affinity+`}}`, fmt.Sprintf(term, ", {key: b, operator: Exists}")).is(200)
		a.merge(pods, "x", `{spec: {`+affinity+`}}`, first).is(422)
		a.merge(pods, "x", `{spec: {nodeSelector: null}}`).is(422)
	})
}

func TestAJobCannotGiveUpItsManualSelector(t *testing.T) {
	conform(t, func(a *api) {
		a.blame = true
		jobs := namespaced("batch/v1", "Job", "jobs")
		a.create(jobs, `{metadata: {name: x}, spec: {manualSelector: true, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, %s}}}}`, container).is(201)
		a.merge(jobs, "x", `{spec: {manualSelector: false}}`).is(422)
	})
}
