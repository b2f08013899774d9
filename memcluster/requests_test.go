package memcluster_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// A story is a part of testdata/requests.yaml, whose head explains the format.
type story struct {
	Name     string
	Differs  string
	Requests []row
}

type row struct {
	Send   string
	Body   json.RawMessage
	Raw    string
	Code   int
	Memory int
	Says   string
	Has    map[string]string
	Retry  bool
	Varies bool
}

var tableResources = map[string]resource{
	"namespaces": namespaces, "crds": definitions, "configmaps": configMaps, "secrets": secrets, "pods": pods, "deployments": deployments,
	"widgets": widgets, "roles": roles, "rolebindings": roleBindings, "serviceaccounts": serviceAccounts,
	"events":              namespaced("v1", "Event", "events"),
	"newevents":           namespaced("events.k8s.io/v1", "Event", "events"),
	"services":            namespaced("v1", "Service", "services"),
	"claims":              namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
	"quotas":              namespaced("v1", "ResourceQuota", "resourcequotas"),
	"limitranges":         namespaced("v1", "LimitRange", "limitranges"),
	"budgets":             namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
	"daemonsets":          namespaced("apps/v1", "DaemonSet", "daemonsets"),
	"replicasets":         namespaced("apps/v1", "ReplicaSet", "replicasets"),
	"statefulsets":        namespaced("apps/v1", "StatefulSet", "statefulsets"),
	"jobs":                namespaced("batch/v1", "Job", "jobs"),
	"ingresses":           namespaced("networking.k8s.io/v1", "Ingress", "ingresses"),
	"autoscalers":         namespaced("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
	"clusterrolebindings": clusterScoped("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings"),
	"storageclasses":      clusterScoped("storage.k8s.io/v1", "StorageClass", "storageclasses"),
	"things.v1":           namespaced("$NS.table.dev/v1", "Thing", "things"),
	"things.v2":           namespaced("$NS.table.dev/v2", "Thing", "things"),
	"path":                {},
}

var repeated = regexp.MustCompile(`\$(\d+)\((.*?)\)`)

func (a *api) expand(text string) string {
	return repeated.ReplaceAllStringFunc(strings.ReplaceAll(text, "$NS", a.namespace), func(match string) string {
		parts := repeated.FindStringSubmatch(match)
		times, _ := strconv.Atoi(parts[1]) // the pattern admits only digits
		return strings.Repeat(parts[2], times)
	})
}

// play sends a row, and expects a status code besides what the row expects.
func (a *api) play(r row, code int) {
	a.Helper()
	words := append(strings.Fields(a.expand(r.Send)), "")
	verb, target := words[0], words[2]
	to, known := tableResources[words[1]]
	how, knownVerb := map[string]struct{ method, contentType string }{
		"get": {"GET", ""}, "delete": {"DELETE", ""}, "create": {"POST", "application/json"}, "update": {"PUT", "application/json"},
		"merge": {"PATCH", mergePatch}, "patch": {"PATCH", jsonPatch}, "apply": {"PATCH", applyPatch},
	}[verb]
	if !known || !knownVerb {
		a.Fatalf("%q names an unknown verb or resource", r.Send)
	}
	body := cmp.Or(r.Raw, string(r.Body))
	if verb == "create" || verb == "update" || verb == "apply" {
		body = a.manifest(to, target, "%s", cmp.Or(body, "{}"))
	}
	switch name, query, _ := strings.Cut(target, "?"); {
	case verb == "create" && !strings.Contains(name, "/"):
		target = "?" + query
	case verb == "apply":
		target = name + "?fieldManager=applier&" + query
	}
	got := a.retry(how.method, a.expand(to.at(target)), how.contentType, a.expand(body), func(got answer) bool { return !r.Retry || got.code == code })
	if got.code != code {
		a.Errorf("%s %.300s\ngot %d, want %d: %.600s", r.Send, body, got.code, code, got.data)
	}
	if code == r.Code {
		got.says(a.expand(r.Says))
		for path, want := range r.Has {
			got.has(path, a.expand(want))
		}
	}
}

func TestEveryRequestOfTheTableGetsTheSameAnswer(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/requests.yaml")
	expect.NoError(t, err)
	var table []story
	expect.NoError(t, yaml.Unmarshal(data, &table, yaml.DisallowUnknownFields)) // a strict reading would refuse to override a merged key
	manual, err := os.ReadFile("doc.go")
	expect.NoError(t, err)

	for _, s := range table {
		t.Run(s.Name, func(t *testing.T) {
			if s.Differs != "" && !strings.Contains(string(manual), fmt.Sprintf("\n//   - %s:", strings.ReplaceAll(s.Differs, "`", ""))) {
				t.Errorf("the package comment's list of differences has no item %q", s.Differs)
			}
			conform(t, func(a *api) {
				a.blame = true
				for _, r := range s.Requests {
					if r.Memory != 0 && s.Differs == "" {
						a.Errorf("%s is answered differently, so its story must name a row of the manual", r.Send)
					}
					code, compared := cmp.Or(r.Memory, r.Code), len(a.transcript)
					if strings.HasSuffix(a.Name(), "/real") {
						code = r.Code
					}
					if a.play(r, code); r.Memory != 0 || r.Varies {
						a.transcript = a.transcript[:compared]
					}
				}
			})
		})
	}
}
