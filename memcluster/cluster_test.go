package memcluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// The tests in this file are of what only the memory cluster does.

func inMemory(t *testing.T) *api {
	return connect(t, newCluster(t, memcluster.Options{}).Config(), "test")
}

func TestWhatIsNotSupportedSaysSo(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	refused := func(got answer, what string) {
		t.Helper()
		got.is(http.StatusNotImplemented).says("memcluster does not support").says(what)
	}
	a.create(pods, `{metadata: {name: x}, spec: {%s}}`, container).is(201)
	refused(a.get(pods, "x/log"), "pods/log")
	refused(a.do("POST", pods.at("x/exec"), "application/json", `{}`), "pods/exec")
	refused(a.get(resource{path: "/openapi/v2"}, ""), "/openapi/v2")
	refused(a.get(clusterScoped("v1", "ComponentStatus", "componentstatuses"), ""), "componentstatuses")
	a.create(gadgets, `{metadata: {name: x}}`).is(201)
	refused(a.create(definitions, `{metadata: {name: others.test.ctrlkit.dev}, spec: {group: test.ctrlkit.dev, scope: Cluster, names: {kind: Widget, plural: others},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`), "clash")

	a.merge(definitions, "gadgets.test.ctrlkit.dev", `{spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}}}}`).is(200)
	refused(a.get(betaGadgets, "x"), "conversion webhooks")
	a.get(gadgets, "x").is(200)
	a.patch(definitions, "gadgets.test.ctrlkit.dev", jsonPatch, `[{op: replace, path: /spec/versions/0/storage, value: false}, {op: replace, path: /spec/versions/1/storage, value: true}]`).
		is(http.StatusNotImplemented).says("conversion webhooks")

	if got := a.create(namespaced("v1", "ResourceQuota", "resourcequotas"), `{metadata: {name: x}}`).is(201); got.warnings != 1 {
		t.Error("a quota that will not be enforced was stored without a warning")
	}
	a.accept = "application/json;as=Table;g=meta.k8s.io;v=v1"
	a.get(pods, "").is(http.StatusNotAcceptable).says("memcluster does not support")
}

func TestNewNamesTheDefinitionThatIsWrong(t *testing.T) {
	t.Parallel()
	good, bad := testapi.CRD("a.dev", "Good"), testapi.CRD("a.dev", "Bad")
	bad.Spec.Versions[0].Schema = nil
	for want, second := range map[string]*apiextensionsv1.CustomResourceDefinition{
		"CRDs[1] is nil": nil,
		"already exists": good,
		`"bads.a.dev" is invalid: spec.versions[0].schema.openAPIV3Schema`: bad,
	} {
		_, err := memcluster.New(memcluster.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{good, second}})
		expect.Error(t, err, want)
	}
	if good.Spec.Conversion != nil || good.UID != "" {
		t.Error("New changed the caller's CRD")
	}
}

func TestAKindInTheSchemeWithoutACRDIsNamed(t *testing.T) {
	t.Parallel()
	cluster, err := memcluster.New(memcluster.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[1:]})
	expect.NoError(t, err)
	defer cluster.Close()
	connect(t, cluster.Config(), "test").get(widgets, "").is(404).says("no CRD serves Widget in test.ctrlkit.dev/v1")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestTheConfigSurvivesCopyingWrappingAndADialer(t *testing.T) {
	t.Parallel()
	cfg, calls := rest.CopyConfig(memoryCluster(t)), 0
	_, err := kubernetes.NewForConfigOrDie(rest.AnonymousClientConfig(cfg)).Discovery().ServerVersion()
	expect.Error(t, err, "keep the Transport")

	cfg.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("dialled") }
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			calls++
			return next.RoundTrip(req)
		})
	})
	version, err := kubernetes.NewForConfigOrDie(cfg).Discovery().ServerVersion()
	expect.NoError(t, err)
	if calls != 1 || !strings.Contains(version.GitVersion, "memcluster") {
		t.Errorf("got version %v after %d wrapped calls", version, calls)
	}
}

func TestCloseEndsWatchesAndFailsLaterRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, err := memcluster.New(memcluster.Options{})
		expect.NoError(t, err)
		api := kubernetes.NewForConfigOrDie(cluster.Config()).CoreV1().Secrets("default")
		w, err := api.Watch(context.Background(), metav1.ListOptions{})
		expect.NoError(t, err)
		synctest.Wait()
		cluster.Close()
		cluster.Close()
		if e, open := <-w.ResultChan(); open {
			t.Errorf("got %v from a closed cluster", e)
		}
		_, err = api.List(t.Context(), metav1.ListOptions{})
		expect.Error(t, err, "the cluster is closed")
	})
}

func TestCancellingARequestEndsItsWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		resp := inMemory(t).send(ctx, "GET", secrets.at("?watch=true"), "", "")
		defer resp.Body.Close()
		if _, err := io.ReadAll(resp.Body); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the watch ended with %v", err)
		}
	})
}

func TestBookmarksComeOnlyWhileTheClusterChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := inMemory(t)
		w := a.watch(secrets, "allowWatchBookmarks=true")
		elsewhere := a.create(configMaps, `{metadata: {name: x}}`).is(201)
		w.next("BOOKMARK", "").has("object.metadata.resourceVersion", elsewhere.version())
		if err := w.events.Decode(new(any)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an idle cluster sent another event: %v", err)
		}
	})
}

func TestAnApplyThatChangesNothingLaterKeepsItsVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := inMemory(t)
		first := a.apply(secrets, "x", "us", `{stringData: {a: b}}`).is(201)
		time.Sleep(time.Hour)
		a.apply(secrets, "x", "us", `{stringData: {a: b}}`).is(200).has("metadata", first.field("metadata"))
	})
}

func TestHistoryIsBoundedButAnOpenWatchMissesNothing(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	versions := []string{a.create(leases, `{metadata: {name: x}}`).is(201).version()}
	a.merge(leases, "x", `{metadata: {managedFields: [{}]}}`).is(200) // untracked writes are faster
	a.create(leases, `{metadata: {name: z}}`).is(201)
	page := a.get(leases, "?limit=1").is(200)
	open := a.watch(leases, "resourceVersion=%s", page.version())
	for i := range 2000 {
		versions = append(versions, a.unrecorded("PATCH", leases.at("x"), mergePatch, fmt.Sprintf(`{"spec":{"leaseTransitions":%d}}`, i)).version())
	}
	for _, version := range versions[1:] {
		var e struct{ Object metav1.PartialObjectMetadata }
		expect.NoError(t, open.events.Decode(&e))
		if e.Object.ResourceVersion != version {
			t.Fatalf("got version %s, want %s", e.Object.ResourceVersion, version)
		}
	}
	a.watch(leases, "resourceVersion=%s", versions[0]).next("ERROR", "").has("object.code", "410")
	a.get(leases, "?limit=1&continue="+page.field("metadata.continue")).is(410)
	a.watch(leases, "resourceVersion=%s", versions[1000]).next("MODIFIED", "x").has("object.metadata.resourceVersion", versions[1001])
}

func TestUIDsAndGeneratedNamesDoNotDependOnOtherRequests(t *testing.T) {
	t.Parallel()
	made := func(prefixes ...string) []string {
		a := inMemory(t)
		var ids []string
		for _, prefix := range prefixes {
			got := a.create(configMaps, `{metadata: {generateName: %s}}`, prefix).is(201)
			ids = append(ids, got.field("metadata.name")+" "+got.uid())
		}
		return slices.Sorted(slices.Values(ids))
	}
	if first, second := made("a", "a", "b"), made("b", "a", "a"); !slices.Equal(first, second) {
		t.Errorf("got %v, then %v", first, second)
	}
}

func TestConcurrentWritersLoseNoUpdate(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 10
	c, err := client.New(memoryCluster(t), client.Options{})
	expect.NoError(t, err)
	counter := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "counter"}}
	expect.NoError(t, c.Create(t.Context(), counter))
	key := client.ObjectKeyFromObject(counter)
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for range each {
				err := retry.RetryOnConflict(wait.Backoff{Steps: writers * each}, func() error {
					var mine corev1.ConfigMap
					if err := c.Get(t.Context(), key, &mine); err != nil {
						return err
					}
					n, _ := strconv.Atoi(mine.Data["n"])
					mine.Data = map[string]string{"n": strconv.Itoa(n + 1)}
					return c.Update(t.Context(), &mine)
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	expect.NoError(t, c.Get(t.Context(), key, counter))
	if got := counter.Data["n"]; got != strconv.Itoa(writers*each) {
		t.Errorf("counted to %s", got)
	}
}

// A real collector does both of these too, but only after a discovery period of 30 seconds.
func TestTheCollectorFollowsDefinitionsAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	a.create(configMaps, `{metadata: {name: early, ownerReferences: [{apiVersion: test.ctrlkit.dev/v1, kind: Thing, name: t, uid: t}]}}`).is(201)
	a.get(configMaps, "early").is(200)
	things, crd := a.define(anySchema)
	a.get(configMaps, "early").is(404)

	a.own("child", "", a.create(things, `{metadata: {name: t}}`).is(201))
	a.delete(definitions, crd).is(200)
	a.get(definitions, crd).is(404)
	a.get(configMaps, "child").is(404)
}

func TestForcingADefinitionAwayLeavesAWorkingCluster(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	things, crd := a.define(anySchema)
	a.create(things, `{metadata: {name: t, finalizers: [a.dev/hold], ownerReferences: [%s]}}`, reference(a.own("parent", ""))).is(201)
	a.deleteWith(configMaps, "parent", `{propagationPolicy: Foreground}`).is(200)
	a.delete(definitions, crd).is(200)
	a.get(configMaps, "parent").is(200)
	a.merge(definitions, crd, `{metadata: {finalizers: null}}`).is(200)
	a.get(things, "").is(404)
	a.get(configMaps, "parent").is(404)
	a.delete(namespaces, a.namespace).is(200)
	a.get(namespaces, a.namespace).is(404)
}
