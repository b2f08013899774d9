package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

const usage = `memcluster runs a Kubernetes API server in memory.

  memcluster assets DIR
      Fills DIR with a kube-apiserver and an etcd for envtest, and prints its path:
      KUBEBUILDER_ASSETS=$(memcluster assets DIR) go test ./...

  memcluster serve [flags]
      Serves a cluster on loopback until it is interrupted, and prints a kubeconfig.
      "memcluster serve -h" lists the flags.
`

func main() {
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // to ask for it would undo nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	err := run(ctx, programName(), os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "memcluster:", err)
		os.Exit(1)
	}
}

func programName() string { return strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") }

func run(ctx context.Context, name string, args []string) error {
	switch {
	case name == apiServerName:
		return runAPIServer(ctx, args)
	case name == etcdName:
		return runEtcd(ctx, args)
	case len(args) == 0:
		return fmt.Errorf("name a command\n\n%s", usage)
	}
	switch args[0] {
	case "assets":
		return runAssets(args[1:])
	case "serve":
		return runServe(ctx, args[1:])
	case "help", "-h", "-help", "--help":
		fmt.Print(usage)
		return nil
	}
	return fmt.Errorf("there is no command %q\n\n%s", args[0], usage)
}
