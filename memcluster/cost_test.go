package memcluster_test

import (
	"fmt"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// crowdedNamespace makes a namespace of n objects with finalizers, and returns
// a function that deletes it and releases them one by one, as an operator would.
func crowdedNamespace(t testing.TB, n int) (remove func()) {
	core := kubernetes.NewForConfigOrDie(bareCluster(t)).CoreV1()
	_, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "crowded"}}, metav1.CreateOptions{})
	expect.NoError(t, err)
	for i := range n {
		_, err := core.ConfigMaps("crowded").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), Finalizers: []string{"a.dev/hold"}}}, metav1.CreateOptions{})
		expect.NoError(t, err)
	}
	return func() {
		expect.NoError(t, core.Namespaces().Delete(t.Context(), "crowded", metav1.DeleteOptions{}))
		for i := range n {
			_, err := core.ConfigMaps("crowded").Patch(t.Context(), fmt.Sprint(i), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			expect.NoError(t, err)
		}
		_, err := core.Namespaces().Get(t.Context(), "crowded", metav1.GetOptions{})
		expect.Error(t, err, "not found")
	}
}

// This counts bytes allocated, which load does not change. So it must not run beside other tests.
func TestDeletingANamespaceCostsInProportionToItsSize(t *testing.T) {
	cost := func(n int) float64 {
		remove := crowdedNamespace(t, n)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		remove()
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(n)
	}
	if large, small := cost(500), cost(50); large > 1.1*small {
		t.Errorf("an object costs %.0f bytes among 500, and %.0f among 50", large, small)
	}
}

func BenchmarkDeleteNamespace(b *testing.B) {
	for _, n := range []int{300, 3000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				remove := crowdedNamespace(b, n)
				b.StartTimer()
				remove()
			}
		})
	}
}
