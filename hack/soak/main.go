package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	becomeReplicaIfAsked()
	log.SetLogger(logr.Discard())
	p := plan{Replicas: 3, Names: 24, Patience: 3 * time.Minute}
	flag.Uint64Var(&p.Seed, "seed", 1, "decides the lives and the faults")
	flag.IntVar(&p.Lives, "lives", 1400, "objects to create, edit and delete")
	flag.IntVar(&p.Kills, "kills", 50, "times to send the leader SIGKILL")
	flag.IntVar(&p.Terms, "terms", 15, "times to send the leader SIGTERM")
	flag.IntVar(&p.Restarts, "restarts", 3, "times to restart the API server")
	flag.DurationVar(&p.Lease, "lease", 4*time.Second, "how long a lease lasts; raise it on a starved machine")
	limit := flag.Duration("timeout", time.Hour, "fail after this long")
	names := flag.String("operators", "sound,whole,no-finalizer", "which to soak, side by side: sound, whole, no-finalizer, no-election")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "soak: %q is no flag: see -h\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(ctx, *limit)
	err := soakAll(ctx, p, strings.Split(*names, ","))
	cancel()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func soakAll(ctx context.Context, p plan, names []string) error {
	if p.Lives < 1 || p.Lease < 2*time.Second || min(p.Kills, p.Terms, p.Restarts) < 0 {
		return errors.New("-lives must be positive, -lease at least 2s, and -kills, -terms and -restarts not negative")
	}
	for _, name := range names {
		if !slices.Contains(variants, variant(name)) {
			return fmt.Errorf("-operators: there is no %q: choose from %v", name, variants)
		}
	}
	failures := make([]error, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		all.Go(func() {
			if err := soakOne(ctx, p, variant(name)); err != nil {
				failures[i] = fmt.Errorf("%s: %w", name, err)
			}
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

func soakOne(ctx context.Context, p plan, v variant) error {
	dir, err := os.MkdirTemp("", "soak-")
	if err != nil {
		return err
	}
	r, err := soak(ctx, p, v, dir, func(format string, args ...any) {
		fmt.Fprintf(os.Stderr, "%s: %s\n", v, fmt.Sprintf(format, args...))
	})
	fmt.Print(r)
	if err == nil {
		err = r.verdict()
	}
	if err != nil {
		return fmt.Errorf("%w (the replicas' logs are in %s)", err, dir)
	}
	fmt.Printf("PASS: %s\n", v.expectation())
	return os.RemoveAll(dir)
}
