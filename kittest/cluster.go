// Package kittest tests Kubernetes operators, whether or not they use ctrlkit.
package kittest

import (
	"cmp"
	"errors"
	"os"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/wire"
)

// Options describes a test cluster. The zero value has the built-in kinds only.
type Options struct {
	// Scheme is for Client and the helpers. The default is client-go's.
	Scheme *runtime.Scheme
	// CRDs are served from the start.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Workloads makes Deployments, StatefulSets, DaemonSets and Pods ready, and Jobs complete.
	Workloads bool
	// Timeout bounds each wait. The default is one minute.
	Timeout time.Duration
}

// Cluster is a Kubernetes API for one test, and ends with it. Its methods are
// safe for concurrent use.
type Cluster struct {
	direct  *rest.Config
	client  client.WithWatch
	tap     wire.Tap
	timeout time.Duration
}

// Real starts etcd and kube-apiserver on loopback, with a garbage collector and
// namespace deletion if kube-controller-manager lies beside them.
//
// The programs come from $KUBEBUILDER_ASSETS, else from .cache/controlplane/bin
// at or above the working directory, else from $PATH. Without them the test is
// skipped, or fails if $CI is set.
func Real(t testing.TB, opts Options) *Cluster {
	t.Helper()
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: opts.CRDs, Collector: true})
	if _, missing := errors.AsType[*controlplane.NotFoundError](err); missing && os.Getenv("CI") == "" {
		t.Skipf("kittest: %v", err)
	}
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	t.Cleanup(func() {
		if err := plane.Stop(); err != nil {
			t.Errorf("kittest: stopping the control plane: %v", err)
		}
	})
	opts.CRDs = nil
	return Connect(t, plane.Config(), opts)
}

// Connect uses a test server that is already running, such as an envtest that a
// whole suite shares. Each Cluster has its own requests and faults. The CRDs and
// objects that the test makes stay behind.
func Connect(t testing.TB, server *rest.Config, opts Options) *Cluster {
	t.Helper()
	if server == nil {
		t.Fatal("kittest: Connect needs the config of a running server, and got nil")
	}
	if err := controlplane.InstallCRDs(t.Context(), server, opts.CRDs...); err != nil {
		t.Fatalf("kittest: %v", err)
	}
	cl, err := client.NewWithWatch(server, client.Options{Scheme: cmp.Or(opts.Scheme, clientgoscheme.Scheme)})
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	return &Cluster{direct: rest.CopyConfig(server), client: cl, timeout: cmp.Or(opts.Timeout, time.Minute)}
}

// Config returns a new config for the operator. Its requests are recorded and subject to faults.
func (c *Cluster) Config() *rest.Config { return c.tap.Wrap(c.direct) }

// Client returns the test's own client. It has no cache, and is neither recorded nor subject to faults.
func (c *Cluster) Client() client.WithWatch { return c.client }
