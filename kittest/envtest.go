package kittest

import (
	"crypto/ed25519"
	"encoding/pem"
	"net/http"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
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
	cluster, err := memcluster.New(memcluster.Options{Scheme: env.Scheme, Webhooks: memconfig.LoopbackWebhooks(), NoCollector: true})
	utilruntime.Must(err) // only a CRD can be wrong, and env installs those
	memory := cluster.Config()
	memconfig.Settings{WriteTime: memconfig.EnvtestWriteTime}.Apply(memory)
	env.UseExistingCluster, env.Config = new(true), rest.CopyConfig(memory)

	serving := &env.ControlPlane.GetAPIServer().SecureServing
	serving.Authn, serving.CA = impersonator{memory}, unusedCA()
	serving.Address, serving.Port = "memcluster.invalid", "443"
	return env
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
