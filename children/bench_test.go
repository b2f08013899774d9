package children_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// BenchmarkNoDrift times a whole CreateOrUpdate of one unchanged child, inside a
// pass of a running controller.
func BenchmarkNoDrift(b *testing.B) {
	for kind, child := range map[string]client.Object{"ConfigMap": configMap("child", "a", "1", "b", "2"), "Deployment": deployment("child", "app:1")} {
		b.Run(kind, func(b *testing.B) { findUnchanged(b, child) })
	}
}

// held returns a pass of p under a running controller, once s has nothing left to do.
func held(b *testing.B, s set) (*kittest.Cluster, *request) {
	c := kittest.InMemory(b, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs(), Workloads: true})
	requests := make(chan *request)
	c.Start(b, func(running context.Context, cluster *rest.Config) error {
		return ctrlkit.Run(quiet(running), cluster, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			action, err := s.CreateOrUpdate(ctx, req)
			if err == nil && action == ctrlkit.Done() {
				requests <- req
				<-running.Done()
			}
			return action, err
		}}, config{Scheme: testapi.Scheme()})
	})
	if err := c.Client().Create(b.Context(), &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}}); err != nil {
		b.Fatal(err)
	}
	req := <-requests
	c.Settle(b)
	return c, req
}

func converge(b *testing.B, s set, req *request) {
	if action, err := s.CreateOrUpdate(b.Context(), req); err != nil || action != ctrlkit.Done() {
		b.Fatal(action, err)
	}
}

func findUnchanged(b *testing.B, desired ...client.Object) {
	s := setOf(kinds(desired[0]), func(*widget) objects { return desired })
	c, req := held(b, s)
	requests := len(c.Requests())
	b.ReportAllocs()
	for b.Loop() {
		converge(b, s, req)
	}
	if sent := c.Requests()[requests:]; len(sent) > 0 {
		b.Fatalf("requests were sent: %v", sent)
	}
}

func configMaps(n int) (all objects) {
	for i := range n {
		all = append(all, configMap(fmt.Sprint("child-", i), "a", "1"))
	}
	return all
}

// BenchmarkScale has each case at two sizes, a factor of ten apart.
func BenchmarkScale(b *testing.B) {
	for _, n := range []int{500, 5000} {
		b.Run(fmt.Sprint("items=", n), func(b *testing.B) {
			child := deployment("child", "app:1")
			container := &child.Spec.Template.Spec.Containers[0]
			for i := range n {
				container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: "1"})
			}
			findUnchanged(b, child)
		})
		b.Run(fmt.Sprint("children=", n), func(b *testing.B) { findUnchanged(b, configMaps(n)...) })
		// This includes the time of the cluster in memory.
		b.Run(fmt.Sprint("pruned=", n), func(b *testing.B) {
			all := configMaps(n)
			full, empty := setOf(kinds(all[0]), func(*widget) objects { return all }), setOf(kinds(all[0]), func(*widget) objects { return nil })
			c, req := held(b, full)
			for b.Loop() {
				converge(b, empty, req)
				b.StopTimer()
				converge(b, full, req)
				c.Settle(b)
				b.StartTimer()
			}
		})
	}
}

// BenchmarkRollout changes every child, one at a time. It includes the time of the cluster in memory.
func BenchmarkRollout(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint("children=", n), func(b *testing.B) {
			all := configMaps(n)
			s := setOf([]children.Kind{{Object: all[0], MaxUnavailable: 1}}, func(*widget) objects { return all })
			c, req := held(b, s)
			var before, after syscall.Rusage
			rounds, _ := 0, syscall.Getrusage(syscall.RUSAGE_SELF, &before)
			for b.Loop() {
				rounds++
				for _, child := range all {
					child.(*corev1.ConfigMap).Data["a"] = fmt.Sprint("round ", rounds)
				}
				converge(b, s, req)
			}
			_ = syscall.Getrusage(syscall.RUSAGE_SELF, &after)
			b.ReportMetric(float64(after.Utime.Nano()+after.Stime.Nano()-before.Utime.Nano()-before.Stime.Nano())/1e6/float64(rounds), "cpu-ms/op")
			if writes := len(c.Writes()); writes < n*rounds {
				b.Fatalf("only %d writes were made", writes)
			}
		})
	}
}
