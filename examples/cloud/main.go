// Cloud runs an operator for networks, subnets and instances against a small provider, both
// in memory, and plays a story with them. The operator is in controllers.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/examples/cloud/provider"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func main() {
	flags := flag.NewFlagSet("cloud", flag.ExitOnError)
	verbose := flags.Bool("v", false, "print the operator's log")
	address := flags.String("inspect", "", "stay up with objects that are stuck, and serve the page at this address; a bare :port is on loopback")
	_ = flags.Parse(os.Args[1:]) // exits on error

	log := logr.Discard()
	if *verbose {
		log = logr.FromSlogHandler(slog.Default().Handler())
	}
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	if *address == "" {
		err = run(ctx, os.Stdout, story.play)
	} else {
		err = runWithPage(ctx, os.Stdout, *address)
	}
	if err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "cloud:", err)
		os.Exit(1)
	}
}

// run sets up a cluster, a cloud and the operator, for as long as play takes.
func run(ctx context.Context, out io.Writer, play func(story, context.Context) error) error {
	cloud := &provider.Cloud{Token: "open-sesame", CreateTime: 500 * time.Millisecond, SearchLag: time.Second}
	server := httptest.NewServer(cloud)
	defer server.Close()
	cluster, err := memcluster.New(memcluster.Options{CRDs: crds()})
	if err != nil {
		return err
	}
	defer cluster.Close()
	user, err := client.New(cluster.Config(), client.Options{Scheme: newScheme()})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	api := provider.Client{URL: server.URL, HTTP: server.Client()}
	ended := make(chan error)
	go func() {
		err := operate(ctx, cluster.Config(), api, 2*cloud.SearchLag)
		stop()
		ended <- err
	}()
	err = play(story{out: out, cluster: user, cloud: cloud, api: api, namespace: "shop"}, ctx)
	stop()
	return errors.Join(err, <-ended)
}

// operate runs the operator until ctx ends.
func operate(ctx context.Context, cluster *rest.Config, cloud provider.Client, lag time.Duration) error {
	mgr, err := ctrlkit.NewManager(cluster, manager.Options{
		Scheme:      newScheme(),
		Metrics:     metricsserver.Options{BindAddress: "0"},
		BaseContext: func() context.Context { return context.WithoutCancel(ctx) },
	})
	if err != nil {
		return err
	}
	if err := register(mgr, cloud, lag); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
