package main

import (
	"context"
	"io"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

// A ConfigMap waits for a controller that has gone. This asks what a release would give up, on a cluster in memory.
func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	cluster, err := memcluster.New(memcluster.Options{})
	must(err)
	defer cluster.Close()
	c, err := client.New(cluster.Config(), client.Options{})
	must(err)
	ctx := context.Background()
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: "settings", Finalizers: []string{"example.com/backup", "example.com/audit"},
	}}
	must(c.Create(ctx, settings))
	must(c.Delete(ctx, settings))

	opts, err := parse([]string{"cm/settings", "-n", "default", "--release", "example.com/backup"}, io.Discard)
	must(err)
	must(execute(ctx, cluster.Config(), opts, os.Stdout))
	// Output:
	// ConfigMap default/settings still waits for example.com/audit
	// └─ it has no ledger to tell what is lost: whatever its controller would clean up is left behind
	//
	// Nothing was changed. --yes takes example.com/backup off 1 object in the namespace default, with no cleanup. That gives up 1 cleanup of which no ledger tells.
}
