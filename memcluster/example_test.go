package memcluster_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

func Example() {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	c, err := client.New(cluster.Config(), client.Options{})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: "settings", Finalizers: []string{"example.com/backup"},
	}}
	key := client.ObjectKeyFromObject(settings)
	fmt.Println("create:", c.Create(ctx, settings))
	fmt.Println("delete:", c.Delete(ctx, settings))
	fmt.Println("get:", c.Get(ctx, key, settings))

	settings.Finalizers = nil
	fmt.Println("release:", c.Update(ctx, settings))
	fmt.Println("get:", c.Get(ctx, key, settings))
	// Output:
	// create: <nil>
	// delete: <nil>
	// get: <nil>
	// release: <nil>
	// get: configmaps "settings" not found
}
