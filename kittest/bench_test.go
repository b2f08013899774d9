package kittest_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAWidgetLivesAndGoesInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, cloud, w := kittest.InMemory(t, options), newCloud(), widget("default", "a")
		c.Start(t, kit(buckets(cloud)))
		for i, change := range []step{createWidget, editWidget} {
			must(t, change(t.Context(), c.Client()))
			kittest.WaitFor(t, c, w, func(w *testapi.Widget) bool { return w.Status.ObservedGeneration == int64(i+1) })
		}
		must(t, deleteWidget(t.Context(), c.Client()))
		kittest.WaitGone(t, c, w)
		must(t, cloud.oneBucketPerWidget(t.Context(), c.Client()))
	})
}

// BenchmarkLifecycle includes starting and stopping the cluster and the manager.
func BenchmarkLifecycle(b *testing.B) { benchmarkTest(b, "TestAWidgetLivesAndGoesInMemory") }

func BenchmarkExploreThreeChildren(b *testing.B) {
	benchmarkTest(b, "TestTheKitSurvivesWithThreeChildren")
}

func BenchmarkExploreResting(b *testing.B) { benchmarkTest(b, "TestExploreAnOperatorThatRests") }
func BenchmarkExplorePolling(b *testing.B) { benchmarkTest(b, "TestExploreAnOperatorThatPolls") }

// benchmarkTest repeats a test in a process of its own, since a fake clock needs
// a *testing.T. That also gives the CPU time, which other load affects less.
func benchmarkTest(b *testing.B, name string) {
	output, state := subprocess(b, "^"+name+"$", fmt.Sprint("-test.count=", b.N))
	if !state.Success() || strings.Count(output, "--- PASS: "+name+" ") != b.N {
		b.Fatal(output)
	}
	b.ReportMetric((state.UserTime()+state.SystemTime()).Seconds()*1000/float64(b.N), "cpu-ms/op")
}
