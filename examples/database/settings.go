package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// settings is what the command line and the environment say.
type settings struct {
	cluster    *rest.Config
	admin      *pgx.ConnConfig
	advertised address

	namespaces                   []string
	selector                     labels.Selector
	leaseNamespace, leaseName    string
	probeAddress, metricsAddress string
	shutdownGrace                time.Duration
}

// parseSettings takes the URL apart from the flags, which every process on a machine can read.
func parseSettings(args []string, postgresURL string, usage io.Writer) (s settings, err error) {
	flags := flag.NewFlagSet("database", flag.ContinueOnError)
	flags.SetOutput(usage)
	kubeconfig := flags.String("kubeconfig", "", "run against the cluster in this `file`")
	inCluster := flags.Bool("in-cluster", false, "run against the cluster of this pod")
	flags.Func("advertise", "the `host:port` at which applications reach PostgreSQL (default: that of $POSTGRES_URL)", func(value string) error {
		host, port, err := net.SplitHostPort(value)
		if err == nil && (host == "" || port == "") {
			err = errors.New("give both a host and a port")
		}
		s.advertised = address{host, port}
		return err
	})
	flags.Func("namespaces", "serve only this comma-separated `list` (default: all)", func(value string) error {
		s.namespaces = strings.Split(value, ",")
		return nil
	})
	flags.Func("selector", "serve only the shard of Databases with these `labels` (default: all)", func(value string) (err error) {
		s.selector, err = labels.Parse(value)
		return err
	})
	flags.StringVar(&s.leaseNamespace, "lease-namespace", "", "elect a leader, with a lease in this `namespace`")
	flags.StringVar(&s.leaseName, "lease-name", "", "the `name` of that lease, which each shard needs one of (default without -selector: database)")
	flags.StringVar(&s.probeAddress, "probe-address", "0", "serve /healthz and /readyz at this `address`; 0 is off")
	flags.StringVar(&s.metricsAddress, "metrics-address", "0", "serve /metrics at this `address`; 0 is off")
	flags.DurationVar(&s.shutdownGrace, "shutdown-grace", 25*time.Second, "how long running passes may take after SIGTERM")
	if err := flags.Parse(args); err != nil {
		return s, err
	}

	switch {
	case flags.NArg() > 0:
		return s, errors.New("only flags are expected: see -help")
	case *inCluster == (*kubeconfig != ""):
		return s, errors.New("name the cluster with either -kubeconfig or -in-cluster")
	case postgresURL == "":
		return s, errors.New("set POSTGRES_URL, such as postgres://admin:password@host:5432/postgres")
	}
	if s.admin, err = pgx.ParseConfig(postgresURL); err != nil {
		// The driver's error quotes the URL, and cannot always find the password to hide it.
		return s, errors.New("POSTGRES_URL is not valid: check its form, the escaping of its password, and the files that it names")
	}
	if s.leaseName == "" && s.selector == nil {
		s.leaseName = "database"
	}
	if s.advertised == (address{}) {
		s.advertised = address{s.admin.Host, fmt.Sprint(s.admin.Port)}
	}
	if *inCluster {
		s.cluster, err = rest.InClusterConfig()
	} else {
		s.cluster, err = clientcmd.BuildConfigFromFlags("", *kubeconfig)
	}
	return s, err
}
