package memcluster_test

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

var update = flag.Bool("update", false, "record standard.jsonl from the real server")

// standardObjects returns a line for each object in a cluster, without what is particular to one server.
func standardObjects(t *testing.T, cluster *rest.Config) (lines []string) {
	a := dial(t, cluster)
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(cluster).ServerPreferredResources()
	expect.NoError(t, err)
	for _, list := range lists {
		for _, r := range list.APIResources {
			// A Lease names the server's host, and namespaces are made anew for each cluster.
			if !slices.Contains(r.Verbs, "watch") || slices.Contains([]string{"Lease", "Event", "Namespace"}, r.Kind) {
				continue
			}
			got := a.unrecorded("GET", clusterScoped(list.GroupVersion, r.Kind, r.Name).path, "", "").is(200)
			var items unstructured.UnstructuredList
			expect.NoError(t, items.UnmarshalJSON(timePattern.ReplaceAll(got.data, []byte("2000-01-01T00:00:00Z"))))
			for _, obj := range items.Items {
				obj.SetUID("")
				obj.SetResourceVersion("")
				slices.SortFunc(lookupList(obj.Object, "metadata", "managedFields"), byText)
				switch r.Kind {
				case "ConfigMap": // certificates and today's date
					obj.SetManagedFields(nil)
					delete(obj.Object, "data")
				case "Service":
					lookupList(obj.Object, "spec", "ports")[0].(part)["targetPort"] = 6443
				}
				data, err := json.Marshal(obj.Object)
				expect.NoError(t, err)
				lines = append(lines, string(data)+"\n")
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func lookupList(obj part, path ...string) []any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj, path...)
	list, _ := value.([]any)
	return list
}

func TestANewClusterHoldsWhatABareServerMakes(t *testing.T) {
	t.Parallel()
	realCluster(t) // which skips the test if the programs are missing
	bare, err := controlplane.Start(t.Context(), controlplane.Options{})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, bare.Stop()) })
	cluster, err := memcluster.New(memcluster.Options{NoCollector: true})
	expect.NoError(t, err)
	t.Cleanup(cluster.Close)
	inMemory := standardObjects(t, cluster.Config())
	var onReal []string
	defer func() {
		if t.Failed() {
			t.Logf("-real +memory:\n%.4000s", diff.Diff(onReal, inMemory))
		}
	}()
	// The server is ready before it has made them all, so a recording waits for two equal readings.
	expect.Eventually(t, "the objects are the same; to record them, run this test with -update", func() bool {
		if *update {
			inMemory = onReal
		}
		onReal = standardObjects(t, bare.Config())
		return slices.Equal(onReal, inMemory)
	})
	if *update {
		expect.NoError(t, os.WriteFile("standard.jsonl", []byte(strings.Join(onReal, "")), 0o644))
	}
}
