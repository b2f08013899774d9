package memcluster_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestClustersWithTheSameOptionsShareNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var versions []string
		for range 2 {
			a := connect(t, memoryCluster(t), "test")
			a.create(namespaced("v1", "Service", "services"), `{metadata: {name: x}, spec: {clusterIP: 10.0.0.1, ports: [{port: 1}]}}`).is(422)
			versions = append(versions, a.create(widgets, `{metadata: {name: x}}`).is(201).version())
			a.delete(definitions, "widgets.test.ctrlkit.dev").is(200)
			a.get(widgets, "").is(404)
		}
		if versions[0] != versions[1] {
			t.Errorf("the same write got the versions %v", versions)
		}
	})
}

func TestANewClusterHasItsOwnTimeAndCRDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		crds := testapi.CRDs()[:1]
		check := func(shortNames string) {
			cluster, err := memcluster.New(memcluster.Options{CRDs: crds})
			expect.NoError(t, err)
			defer cluster.Close()
			dial(t, cluster.Config()).get(definitions, crds[0].Name).
				has("metadata.creationTimestamp", time.Now().UTC().Format(time.RFC3339)).has("spec.names.shortNames", shortNames)
		}
		crds[0].Spec.Names.ShortNames = []string{"a"}
		check("[a]")
		crds[0].Spec.Names.ShortNames = []string{"b"}
		check("[b]")
		time.Sleep(time.Second)
		check("[b]")
	})
}

// This counts allocations, so it must not run beside other tests.
func TestARepeatedClusterDoesNotInstallItsCRDsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cost := func(opts memcluster.Options) float64 {
			return testing.AllocsPerRun(10, func() {
				_, err := memcluster.New(opts)
				expect.NoError(t, err)
			})
		}
		if with, without := cost(memcluster.Options{CRDs: testCRDs()}), cost(memcluster.Options{}); with > without+1000 {
			t.Errorf("a cluster takes %.0f allocations with CRDs, and %.0f without", with, without)
		}
	})
}
