package observe_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/observe"
)

func Example() {
	type Gateway = unstructured.Unstructured
	set := observe.Set[*Gateway]{
		Field: "status.observedConfig",
		Observers: map[string]observe.Func[*Gateway]{
			"proxy": func(ctx context.Context, req *ctrlkit.Request[*Gateway], _ map[string]any) (map[string]any, error) {
				source := &corev1.ConfigMap{}
				if err := req.Track(ctx, client.ObjectKey{Namespace: "network", Name: "proxy"}, source); err != nil {
					return nil, client.IgnoreNotFound(err)
				}
				return map[string]any{"http": map[string]any{"proxy": source.Data["url"]}}, nil
			},
			"limits": func(context.Context, *ctrlkit.Request[*Gateway], map[string]any) (map[string]any, error) {
				return map[string]any{"http": map[string]any{"retries": 3}}, nil
			},
		},
	}

	// An operator makes set the first step of a dag. Here a literal stands in for a pass.
	req := &ctrlkit.Request[*Gateway]{Object: &Gateway{}, Client: fake.NewFakeClient(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "network", Name: "proxy"},
		Data:       map[string]string{"url": "http://proxy.example.com"},
	})}
	if _, err := set.CreateOrUpdate(context.Background(), req); err != nil {
		panic(err)
	}
	config, _, _ := unstructured.NestedMap(req.Object.Object, "status", "observedConfig")
	fmt.Println(config)
	// Output: map[http:map[proxy:http://proxy.example.com retries:3]]
}
