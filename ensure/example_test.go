package ensure_test

import (
	"context"
	"fmt"
	"testing/fstest"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func Example() {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		panic(err)
	}
	defer cluster.Close()
	c, err := client.New(cluster.Config(), client.Options{})
	if err != nil {
		panic(err)
	}

	// An operator embeds its files.
	defaults, err := ensure.Load(fstest.MapFS{"defaults.yaml": {Data: []byte(`
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: logging}, data: {level: info}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: banner}}
`)}}, "*.yaml")
	if err != nil {
		panic(err)
	}
	set := ensure.Set{Name: "shop", Suggested: defaults}
	fmt.Println(set.Ensure(context.Background(), c))
	fmt.Println(set.Ensure(context.Background(), c))
	set.Suggested = defaults[:1]
	fmt.Println(set.Ensure(context.Background(), c))
	// Output:
	// [created ConfigMap default/logging created ConfigMap default/banner] <nil>
	// [] <nil>
	// [deleted ConfigMap default/banner] <nil>
}
