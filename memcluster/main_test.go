package memcluster_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

var plane struct {
	once    sync.Once
	running *controlplane.Plane
	err     error
}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	code := m.Run()
	var err error
	if plane.running != nil {
		err = plane.running.Stop()
	}
	if code == 0 {
		err = errors.Join(err, goleak.Find())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

var testCRDs = sync.OnceValue(func() []*apiextensionsv1.CustomResourceDefinition {
	manifest, err := os.ReadFile("testdata/gadgets.yaml")
	utilruntime.Must(err)
	gadgets := &apiextensionsv1.CustomResourceDefinition{}
	utilruntime.Must(yaml.UnmarshalStrict(manifest, gadgets))
	return append(testapi.CRDs(), gadgets)
})

// realCluster returns the control plane that all tests share.
func realCluster(t testing.TB) *rest.Config {
	t.Helper()
	plane.once.Do(func() {
		plane.running, plane.err = controlplane.Start(context.Background(), controlplane.Options{CRDs: testCRDs(), Collector: true})
	})
	if _, missing := errors.AsType[*controlplane.NotFoundError](plane.err); missing && os.Getenv("CI") == "" {
		t.Skip(plane.err)
	}
	expect.NoError(t, plane.err)
	return plane.running.Config()
}

func memoryCluster(t testing.TB) *rest.Config {
	t.Helper()
	return newCluster(t, memcluster.Options{Webhooks: &http.Transport{}}).Config()
}

func bareCluster(t testing.TB) *rest.Config {
	t.Helper()
	cluster, err := memcluster.New(memcluster.Options{})
	expect.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster.Config()
}

// newCluster adds the tests' CRDs to opts.
func newCluster(t testing.TB, opts memcluster.Options) *memcluster.Cluster {
	t.Helper()
	opts.CRDs = testCRDs()
	cluster, err := memcluster.New(opts)
	expect.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}
