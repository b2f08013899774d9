package kittest

import (
	"net/http"

	"k8s.io/client-go/dynamic"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// tuning is what Explore asks of an in-memory cluster.
type tuning struct {
	variation      int  // above 0, it gives other UIDs, generated names and versions
	repeatable     bool // see wire.Tap, for Repeatable and Staggered
	slowNamespaces bool // a deleted namespace takes seconds to go
}

// A memoryTransport lets Manager find, from a config alone, where to serve its webhooks.
type memoryTransport struct {
	http.RoundTripper
	webhooks *webhookRouter
}

func newInMemory(opts Options, tune tuning) (*Cluster, error) {
	webhooks := &webhookRouter{}
	server, err := memcluster.New(memcluster.Options{Scheme: opts.Scheme, CRDs: opts.CRDs, Webhooks: webhooks})
	if err != nil {
		return nil, err
	}
	config := server.Config()
	config.Transport.(interface{ Vary(uint64) }).Vary(uint64(tune.variation))
	if tune.slowNamespaces {
		config.Transport.(interface{ DelayNamespaces() }).DelayNamespaces()
	}
	config.Transport = memoryTransport{RoundTripper: config.Transport, webhooks: webhooks}
	forWorkloads := config
	if tune.repeatable {
		forWorkloads = wire.Staggered(config)
	}
	var c *Cluster
	mapper, err := newMemoryMapper(config, opts.CRDs)
	if err == nil {
		c, err = newCluster(config, forWorkloads, mapper, opts)
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	c.tap.Repeatable, c.tap.Staggered = tune.repeatable, tune.repeatable
	webhooks.cluster = dynamic.New(c.raw)
	disconnect := c.close
	c.close = func() {
		disconnect()
		server.Close()
	}
	return c, nil
}
