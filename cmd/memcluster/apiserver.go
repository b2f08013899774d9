package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/cert"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// unsecured is whom the insecure port of an old kube-apiserver took every caller for.
var unsecured = &user.DefaultInfo{Name: "system:unsecured", Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

func runAPIServer(ctx context.Context, args []string) error {
	opts, err := readAPIServerFlags(args)
	if err != nil {
		return err
	}
	accepted, err := opts.credentials()
	if err != nil {
		return err
	}
	own, err := opts.certificate()
	if err != nil {
		return err
	}
	cluster, err := memcluster.New(memcluster.Options{Webhooks: memconfig.LoopbackWebhooks(), NoCollector: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	opts.settings.Apply(cluster.Config())

	var sockets endpoints
	config := &tls.Config{Certificates: []tls.Certificate{own}, ClientAuth: tls.RequestClientCert}
	if _, err := sockets.listen(opts.address, opts.port, config, accepted.guard(cluster)); err != nil {
		return fmt.Errorf("--bind-address and --secure-port: %w", err)
	}
	// Before controller-runtime v0.9, envtest uses no other port.
	if port := opts.insecurePort; port != "" && port != "0" {
		if _, err := sockets.listen(cmp.Or(opts.insecureAddress, loopback), port, nil, notFromBrowsers(as(unsecured, cluster))); err != nil {
			return fmt.Errorf("--insecure-bind-address and --insecure-port: %w", err)
		}
	}
	for _, etcd := range opts.etcd {
		if err := claimEtcd(ctx, etcd); err != nil {
			return err
		}
	}
	return sockets.serve(ctx)
}

func (o *apiServerOptions) credentials() (accepted credentials, err error) {
	if o.clientCAFile != "" {
		if accepted.clientCAs, err = cert.NewPool(o.clientCAFile); err != nil {
			return credentials{}, fmt.Errorf("--client-ca-file: %w", err)
		}
	}
	if o.tokenFile != "" {
		if accepted.tokens, err = tokenfile.NewCSV(o.tokenFile); err != nil {
			return credentials{}, fmt.Errorf("--token-auth-file: %w", err)
		}
	}
	return accepted, nil
}

// certificate returns the one that the flags name, or the one in the folder, which is made if it is missing.
func (o *apiServerOptions) certificate() (tls.Certificate, error) {
	flags, certFile, keyFile := "--tls-cert-file and --tls-private-key-file", o.certFile, o.keyFile
	if certFile == "" && keyFile == "" {
		if o.certDir == "" {
			return tls.Certificate{}, errors.New("in place of kube-apiserver, it needs --cert-dir or --tls-cert-file; to run it by hand, use `memcluster serve`")
		}
		flags, certFile, keyFile = "--cert-dir", filepath.Join(o.certDir, "apiserver.crt"), filepath.Join(o.certDir, "apiserver.key")
		if err := signIfMissing(certFile, keyFile); err != nil {
			return tls.Certificate{}, fmt.Errorf("%s: %w", flags, err)
		}
	}
	own, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s: %w", flags, err)
	}
	return own, nil
}

func signIfMissing(certFile, keyFile string) error {
	if present, err := cert.CanReadCertAndKey(certFile, keyFile); present || err != nil {
		return err
	}
	chain, key, err := selfSigned()
	if err != nil {
		return err
	}
	return errors.Join(cert.WriteCert(certFile, chain), os.WriteFile(keyFile, key, 0o600))
}

// selfSigned returns a certificate for loopback, followed by that of its issuer, and its key.
func selfSigned() (chain, key []byte, err error) {
	return cert.GenerateSelfSignedCertKey(loopback, []net.IP{net.IPv6loopback}, []string{"localhost"})
}
