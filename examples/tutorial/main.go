// Tutorial is an operator for Sites, which runs on the cluster that -kubeconfig names.
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
)

// loggedDNS stands where your provider's client would.
type loggedDNS struct{}

func (loggedDNS) Register(_ context.Context, name string) error {
	return log.Output(1, "register "+name)
}
func (loggedDNS) Unregister(_ context.Context, name string) error {
	return log.Output(1, "unregister "+name)
}

func main() {
	flags := flag.NewFlagSet("sites", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "the cluster to run on")
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	if *kubeconfig == "" {
		log.Fatal("name a cluster with -kubeconfig")
	}
	cluster, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err == nil {
		err = operate(signals.SetupSignalHandler(), cluster, loggedDNS{})
	}
	if err != nil {
		log.Fatal(err)
	}
}
