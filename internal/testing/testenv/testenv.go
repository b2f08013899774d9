// Package testenv runs this module's tests on one real control plane per test binary.
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		c, namespace := testenv.New(t)
//		// Start a controller on c.Config(), confined to the namespace,
//		// and use c.Client(), c.Writes(), c.Inject and kittest.WaitFor.
//	}
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

var shared struct {
	inMain bool
	once   sync.Once
	plane  *controlplane.Plane
	err    error
}

// Main runs the tests, stops the control plane if one of them started it, fails
// if a goroutine is left, and exits.
func Main(m *testing.M, ignore ...goleak.Option) {
	shared.inMain = true
	log.SetLogger(logr.Discard()) // without one, controller-runtime prints a stack trace after 30 seconds
	code := m.Run()
	var err error
	if shared.plane != nil {
		err = shared.plane.Stop()
	}
	if code == 0 {
		err = errors.Join(err, goleak.Find(ignore...))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		code = 1
	}
	os.Exit(code)
}

// Plane returns the shared control plane, and starts it on first use, with
// testapi's CRDs and the garbage collector. Without the programs the test is
// skipped, or fails if $CI is set. A test that restarts the API server must not
// be parallel.
func Plane(t testing.TB) *controlplane.Plane {
	t.Helper()
	if !shared.inMain {
		t.Fatal("testenv: call testenv.Main from TestMain, or nothing will stop the control plane")
	}
	shared.once.Do(func() {
		shared.plane, shared.err = controlplane.Start(context.Background(), controlplane.Options{CRDs: testapi.CRDs(), Collector: true})
	})
	if _, missing := errors.AsType[*controlplane.NotFoundError](shared.err); missing && os.Getenv("CI") == "" {
		t.Skip(shared.err)
	}
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.plane
}

// Before reports whether the control plane is older than a version, such as "1.30".
func Before(t testing.TB, version string) bool {
	t.Helper()
	info, err := discovery.NewDiscoveryClientForConfigOrDie(Plane(t).Config()).ServerVersion()
	if err != nil {
		t.Fatal(err)
	}
	return utilversion.MustParseGeneric(info.Major + "." + strings.TrimSuffix(info.Minor, "+")).LessThan(utilversion.MustParseGeneric(version))
}

// New returns a view of the shared control plane that has its own requests and
// faults and testapi's scheme, and a new namespace. Objects outlive the test, so
// confine controllers to the namespace and use it to name cluster-scoped objects.
func New(t testing.TB) (c *kittest.Cluster, namespace string) {
	t.Helper()
	c = kittest.Connect(t, Plane(t).Config(), kittest.Options{Scheme: testapi.Scheme()})
	return c, Namespace(t, c)
}

// Namespace creates a further namespace.
func Namespace(t testing.TB, c *kittest.Cluster) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	if err := c.Client().Create(t.Context(), namespace); err != nil {
		t.Fatalf("testenv: creating a namespace: %v", err)
	}
	return namespace.Name
}

// InstallCRD creates a CRD, or replaces its spec, and waits until it is served.
// It is never removed, so give it a group of its own, as in
// testapi.CRD(namespace+".example.com", "Gadget"). The garbage collector takes
// up to 30 seconds to notice a new kind.
func InstallCRD(t testing.TB, crd *apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	if err := controlplane.InstallCRDs(t.Context(), Plane(t).Config(), crd); err != nil {
		t.Fatalf("testenv: %v", err)
	}
}
