package ctrlkit_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	clusterconfig "sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func exampleCluster() (*memcluster.Cluster, client.Client) {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		log.Fatal(err)
	}
	c, err := client.New(cluster.Config(), client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	return cluster, c
}

// One object's life, on an in-memory cluster.
func Example() {
	ctx := logr.NewContext(context.Background(), logr.Discard())
	cluster, c := exampleCluster()
	defer cluster.Close()

	calls := make(chan string)
	say := func(what string) func(context.Context, *ctrlkit.Request[*corev1.ConfigMap]) (ctrlkit.Action, error) {
		return func(_ context.Context, req *ctrlkit.Request[*corev1.ConfigMap]) (ctrlkit.Action, error) {
			calls <- fmt.Sprint(what, " ", req.Object.Name, " ", req.Object.Finalizers)
			return ctrlkit.Done(), nil
		}
	}
	controller, err := ctrlkit.Start(ctx, cluster.Config(),
		ctrlkit.Funcs[*corev1.ConfigMap]{OnCreateOrUpdate: say("create or update"), OnDelete: say("delete")},
		ctrlkit.Config[*corev1.ConfigMap]{Finalizer: "example.com/cleanup"})
	if err != nil {
		log.Fatal(err)
	}

	greeting := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "greeting"}}
	if err := c.Create(ctx, greeting); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-calls)
	if err := c.Delete(ctx, greeting); err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-calls)
	fmt.Println("stop:", controller.Stop(ctx))
	// Output:
	// create or update greeting [example.com/cleanup]
	// delete greeting [example.com/cleanup]
	// stop: <nil>
}

// One shard of a controller in production.
func ExampleRun() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	shard := os.Getenv("SHARD")
	err := ctrlkit.Run(ctx, clusterconfig.GetConfigOrDie(), ctrlkit.Funcs[*corev1.ConfigMap]{}, ctrlkit.Config[*corev1.ConfigMap]{
		Finalizer: "example.com/cleanup",
		Selector:  labels.SelectorFromSet(labels.Set{"example.com/shard": shard}),
		Manager: func(options *manager.Options) {
			options.LeaderElection = true // outside a cluster, also set LeaderElectionNamespace
			options.LeaderElectionID = "greeter.example.com"
			options.Metrics.BindAddress = ":8080"
			options.HealthProbeBindAddress = ":8081"
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleMerge() {
	action := ctrlkit.Merge(ctrlkit.RequeueAfter(time.Minute), ctrlkit.Pending("the disk is being made", time.Hour))
	fmt.Println(action, ctrlkit.Merge(ctrlkit.Done(), ctrlkit.RequeueAfter(time.Second)), ctrlkit.Merge())
	// Output: Pending("the disk is being made", 1m0s) RequeueAfter(1s) Done()
}

// A change to any Namespace wakes the Secrets that have opted in.
func ExampleWatches() {
	namespaces := ctrlkit.Watches(&corev1.Namespace{}, func(ctx context.Context, cache client.Reader, _ client.Object) (keys []client.ObjectKey, err error) {
		var secrets corev1.SecretList
		err = cache.List(ctx, &secrets, client.HasLabels{"example.com/mirror"})
		for _, secret := range secrets.Items {
			keys = append(keys, client.ObjectKeyFromObject(&secret))
		}
		return keys, err
	})
	_ = ctrlkit.Config[*corev1.Secret]{Watches: []ctrlkit.Watch{namespaces}}
}

func ExampleRelease() {
	ctx := context.Background()
	cluster, c := exampleCluster()
	defer cluster.Close()
	held := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "held", Finalizers: []string{"example.com/cleanup"}}}
	if err := c.Create(ctx, held); err != nil {
		log.Fatal(err)
	}

	released, err := ctrlkit.Release(ctx, c, &corev1.ConfigMap{}, "example.com/cleanup")
	fmt.Println(released, err)
	// Output: 1 <nil>
}
