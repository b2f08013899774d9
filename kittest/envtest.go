package kittest

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

// Envtest makes env start in memory, with no binaries, and returns it. Its webhooks are called, on loopback only.
//
// As under envtest, no garbage is collected, and a user from AddUser is held to the cluster's roles.
// The cluster has no socket, so env.KubeConfig and kubectl do not reach it, and settings of
// env.ControlPlane have no effect. USE_EXISTING_CLUSTER and env.Config are overridden.
// The cluster outlives env.Stop, and a second Start finds its objects: call Envtest again for an empty one.
func Envtest(env *envtest.Environment) *envtest.Environment {
	if env == nil {
		panic("kittest: Envtest needs an Environment, and got nil; pass &envtest.Environment{}")
	}
	// Stop tells an existing cluster nothing, so the connections to webhooks must end by themselves.
	webhooks := &http.Transport{DialContext: dialLoopback, IdleConnTimeout: time.Second}
	cluster, err := memcluster.New(memcluster.Options{Scheme: env.Scheme, Webhooks: webhooks, NoCollector: true})
	utilruntime.Must(err) // only a CRD can be wrong, and env installs those
	memory := cluster.Config()
	memory.Transport = unhurried{memory.Transport}
	env.UseExistingCluster, env.Config = new(true), rest.CopyConfig(memory)

	serving := &env.ControlPlane.GetAPIServer().SecureServing
	serving.Authn, serving.CA = impersonator{memory}, unusedCA()
	serving.Address, serving.Port = "memcluster.invalid", "443"
	return env
}

// unhurried holds back the answer to a write for about as long as a real server takes. Suites
// count on that, unawares, for a manager's cache to have seen the write before their next step.
type unhurried struct{ next http.RoundTripper }

func (u unhurried) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := u.next.RoundTrip(req)
	if err == nil && req.Method != http.MethodGet {
		time.Sleep(5 * time.Millisecond)
	}
	return resp, err
}

// dialLoopback looks up no name, so that a manifest's webhook cannot send a test's objects off the machine.
func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if ip, err := netip.ParseAddr(host); host != "localhost" && (err != nil || !ip.IsLoopback()) {
		return nil, fmt.Errorf("kittest calls webhooks on loopback only, not at %s; install this one through WebhookInstallOptions", host)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// impersonator makes the users of Environment.AddUser.
type impersonator struct{ memory *rest.Config }

func (impersonator) Configure(string, *envtest.Arguments) error { return nil }
func (impersonator) Start() error                               { return nil }
func (impersonator) Stop() error                                { return nil }

func (i impersonator) AddUser(user envtest.User, base *rest.Config) (*rest.Config, error) {
	cfg, memory := rest.CopyConfig(base), i.memory
	cfg.Impersonate = rest.ImpersonationConfig{UserName: user.Name, Groups: user.Groups}
	// envtest adds a CA to the config, and client-go refuses a Transport beside one.
	cfg.Dial, cfg.WrapTransport = memory.Dial, func(http.RoundTripper) http.RoundTripper { return memory.Transport }
	cfg.Wrap(base.WrapTransport)
	return cfg, nil
}

// unusedCA is for envtest, which hands out no user's config without a certificate that parses.
func unusedCA() []byte {
	_, key, err := ed25519.GenerateKey(nil)
	utilruntime.Must(err)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "memcluster"}, key)
	utilruntime.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: ca.Raw})
}
