// Tenant runs an operator for a whole stateful application on two clusters in memory, and plays a story with it. Each Tenant gets a bundle
// from templates, a migration for each version, and a last backup. The operator is in controller.go, and its least role in deploy/.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/standin"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

//go:embed deploy/crd.yaml
var crdManifest []byte

func crds() []*apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	utilruntime.Must(yaml.UnmarshalStrict(crdManifest, crd))
	return []*apiextensionsv1.CustomResourceDefinition{crd}
}

func main() {
	flags := flag.NewFlagSet("tenant", flag.ExitOnError)
	verbose := flags.Bool("v", false, "print the operator's log")
	_ = flags.Parse(os.Args[1:]) // exits on error

	log := logr.Discard()
	if *verbose {
		log = logr.FromSlogHandler(slog.Default().Handler())
	}
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "tenant:", err)
		os.Exit(1)
	}
}

// stage is a cluster in memory on which Pods seem to run.
type stage struct {
	*memcluster.Cluster
	client.Client
	workloads *standin.StandIns
}

func newStage() (s stage, err error) {
	if s.Cluster, err = memcluster.New(memcluster.Options{CRDs: crds()}); err != nil {
		return s, err
	}
	if s.Client, err = client.New(s.Config(), client.Options{Scheme: newScheme()}); err != nil {
		return s, err
	}
	s.workloads, err = standin.Start(s.Config(), nil)
	return s, err
}

func (s stage) close() {
	s.workloads.Stop()
	s.Close()
}

// inMemory returns an operator to which every kubeconfig leads to spoke, which has no socket.
func inMemory(spoke *rest.Config) operator {
	return operator{connect: func(kubeconfig []byte) (*rest.Config, error) {
		config, err := children.Kubeconfig(kubeconfig)
		if err == nil {
			config.Transport = spoke.Transport
		}
		return config, err
	}}
}

// run sets up two clusters and the operator, for as long as the story takes.
func run(ctx context.Context, out io.Writer) error {
	hub, err := newStage()
	if err != nil {
		return err
	}
	defer hub.close()
	spoke, err := newStage()
	if err != nil {
		return err
	}
	defer spoke.close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error)
	go func() {
		err := inMemory(spoke.Config()).run(ctx, hub.Config(), ctrlkit.Config[*Tenant]{})
		stop()
		ended <- err
	}()
	err = story{out: out, hub: hub, spoke: spoke}.play(ctx)
	stop()
	return errors.Join(err, <-ended)
}
