package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/go-logr/logr"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/internal/testing/standin"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// entryName is that of the cluster, the user and the context in the kubeconfig.
const entryName = "memcluster"

func runServe(ctx context.Context, args []string) error {
	log.SetLogger(logr.Discard()) // the stand-ins use a client that complains if none is set
	flags := flag.NewFlagSet("memcluster serve", flag.ContinueOnError)
	port := flags.Uint("port", 0, "the port on 127.0.0.1; the default is a free one")
	file := flags.String("kubeconfig", "", "a new `file` for the kubeconfig, in place of standard output; it appears once the cluster is ready, and goes with it")
	workloads := flags.Bool("workloads", false, "give workloads their Pods, and have Pods become ready and claims bound; no container runs")
	flags.SetOutput(io.Discard)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		flags.SetOutput(os.Stdout)
		flags.Usage()
		return nil
	case err != nil:
		return fmt.Errorf("%w; `memcluster serve -h` lists the flags", err)
	case flags.NArg() > 0:
		return fmt.Errorf("serve takes only flags, and got %q", flags.Arg(0))
	}

	cluster, err := memcluster.New(memcluster.Options{Webhooks: memconfig.LoopbackWebhooks()})
	if err != nil {
		return err
	}
	defer cluster.Close()
	memconfig.Settings{Unique: true, NoAnonymous: true}.Apply(cluster.Config())
	if *workloads {
		standIns, err := standin.Start(cluster.Config(), nil)
		if err != nil {
			return err
		}
		defer standIns.Stop()
	}

	chain, key, err := selfSigned()
	if err != nil {
		return err
	}
	own, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return err
	}
	token := rand.Text()
	accepted := credentials{tokens: tokenfile.New(map[string]*user.DefaultInfo{token: {Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}})}
	var sockets endpoints
	address, err := sockets.listen(loopback, strconv.FormatUint(uint64(*port), 10), &tls.Config{Certificates: []tls.Certificate{own}}, accepted.guard(cluster))
	if err != nil {
		return fmt.Errorf("-port: %w", err)
	}
	kubeconfig, err := kubeconfigFor(address, chain, token)
	if err != nil {
		return err
	}
	if *file == "" {
		// The end of the output tells a reader that it has the whole of it.
		_, err = os.Stdout.Write(kubeconfig)
		err = errors.Join(err, os.Stdout.Close())
	} else if err = writeNew(*file, kubeconfig); err == nil {
		defer removeIfOurs(*file, token)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "memcluster: serving on https://%s until interrupted; its objects end with it\n", address)
	return sockets.serve(ctx)
}

func kubeconfigFor(address net.Addr, authority []byte, token string) ([]byte, error) {
	const name = entryName
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address.String(), CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// removeIfOurs spares a file that has been replaced or added to: tools write the keys of other clusters to whatever KUBECONFIG names.
func removeIfOurs(path, token string) {
	config, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err == nil && len(config.Clusters) == 1 && len(config.AuthInfos) == 1 {
		if admin := config.AuthInfos[entryName]; admin != nil && admin.Token == token {
			_ = os.Remove(path) // the next start names a file that is still there
			return
		}
	}
	fmt.Fprintf(os.Stderr, "memcluster: %s stays, since it now holds more than this cluster's kubeconfig\n", path)
}

// writeNew makes a whole file appear at once, for its owner alone. It replaces none, since that may be the key to a real cluster.
func writeNew(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".memcluster-")
	if err != nil {
		return fmt.Errorf("-kubeconfig: %w", err)
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Link(file.Name(), path)
	}
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("-kubeconfig: %s exists; remove it, or name a new file", path)
	}
	return err
}
