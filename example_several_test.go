package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
)

func runOperator(ctx context.Context, cluster *rest.Config, options manager.Options,
	settings ctrlkit.Reconciler[*corev1.ConfigMap], accounts ctrlkit.Reconciler[*corev1.ServiceAccount],
) error {
	mgr, err := ctrlkit.NewManager(cluster, options)
	if err != nil {
		return err
	}
	err = errors.Join(
		ctrlkit.Register(mgr, settings, ctrlkit.Config[*corev1.ConfigMap]{Finalizer: "example.com/settings"}),
		ctrlkit.Register(mgr, accounts, ctrlkit.Config[*corev1.ServiceAccount]{Workers: 2}),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func ExampleNewManager() {
	cluster, c := exampleCluster()
	defer cluster.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := c.Create(ctx, &corev1.ConfigMap{ObjectMeta: metaIn("default", "colours")}); err != nil {
		panic(err)
	}

	settings := ctrlkit.Funcs[*corev1.ConfigMap]{OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*corev1.ConfigMap]) (ctrlkit.Action, error) {
		stop() // the manager stops, and lets this pass finish
		fmt.Println(req.Object.Name, req.Object.Finalizers, ctx.Err())
		return ctrlkit.Done(), nil
	}}
	options := manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	fmt.Println(runOperator(ctx, cluster.Config(), options, settings, ctrlkit.Funcs[*corev1.ServiceAccount]{}))
	// Output:
	// colours [example.com/settings] <nil>
	// <nil>
}
