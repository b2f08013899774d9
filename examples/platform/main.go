// Platform is an operator that installs its own CustomResourceDefinition and default
// objects, gathers a web console's configuration from a ConfigMap and a Secret, and
// rolls the console's Deployment when that configuration changes.
//
//	go run ./examples/platform -kubeconfig FILE
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig `file` of the cluster to install into")
	inCluster := flag.Bool("in-cluster", false, "install into the cluster that this pod runs in")
	flag.Parse()
	if err := connectAndRun(signals.SetupSignalHandler(), *kubeconfig, *inCluster); err != nil {
		slog.Error("The operator has failed", "err", err)
		os.Exit(1)
	}
}

func connectAndRun(ctx context.Context, kubeconfig string, inCluster bool) error {
	var cluster *rest.Config
	err := errors.New("name one cluster, with -kubeconfig or -in-cluster")
	if kubeconfig != "" && !inCluster {
		cluster, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	} else if kubeconfig == "" && inCluster {
		cluster, err = rest.InClusterConfig()
	}
	if err != nil {
		return err
	}
	return run(ctx, cluster)
}
