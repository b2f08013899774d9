package kittest

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/standin"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/rights"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Options describes a test cluster. The zero value has the built-in kinds only.
type Options struct {
	// Scheme is for Client and the helpers. The default is client-go's.
	Scheme *runtime.Scheme
	// CRDs are served from the start. LoadCRDs reads them from manifests.
	CRDs []*apiextensionsv1.CustomResourceDefinition
	// Workloads starts stand-ins for the controller manager, the scheduler and a kubelet.
	// Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs get their Pods. A Pod gets a
	// node and an address, and takes two seconds to start and to stop. Claims are bound.
	// A status that the test writes stays until the next change to the spec, if it has the
	// current observedGeneration or, for a Job, a final condition.
	Workloads bool
	// PodReady is optional, and needs Workloads. It is the readiness probe of every Pod that
	// runs, and is asked each second, on another goroutine. A Job's Pod succeeds once it is ready.
	PodReady func(*corev1.Pod) bool
	// Role is a file or folder of Roles and ClusterRoles, such as config/rbac/role.yaml. The operator
	// may do only what they allow. If there are bindings too, only the roles that they give to a
	// ServiceAccount count. Explore fails with the rules that are missing, and lists those that no run used.
	Role string
	// Timeout bounds each wait, and each step and Check of a Trial. The default
	// is one minute, or two hours on a fake clock.
	Timeout time.Duration
}

// Cluster is a Kubernetes API for one test, and ends with it. If the test fails,
// it logs the operator's last writes and the objects, without the values of
// Secrets. Its methods are safe for concurrent use.
type Cluster struct {
	direct    *rest.Config
	operator  *rest.Config // direct, behind the guard
	guard     rights.Guard
	client    client.WithWatch
	raw       rest.Interface // to the server itself
	tap       wire.Tap
	footprint wire.Footprint
	timeout   time.Duration
	shared    bool              // other tests may use the server
	passes    atomic.Int64      // running now, under Run
	standIns  *standin.StandIns // nil without Options.Workloads
	atEnd     checks
	close     func()
}

// checks are made when a test that has not failed ends.
type checks struct {
	mu  sync.Mutex
	all []func() error
}

func (c *checks) add(check func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(c.all, check)
}

func (c *checks) make() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, check := range c.all {
		err = errors.Join(err, check())
	}
	return err
}

// InMemory starts a [memcluster.Cluster], which needs no other program and no socket.
// To get a fake clock, call it inside [testing/synctest.Test].
func InMemory(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c, err := newInMemory(opts, tuning{})
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	c.endWith(t)
	return c
}

// Real starts etcd and kube-apiserver on loopback, with a garbage collector and
// namespace deletion if kube-controller-manager lies beside them.
//
// The programs come from $KUBEBUILDER_ASSETS, else from .cache/controlplane/bin
// at or above the working directory, else from $PATH. Without them the test is
// skipped, or fails if $CI is set.
func Real(t testing.TB, opts Options) *Cluster {
	t.Helper()
	if testbed.Bubble() != "" {
		t.Fatal("kittest: a real server cannot run on a fake clock; use InMemory inside synctest.Test")
	}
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
	if !plane.Collecting() {
		t.Log("kittest: without kube-controller-manager, no garbage is collected and no namespace goes")
	}
	c, err := newCluster(plane.Config(), plane.Config(), nil, opts)
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	c.endWith(t)
	return c
}

// Connect uses a test server that is already running, such as an envtest that a
// whole suite shares. Each Cluster has its own requests and faults. The CRDs and
// objects that the test makes stay behind, and Workloads acts in all namespaces.
func Connect(t testing.TB, server *rest.Config, opts Options) *Cluster {
	t.Helper()
	if server == nil {
		t.Fatal("kittest: Connect needs the config of a running server, and got nil")
	}
	if err := controlplane.InstallCRDs(t.Context(), server, opts.CRDs...); err != nil {
		t.Fatalf("kittest: %v", err)
	}
	c, err := newCluster(server, server, nil, opts)
	if err != nil {
		t.Fatalf("kittest: %v", err)
	}
	c.shared = true
	c.endWith(t)
	return c
}

// newCluster gives the stand-ins for workload controllers a config of their own. The mapper may be nil.
func newCluster(server, forWorkloads *rest.Config, mapper meta.RESTMapper, opts Options) (*Cluster, error) {
	c := &Cluster{timeout: cmp.Or(opts.Timeout, time.Minute), close: func() {}}
	if testbed.Bubble() != "" {
		c.timeout = cmp.Or(opts.Timeout, 2*time.Hour)
	}
	c.direct = c.footprint.Wrap(server)
	c.operator = c.guard.Wrap(c.direct)
	var err error
	if c.guard.Role, err = loadRole(opts.Role); err != nil {
		return nil, err
	}
	if c.client, err = client.NewWithWatch(c.direct, client.Options{Scheme: cmp.Or(opts.Scheme, clientgoscheme.Scheme), Mapper: mapper}); err != nil {
		return nil, err
	}
	if c.raw, err = rest.UnversionedRESTClientFor(dynamic.ConfigFor(server)); err != nil {
		return nil, err
	}
	if opts.PodReady != nil && !opts.Workloads {
		return nil, errors.New("without Options.Workloads no Pod runs, and PodReady would never be asked; set both")
	}
	if opts.Workloads {
		if c.standIns, err = standin.Start(forWorkloads, opts.PodReady); err != nil {
			return nil, err
		}
		c.close = c.standIns.Stop
	}
	return c, nil
}

func (c *Cluster) endWith(t testing.TB) {
	t.Cleanup(func() {
		defer c.close()
		if err := c.atEnd.make(); err != nil && !t.Failed() && !t.Skipped() {
			t.Errorf("kittest: %v", err)
		}
		if err := c.guard.Missing(); err != nil {
			t.Logf("kittest: %v", err)
		}
		if t.Failed() {
			t.Logf("kittest: the cluster at the end of the test\n%s", c.dump())
		}
	})
}

// Config returns a new config for the operator. Its requests are recorded and subject to faults.
func (c *Cluster) Config() *rest.Config { return c.tap.Wrap(c.operator) }

// Client returns the test's own client. It has no cache, and is neither recorded nor subject to faults.
func (c *Cluster) Client() client.WithWatch { return c.client }
