package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	// The libraries log what servers say, unescaped. Whatever matters also comes back as an error.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	// No signal is caught: a release prints its plan first, and is safe to run again.
	os.Exit(run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parse(args, stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	var config *rest.Config
	if err == nil {
		config, err = opts.loadKubeconfig()
	}
	if err == nil {
		err = execute(ctx, config, opts, stdout)
	}
	if err != nil {
		fmt.Fprintln(stderr, "kubectl stuck:", printable(err.Error()))
		return 1
	}
	return 0
}

func execute(ctx context.Context, config *rest.Config, opts *options, stdout io.Writer) error {
	c, err := connect(config)
	if err != nil {
		return err
	}
	s, err := newSurvey(c, opts)
	if err != nil {
		return err
	}
	var r *report
	if opts.release == "" {
		r, err = s.explain(ctx)
	} else {
		r, err = s.release(ctx, stdout)
	}
	if r == nil {
		return err
	}
	// A release that has partly failed has both a report and an error.
	return errors.Join(err, r.write(stdout, opts.output))
}
