package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubectl has this provider too
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const usage = `kubectl stuck says why objects are stuck in Terminating, and what to do.

  kubectl stuck [-n NAMESPACE]              everything that is being deleted, in the cluster or one namespace
  kubectl stuck KIND [-n NAMESPACE | -A]    the same for one kind
  kubectl stuck KIND/NAME... | KIND NAME... these objects
  kubectl stuck KIND [NAME...] --release FINALIZER [--yes]
                                            what taking a finalizer off gives up; --yes does it

Flags:
%s
Connection flags, as in kubectl:
%s`

const formatJSON = "json"

// options is the command line.
type options struct {
	// kind is as it was typed, and empty for all kinds.
	kind  string
	names []string
	// namespace is that of -n, or once the kubeconfig is loaded, of its context.
	namespace      string
	namespaceGiven bool
	allNamespaces  bool

	output string
	limit  int

	release     string
	includeLive bool
	yes         bool

	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	// sameCluster has the flags that a suggested command needs to reach the same cluster as the same user.
	sameCluster []string
}

// carriedFlags are repeated in suggested commands. None of them holds a secret.
var carriedFlags = []string{"kubeconfig", clientcmd.FlagContext, clientcmd.FlagClusterName, clientcmd.FlagAPIServer, clientcmd.FlagAuthInfoName, clientcmd.FlagImpersonate}

// parse returns pflag.ErrHelp once it has written the usage to help.
func parse(args []string, help io.Writer) (*options, error) {
	o := &options{}
	own := pflag.NewFlagSet("", pflag.ContinueOnError)
	own.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
	own.StringVarP(&o.output, "output", "o", "", "`json`, instead of a tree")
	own.IntVar(&o.limit, "limit", 10, "the most entries to show under each line, or 0 for all")
	own.StringVar(&o.release, "release", "", "say what taking this `finalizer` off would give up")
	own.BoolVar(&o.includeLive, "include-live", false, "with --release: also the objects that are not being deleted")
	own.BoolVar(&o.yes, "yes", false, "with --release: do it")

	connection, names := pflag.NewFlagSet("", pflag.ContinueOnError), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Default, names.Timeout.Description = "1m", "How long to wait for a single request, or 0 for no limit"
	connection.StringVar(&o.kubeconfig, "kubeconfig", "", "Path to the kubeconfig file")
	clientcmd.BindOverrideFlags(&o.overrides, connection, names)

	flags := pflag.NewFlagSet("kubectl stuck", pflag.ContinueOnError)
	flags.AddFlagSet(own)
	flags.AddFlagSet(connection)
	flags.SetOutput(io.Discard)
	if err := flags.Parse(args); errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintf(help, usage, own.FlagUsages(), connection.FlagUsagesWrapped(120))
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w: --help lists the flags", err)
	}
	o.namespace, o.namespaceGiven = o.overrides.Context.Namespace, flags.Changed(clientcmd.FlagNamespace)
	for _, name := range carriedFlags {
		if flags.Changed(name) {
			o.sameCluster = append(o.sameCluster, "--"+name+"="+flags.Lookup(name).Value.String())
		}
	}
	for _, group := range o.overrides.AuthInfo.ImpersonateGroups {
		o.sameCluster = append(o.sameCluster, "--"+clientcmd.FlagImpersonateGroup+"="+group)
	}
	if flags.Changed("release") && o.release == "" {
		return nil, errors.New("--release is empty: name the finalizer to take off")
	}
	if err := o.readTargets(flags.Args()); err != nil {
		return nil, err
	}
	return o, o.check()
}

// readTargets takes KIND, KIND NAME... or KIND/NAME...
func (o *options) readTargets(args []string) error {
	for i, arg := range args {
		kind, name, slashed := strings.Cut(arg, "/")
		switch {
		case slashed != strings.Contains(args[0], "/"):
			return fmt.Errorf("%q and %q do not go together: write KIND/NAME..., or KIND NAME", args[0], arg)
		case !slashed && i > 0:
			kind, name = o.kind, arg
		}
		switch {
		case kind == "" || (slashed || i > 0) && (name == "" || len(content.IsPathSegmentName(name)) > 0):
			return fmt.Errorf("%q names no object: write KIND/NAME, and the namespace after -n", arg)
		case strings.Contains(kind, ",") || i > 0 && kind != o.kind:
			return errors.New("several kinds are named: name one, or none to see them all")
		}
		if o.kind = kind; name != "" && !slices.Contains(o.names, name) {
			o.names = append(o.names, name)
		}
	}
	return nil
}

func (o *options) check() error {
	switch {
	case o.output != "" && o.output != formatJSON:
		return fmt.Errorf("there is no output format %q: use -o json, or leave it out for a tree", o.output)
	case o.limit < 0:
		return errors.New("--limit is negative: give a count, or 0 for all")
	case o.namespaceGiven && len(validation.IsDNS1123Label(o.namespace)) > 0:
		return fmt.Errorf("-n %q is not the name of a namespace: give one, or -A for all", o.namespace)
	case o.namespaceGiven && o.allNamespaces:
		return errors.New("-n and -A contradict each other: give one of them")
	case o.release == "" && (o.yes || o.includeLive):
		return errors.New("--yes and --include-live only go with --release FINALIZER")
	case strings.HasPrefix(o.release, "-"):
		return fmt.Errorf("--release is followed by %q: put the name of the finalizer there", o.release)
	case o.release != "" && o.kind == "":
		return errors.New("--release needs a kind: write kubectl stuck KIND --release FINALIZER")
	case isBuiltIn(o.release):
		return fmt.Errorf("%s is Kubernetes' own finalizer, and taking it off can lose data or strand objects: run this without --release to see what it waits for", o.release)
	}
	return nil
}

// loadKubeconfig finds the cluster and the default namespace as kubectl does.
func (o *options) loadKubeconfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = o.kubeconfig, nil // a migration would write a file
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &o.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: set KUBECONFIG, or give --kubeconfig")
	}
	var namespaceErr error
	o.namespace, _, namespaceErr = loader.Namespace()
	if err = cmp.Or(err, namespaceErr); err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	return config, nil
}
