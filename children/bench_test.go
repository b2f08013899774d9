package children_test

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// BenchmarkNoDrift times a whole CreateOrUpdate of one unchanged child, inside a
// pass of a running controller.
func BenchmarkNoDrift(b *testing.B) {
	for kind, child := range map[string]client.Object{"ConfigMap": configMap("child", "a", "1", "b", "2"), "Deployment": deployment("child", "app:1")} {
		b.Run(kind, func(b *testing.B) {
			s := setOf(kinds(child), func(*widget) objects { return objects{child} })
			c := kittest.InMemory(b, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs(), Workloads: true})
			held := make(chan *request)
			c.Start(b, func(running context.Context, cluster *rest.Config) error {
				return ctrlkit.Run(quiet(running), cluster, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
					action, err := s.CreateOrUpdate(ctx, req)
					if err == nil && action == ctrlkit.Done() {
						held <- req
						<-running.Done()
					}
					return action, err
				}}, config{Scheme: testapi.Scheme()})
			})
			if err := c.Client().Create(b.Context(), &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}}); err != nil {
				b.Fatal(err)
			}
			req := <-held
			c.Settle(b)
			requests := len(c.Requests())
			b.ReportAllocs()
			for b.Loop() {
				if action, err := s.CreateOrUpdate(b.Context(), req); err != nil || action != ctrlkit.Done() {
					b.Fatal(action, err)
				}
			}
			if sent := c.Requests()[requests:]; len(sent) > 0 {
				b.Fatalf("requests were sent: %v", sent)
			}
		})
	}
}
