// Quickstart runs a small controller through one object's life, and prints the
// trace of every pass. The controller is in controller.go; the rest is scaffolding.
//
// With OTEL_EXPORTER_OTLP_ENDPOINT set, it also exports the traces.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/inspect"
)

// closingTime bounds each of the things that happen after the story or a signal.
const closingTime = 30 * time.Second

type options struct {
	kubeconfig    string
	keep, verbose bool
	slow          time.Duration
}

func main() {
	var opts options
	flags := flag.NewFlagSet("quickstart", flag.ExitOnError)
	flags.StringVar(&opts.kubeconfig, "kubeconfig", "", "run on this cluster, in a new namespace, instead of in memory")
	flags.BoolVar(&opts.keep, "keep", false, "leave the namespace and the CRD in the cluster")
	flags.BoolVar(&opts.verbose, "v", false, "print the controller's log")
	flags.DurationVar(&opts.slow, "slow", 0, "make each pass take this long, to try Ctrl-C in the middle of one")
	_ = flags.Parse(os.Args[1:]) // exits on error

	log := logr.Discard()
	if opts.verbose {
		log = logr.FromSlogHandler(slog.Default().Handler())
	}
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	ctx, stop := signal.NotifyContext(logr.NewContext(context.Background(), log), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	if err := run(ctx, opts); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) (err error) {
	// finish runs a last step even after a signal, which by itself is no failure.
	finish := func(step func(context.Context) error) {
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			err = nil
		}
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTime+opts.slow)
		defer cancel()
		err = errors.Join(err, step(closing))
	}

	outcomes := make(chan string, 100)
	_, flush, err := inspect.Install(ctx, inspect.Options{Print: io.MultiWriter(os.Stdout, outcomeReader(outcomes))})
	if err != nil {
		return err
	}
	defer finish(flush) // after Stop, so that the last spans are flushed too

	stage := &stage{keep: opts.keep}
	defer finish(stage.clear)
	if err := stage.set(ctx, opts.kubeconfig); err != nil {
		return err
	}

	config := noteConfig
	config.Scheme, config.Namespaces = stage.client.Scheme(), []string{stage.namespace}
	controller, err := ctrlkit.Start(ctx, stage.cluster, slowed(noteFiles{stage.dir}, opts.slow), config)
	if err != nil {
		return err
	}
	defer finish(func(ctx context.Context) error {
		fmt.Println("\n== Stop")
		if err := controller.Stop(ctx); err != nil {
			return err
		}
		fmt.Println("Stopped cleanly.")
		return nil
	})
	return story{stage: stage, outcomes: outcomes, patience: time.Minute + opts.slow}.play(ctx)
}

// slowed makes CreateOrUpdate take longer.
func slowed(r ctrlkit.Reconciler[*Note], by time.Duration) ctrlkit.Reconciler[*Note] {
	if by <= 0 {
		return r
	}
	return ctrlkit.Funcs[*Note]{OnDelete: r.Delete, OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*Note]) (ctrlkit.Action, error) {
		fmt.Printf("A pass has begun, and takes %s.\n", by)
		select {
		case <-ctx.Done():
			return ctrlkit.Done(), ctx.Err()
		case <-time.After(by):
			return r.CreateOrUpdate(ctx, req)
		}
	}}
}
