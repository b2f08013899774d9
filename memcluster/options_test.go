package memcluster_test

import (
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestWithNoCollectorDependentsAndNamespacesStay(t *testing.T) {
	t.Parallel()
	a := connect(t, newCluster(t, memcluster.Options{NoCollector: true}).Config(), "test")
	a.own("child", "", a.own("parent", ""))
	a.delete(configMaps, "parent").is(200)
	a.delete(namespaces, a.namespace).is(200)
	a.get(configMaps, "child").is(200)
	a.get(namespaces, a.namespace).has("status.phase", "Terminating")
}

func TestServeHTTPStreamsWatchesUntilTheClusterCloses(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, memcluster.Options{})
	server := httptest.NewServer(cluster)
	t.Cleanup(server.Close)
	a := connect(t, &rest.Config{Host: server.URL}, "test")
	w := a.watch(configMaps, "")
	a.create(configMaps, `{metadata: {name: x}}`).is(201)
	w.next("ADDED", "x")
	cluster.Close()
	w.ends()
	a.get(configMaps, "x").is(503).says("closed")
}

func TestWithoutATransportNoWebhookIsCalledAndAWarningSaysSo(t *testing.T) {
	t.Parallel()
	a := inMemory(t)
	got := a.create(validatingHooks, `{metadata: {name: x}, webhooks: [{name: a.b.dev, sideEffects: None, admissionReviewVersions: [v1],
		clientConfig: {service: {namespace: none, name: none}}, %s}]}`, rule("CREATE", "", "v1", "configmaps")).is(201)
	if got.warnings != 1 {
		t.Errorf("got %d warnings, want 1", got.warnings)
	}
	a.create(configMaps, `{metadata: {name: x}}`).is(201)
}
