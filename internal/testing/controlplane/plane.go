// Package controlplane runs etcd and kube-apiserver on loopback, with RBAC on,
// for tests, demos and benchmarks. It never connects to an existing cluster.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

const (
	startTimeout = 3 * time.Minute // a busy CI machine is many times slower than a laptop
	stopTimeout  = 30 * time.Second
)

// Options says what a control plane has from the start.
type Options struct {
	CRDs []*apiextensionsv1.CustomResourceDefinition

	// Collector starts the garbage collector and the namespace controller, if
	// kube-controller-manager is installed. Plane.Collecting tells.
	Collector bool
	// Controllers are further ones of kube-controller-manager to run beside the collector.
	Controllers []string

	// Flags are further flags of kube-apiserver, without their dashes.
	Flags map[string]string
}

// Plane is a running control plane. Its methods are safe for concurrent use.
type Plane struct {
	binaries   Binaries
	dir        string
	admin      *rest.Config
	kubeconfig []byte
	collector  *collector
	reaper     *reaper

	mu sync.Mutex
	// envtest.Environment is avoided: USE_EXISTING_CLUSTER could point it at a live cluster.
	servers envtest.ControlPlane
}

// Start returns once the CRDs are served and the collector, if any, has been
// seen to collect. The context bounds the waiting only. If the programs are
// missing, the error is a *NotFoundError.
func Start(ctx context.Context, opts Options) (*Plane, error) {
	binaries, err := Find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "controlplane-")
	if err != nil {
		return nil, err
	}
	p := &Plane{binaries: binaries, dir: dir}
	if err := p.start(ctx, opts); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the control plane: %w", err), p.Stop())
	}
	return p, nil
}

func (p *Plane) start(ctx context.Context, opts Options) (err error) {
	if p.reaper, err = startReaper(p.dir); err != nil {
		return err
	}
	if err := p.startServers(opts.Flags); err != nil {
		return err
	}
	admin, err := p.servers.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, &rest.Config{QPS: -1})
	if err != nil {
		return err
	}
	p.admin = admin.Config()
	if p.kubeconfig, err = admin.KubeConfig(); err != nil {
		return err
	}
	if err := p.awaitDefaultNamespace(ctx); err != nil {
		return err
	}
	if err := InstallCRDs(ctx, p.admin, opts.CRDs...); err != nil {
		return err
	}
	if !opts.Collector || p.binaries.ControllerManager == "" {
		return nil
	}
	return p.startCollector(ctx, opts.Controllers)
}

func (p *Plane) startServers(flags map[string]string) error {
	etcd, err := p.reaper.adopt(p.binaries.Etcd)
	if err != nil {
		return err
	}
	apiServer, err := p.reaper.adopt(p.binaries.APIServer)
	if err != nil {
		return err
	}
	var output tail
	// Another process can take a port between its choice and its use.
	for range 3 {
		p.servers = envtest.ControlPlane{
			Etcd: &envtest.Etcd{
				Path: etcd, DataDir: filepath.Join(p.dir, "etcd"), Err: &output,
				StartTimeout: startTimeout, StopTimeout: stopTimeout,
			},
			APIServer: &envtest.APIServer{
				// With a CertDir of our own, credentials outlive a restart.
				Path: apiServer, CertDir: p.dir, Err: &output,
				StartTimeout: startTimeout, StopTimeout: stopTimeout,
			},
		}
		p.servers.APIServer.Configure().
			Set("advertise-address", "127.0.0.1").
			Set("endpoint-reconciler-type", "none").
			Set("service-cluster-ip-range", "10.0.0.0/16").
			Set("shutdown-send-retry-after", "true") // else open watches hold up a stop for a minute
		for name, value := range flags {
			p.servers.APIServer.Configure().Set(name, value)
		}
		if err = p.servers.Start(); err == nil {
			return nil
		}
		if err := errors.Join(os.RemoveAll(p.servers.Etcd.DataDir), os.RemoveAll(filepath.Join(p.dir, "apiserver.crt"))); err != nil {
			return err
		}
	}
	return fmt.Errorf("%w; its last output:\n%s", err, &output)
}

func (p *Plane) awaitDefaultNamespace(ctx context.Context) error {
	core, err := corev1client.NewForConfig(p.admin)
	if err != nil {
		return err
	}
	return poll(ctx, "the default namespace", func(ctx context.Context) error {
		_, err := core.Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// Config returns a new copy of the administrator's config. It has no rate limit.
func (p *Plane) Config() *rest.Config { return rest.CopyConfig(p.admin) }

// Kubeconfig returns the administrator's credentials as a kubeconfig file.
func (p *Plane) Kubeconfig() []byte { return append([]byte(nil), p.kubeconfig...) }

// Kubectl returns the path of kubectl, or "" if it is not installed.
func (p *Plane) Kubectl() string { return p.binaries.Kubectl }

// Collecting reports whether the garbage collector and the namespace controller run.
func (p *Plane) Collecting() bool { return p.collector != nil }

// User returns the config and the kubeconfig file of a user who has no rights
// until a role is bound to that name.
func (p *Plane) User(name string) (*rest.Config, []byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	user, err := p.servers.AddUser(envtest.User{Name: name}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, nil, fmt.Errorf("adding user %q: %w", name, err)
	}
	kubeconfig, err := user.KubeConfig()
	return user.Config(), kubeconfig, err
}

// RestartAPIServer stops kube-apiserver, calls whileDown unless it is nil, and
// starts the server again. Its port, its data and all configs stay valid.
func (p *Plane) RestartAPIServer(ctx context.Context, whileDown func()) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.servers.APIServer.Stop(); err != nil {
		return fmt.Errorf("stopping kube-apiserver: %w", err)
	}
	if whileDown != nil {
		whileDown()
	}
	if err := p.servers.APIServer.Start(); err != nil {
		return fmt.Errorf("starting kube-apiserver again: %w", err)
	}
	return p.awaitDefaultNamespace(ctx)
}

// Stop ends the processes and removes their data. It may be called twice.
func (p *Plane) Stop() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.collector.stop()
	err := p.servers.Stop()
	p.reaper.dismiss()
	return errors.Join(err, os.RemoveAll(p.dir))
}

// poll calls try until it succeeds, and reports its last error if it never does.
func poll(ctx context.Context, what string, try func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = try(ctx)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(err, last))
	}
	return nil
}

// tail keeps the end of a process's output, for error messages.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 2000
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-keep):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}
