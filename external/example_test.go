package external_test

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
)

func ExampleResource() {
	type request = ctrlkit.Request[*corev1.Namespace]
	buckets := map[types.UID]string{}
	bucket := external.Resource[*corev1.Namespace, string]{
		Find: func(_ context.Context, req *request) (string, bool, error) {
			name, ok := buckets[req.Object.UID]
			return name, ok, nil
		},
		Create: func(_ context.Context, req *request) error {
			buckets[req.Object.UID] = "logs-of-" + req.Object.Name
			return nil
		},
		Destroy: func(_ context.Context, req *request, _ string) (ctrlkit.Action, error) {
			delete(buckets, req.Object.UID)
			return ctrlkit.Done(), nil
		},
	}

	// A controller would make these calls.
	shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", UID: "1"}}
	req := &request{Object: shop, Client: fake.NewClientBuilder().WithObjects(shop).Build()}
	for _, call := range []func(context.Context, *request) (ctrlkit.Action, error){bucket.CreateOrUpdate, bucket.CreateOrUpdate, bucket.Delete} {
		action, err := call(context.Background(), req)
		fmt.Println(action, err, buckets)
	}
	// Output:
	// Pending("waiting for the resource to show after a create", 1s) <nil> map[1:logs-of-shop]
	// Done() <nil> map[1:logs-of-shop]
	// Done() <nil> map[]
}

type limited struct {
	limiter flowcontrol.RateLimiter
	next    http.RoundTripper
}

func (l limited) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := l.limiter.Wait(req.Context()); err != nil {
		return nil, external.NotCreated(&ctrlkit.Failure{Err: err, Transient: true})
	}
	return l.next.RoundTrip(req)
}

// One limiter on the provider's transport holds for all workers and kinds.
func Example_rateLimit() {
	provider := &http.Client{Transport: limited{flowcontrol.NewTokenBucketRateLimiter(5, 10), http.DefaultTransport}}

	ended, cancel := context.WithCancel(context.Background())
	cancel()
	req, _ := http.NewRequestWithContext(ended, http.MethodPost, "http://127.0.0.1:1/machines", nil)
	resp, err := provider.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	fmt.Println(err)
	// Output: Post "http://127.0.0.1:1/machines": context canceled
}
