// Database is an operator that gives each Database object a login, a PostgreSQL
// database, a migration and an application, and takes them down in reverse.
package main

//go:generate go tool -modfile=../../hack/tools/go.mod controller-gen object crd paths=./api/... output:crd:dir=deploy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/examples/database/api/v1alpha1"
	"github.com/ctrlkit/ctrlkit/examples/database/postgres"
	"github.com/ctrlkit/ctrlkit/inspect"
)

// flushTimeout is what the last traces may take, after the shutdown grace.
const flushTimeout = 5 * time.Second

func main() {
	s, err := parseSettings(os.Args[1:], os.Getenv("POSTGRES_URL"), os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := withTracing(ctx, s.run); err != nil {
		slog.Error("The operator failed", "err", err)
		os.Exit(1)
	}
}

// run operates until ctx ends, and then lets the running passes finish.
func (s settings) run(ctx context.Context) error {
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	graph, err := newGraph(postgres.New(s.admin), s.advertised)
	if err != nil {
		return err
	}
	return ctrlkit.Run(ctx, s.cluster, graph, ctrlkit.Config[object]{
		Scheme:        scheme,
		Finalizer:     prefix + "database",
		Condition:     "Ready",
		Backoff:       ctrlkit.Backoff{Max: time.Minute},
		Namespaces:    s.namespaces,
		Selector:      s.selector,
		ShutdownGrace: s.shutdownGrace,
		Manager: func(o *manager.Options) {
			o.LeaderElection, o.LeaderElectionNamespace, o.LeaderElectionID = s.leaseNamespace != "", s.leaseNamespace, s.leaseName
			o.HealthProbeBindAddress, o.Metrics.BindAddress = s.probeAddress, s.metricsAddress
		},
	})
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme))
}

// withTracing exports run's spans if the standard variables name a collector.
func withTracing(ctx context.Context, run func(context.Context) error) error {
	_, shutdown, err := inspect.Install(ctx, inspect.Options{})
	if err != nil {
		return err
	}
	defer func() {
		flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := shutdown(flush); err != nil {
			slog.Warn("The last traces are lost", "err", err)
		}
	}()
	return run(ctx)
}
