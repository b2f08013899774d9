package memcluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/webhook"
)

// Options describes a new cluster. The zero value gives one with the built-in kinds.
type Options struct {
	// Scheme holds the caller's Go types. As on a real server, only a CRD makes a kind
	// exist: the scheme lets a 404 name the kinds whose CRDs are missing. It may be nil.
	Scheme *runtime.Scheme

	// CRDs are established before New returns. More can be created through the API.
	CRDs []*apiextensionsv1.CustomResourceDefinition

	// Webhooks reaches admission and conversion webhooks. With nil, none is called. A webhook
	// behind a Service has the URL https://name.namespace.svc:port/path. An *http.Transport is
	// copied to trust each webhook's caBundle. A webhook may itself call the cluster.
	Webhooks http.RoundTripper

	// NoCollector leaves out what envtest lacks: no garbage is collected, a deleted namespace
	// stays with all that is in it, and so does a deleted claim or volume.
	NoCollector bool
}

// Cluster is an in-memory Kubernetes API. It is safe for concurrent use.
type Cluster struct {
	scheme      *runtime.Scheme
	webhooks    *webhook.Client // nil: none is called
	noCollector bool
	settings    memconfig.Settings

	// mu makes each request that calls no webhook, with all that follows from it, one atomic step.
	// Nothing waits while holding it.
	mu         sync.Mutex
	closed     bool
	version    uint64 // of the latest write
	kinds      map[schema.GroupVersionResource]*kind
	tables     map[schema.GroupResource]*table
	dependents map[types.UID]map[location]struct{} // by the UID of their owner
	watchers   map[*watcher]struct{}
	unsettled  []change          // writes that the built-in controllers have yet to see
	issued     map[string]uint64 // how many UIDs or names each seed has given
	pool       service.Pool
	tokens     map[string]token
	remains    map[string]*remains                      // by terminating namespace
	graceOver  map[types.UID]bool                       // likewise; nil unless DelayNamespaces was called
	variation  uint64                                   // see Vary
	hooks      map[schema.GroupResource][]*webhook.Hook // read from the configurations, until they change
}

var errClosed = errors.New("memcluster: the cluster is closed")

// New returns a cluster that holds what a bare API server makes when it starts, and opts.CRDs.
func New(opts Options) (*Cluster, error) {
	origin, err := originOf(opts)
	if err != nil {
		return nil, err
	}
	c := origin.clone()
	c.scheme = opts.Scheme
	if opts.Webhooks != nil {
		c.webhooks = webhook.NewClient(opts.Webhooks)
	}
	return c, nil
}

func (c *Cluster) seed(resource schema.GroupResource, typed runtime.Object) error {
	r := &request{kind: c.tables[resource].kind, manager: serverManager}
	obj, err := r.kind.fromTyped(typed)
	if err != nil {
		return err
	}
	_, err = c.create(r, obj)
	return err
}

// Config returns a new configuration for clients of the cluster, without a rate limit.
// It can be copied, and its transport wrapped with Wrap.
func (c *Cluster) Config() *rest.Config {
	return &rest.Config{
		Host:      "http://memcluster.invalid",
		Transport: transport{c},
		QPS:       -1,
		// A copy that has lost Transport must not go looking for the host.
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("memcluster has no socket: keep the Transport of its rest.Config, and add to it with Wrap")
		},
	}
}

// Close ends every watch and fails every later request. It may be called more than once.
func (c *Cluster) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for w := range c.watchers {
		c.endWatch(w)
	}
	if c.webhooks != nil {
		c.webhooks.Close()
	}
}
