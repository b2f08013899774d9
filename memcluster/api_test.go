package memcluster_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

const (
	mergePatch     = "application/merge-patch+json"
	jsonPatch      = "application/json-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

var namespacesMade atomic.Int64

// conform runs body on both clusters. Each run must meet the body's own expectations,
// and the two must get the same answers, field for field.
func conform(t *testing.T, body func(*api)) {
	t.Helper()
	t.Parallel()
	namespace := fmt.Sprint("test-", namespacesMade.Add(1))
	var transcripts [][]exchange
	for _, side := range []struct {
		name    string
		cluster func(testing.TB) *rest.Config
	}{{"real", realCluster}, {"memory", memoryCluster}} {
		t.Run(side.name, func(t *testing.T) {
			a := connect(t, side.cluster(t), namespace)
			body(a)
			transcripts = append(transcripts, a.transcript)
		})
	}
	if len(transcripts) < 2 {
		return
	}
	onReal, inMemory := transcripts[0], transcripts[1]
	if len(onReal) != len(inMemory) {
		t.Errorf("%d answers from the real server, %d from memory", len(onReal), len(inMemory))
	}
	for i := range min(len(onReal), len(inMemory)) {
		if onReal[i].answer != inMemory[i].answer {
			var before strings.Builder
			for _, e := range onReal[max(0, i-4) : i+1] {
				fmt.Fprintln(&before, e.request)
			}
			t.Fatalf("answer %d differs (-real +memory) after\n%s%s", i, &before, diff.Diff(decoded(onReal[i].answer), decoded(inMemory[i].answer)))
		}
	}
}

func decoded(text string) (value any) {
	_ = json.Unmarshal([]byte(text), &value) // it was encoded from a value
	return value
}

type exchange struct{ request, answer string }

// api makes raw requests and keeps their answers in a form that can be compared between clusters.
type api struct {
	*testing.T
	client    *http.Client
	config    *rest.Config
	host      string
	namespace string
	accept    string
	header    http.Header // further headers of each request
	only      []string    // if set, the only fields of an object that are compared
	blame     bool        // the fields that a refusal names are compared, and warnings are not

	transcript []exchange
	aliases    map[string]string // by UID
	versions   map[string]uint64 // the last seen, by UID
}

func connect(t *testing.T, cluster *rest.Config, namespace string) *api {
	a := dial(t, cluster)
	a.namespace = namespace
	a.create(namespaces, `{metadata: {name: %s}}`, namespace).is(201)
	return a
}

func dial(t *testing.T, cluster *rest.Config) *api {
	cluster.UserAgent = "tester/1"
	client, err := rest.HTTPClientFor(cluster)
	expect.NoError(t, err)
	return &api{T: t, client: client, config: cluster, host: strings.TrimSuffix(cluster.Host, "/"), aliases: map[string]string{}, versions: map[string]uint64{}}
}

// resource is a collection. NS in its path stands for the test's namespace.
type resource struct{ path, apiVersion, kind string }

func namespaced(apiVersion, kind, plural string) resource {
	return clusterScoped(apiVersion, kind, "namespaces/NS/"+plural)
}

func clusterScoped(apiVersion, kind, plural string) resource {
	root := "/apis/"
	if apiVersion == "v1" {
		root = "/api/"
	}
	return resource{root + apiVersion + "/" + plural, apiVersion, kind}
}

var (
	namespaces     = clusterScoped("v1", "Namespace", "namespaces")
	definitions    = clusterScoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
	clusterWidgets = clusterScoped("test.ctrlkit.dev/v1", "ClusterWidget", "clusterwidgets")
	configMaps     = namespaced("v1", "ConfigMap", "configmaps")
	secrets        = namespaced("v1", "Secret", "secrets")
	pods           = namespaced("v1", "Pod", "pods")
	deployments    = namespaced("apps/v1", "Deployment", "deployments")
	leases         = namespaced("coordination.k8s.io/v1", "Lease", "leases")
	widgets        = namespaced("test.ctrlkit.dev/v1", "Widget", "widgets")
	plainWidgets   = namespaced("test.ctrlkit.dev/v1", "PlainWidget", "plainwidgets")
	gadgets        = namespaced("test.ctrlkit.dev/v1", "Gadget", "gadgets")
	betaGadgets    = namespaced("test.ctrlkit.dev/v1beta1", "Gadget", "gadgets")
)

// at returns the URL of a name, which may carry a subresource and a query, or of the collection.
func (r resource) at(name string) string {
	if name == "" || name[0] == '?' {
		return r.path + name
	}
	return r.path + "/" + name
}

func (a *api) fromYAML(format string, args ...any) string {
	a.Helper()
	data, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	expect.NoError(a, err)
	return string(data)
}

// manifest completes an object with its type and, unless it has one, the name in target.
func (a *api) manifest(r resource, target, format string, args ...any) string {
	a.Helper()
	obj := map[string]any{"apiVersion": r.apiVersion, "kind": r.kind, "metadata": map[string]any{}}
	expect.NoError(a, json.Unmarshal([]byte(a.fromYAML(format, args...)), &obj))
	if meta, _ := obj["metadata"].(map[string]any); meta["name"] == nil && target != "" {
		meta["name"] = target[:strings.IndexAny(target+"/", "/?")]
	}
	data, err := json.Marshal(obj)
	expect.NoError(a, err)
	return string(data)
}

func (a *api) get(r resource, target string) answer {
	a.Helper()
	return a.do("GET", r.at(target), "", "")
}

func (a *api) create(r resource, format string, args ...any) answer {
	a.Helper()
	return a.do("POST", r.path, "application/json", a.manifest(r, "", format, args...))
}

func (a *api) update(r resource, target, format string, args ...any) answer {
	a.Helper()
	return a.do("PUT", r.at(target), "application/json", a.manifest(r, target, format, args...))
}

func (a *api) patch(r resource, target, patchType, format string, args ...any) answer {
	a.Helper()
	return a.do("PATCH", r.at(target), patchType, a.fromYAML(format, args...))
}

func (a *api) merge(r resource, target, format string, args ...any) answer {
	a.Helper()
	return a.patch(r, target, mergePatch, format, args...)
}

// apply takes the manager and any further query parameters in one string, such as "one&force=true".
func (a *api) apply(r resource, target, manager, format string, args ...any) answer {
	a.Helper()
	return a.do("PATCH", r.at(target)+"?fieldManager="+manager, applyPatch, a.manifest(r, target, format, args...))
}

func (a *api) delete(r resource, target string) answer {
	a.Helper()
	return a.do("DELETE", r.at(target), "", "")
}

func (a *api) deleteWith(r resource, target, format string, args ...any) answer {
	a.Helper()
	return a.do("DELETE", r.at(target), "application/json", a.fromYAML(format, args...))
}

func (a *api) do(method, path, contentType, body string) answer {
	a.Helper()
	got := a.unrecorded(method, path, contentType, body)
	a.record(got)
	return got
}

func (a *api) send(ctx context.Context, method, path, contentType, body string) *http.Response {
	a.Helper()
	req, err := http.NewRequestWithContext(ctx, method, a.host+strings.Replace(path, "/NS/", "/"+a.namespace+"/", 1), strings.NewReader(body))
	expect.NoError(a, err)
	maps.Copy(req.Header, a.header)
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("Accept", cmp.Or(a.accept, "application/json"))
	resp, err := a.client.Do(req)
	if err != nil {
		a.Fatalf("%v, with the body %.1500s", err, body)
	}
	return resp
}

func (a *api) unrecorded(method, path, contentType, body string) answer {
	a.Helper()
	resp := a.send(context.WithoutCancel(a.Context()), method, path, contentType, body) // clean-ups make requests too
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	expect.NoError(a, err)
	return answer{a, fmt.Sprintf("%s %s %s %.1500s", method, path, contentType, body), resp.StatusCode, data, len(resp.Header.Values("Warning"))}
}

// await reads until done, for what a real cluster does in the background, and records only the last answer.
func (a *api) await(r resource, target string, done func(answer) bool) answer {
	a.Helper()
	return a.retry("GET", r.at(target), "", "", done)
}

func (a *api) retry(method, path, contentType, body string, done func(answer) bool) answer {
	a.Helper()
	var last answer
	err := wait.PollUntilContextTimeout(a.Context(), 20*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		last = a.unrecorded(method, path, contentType, body)
		return done(last), nil
	})
	if err != nil {
		a.Fatalf("gave up waiting on %s: %d %s", last.request, last.code, last.data)
	}
	a.record(last)
	return last
}

func gone(got answer) bool  { return got.code == http.StatusNotFound }
func found(got answer) bool { return got.code == http.StatusOK }

func where(path, want string) func(answer) bool {
	return func(got answer) bool { return found(got) && got.field(path) == want }
}
