package kittest

import (
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

// tuning is what Explore asks of an in-memory cluster.
type tuning struct {
	variation  int  // above 0, it gives other UIDs, generated names and versions
	repeatable bool // see wire.Tap.Repeatable
}

func newInMemory(opts Options, tune tuning) (*Cluster, error) {
	server, err := memcluster.New(memcluster.Options{Scheme: opts.Scheme, CRDs: opts.CRDs})
	if err != nil {
		return nil, err
	}
	config := server.Config()
	config.Transport.(interface{ Vary(uint64) }).Vary(uint64(tune.variation))
	forWorkloads := config
	if tune.repeatable {
		forWorkloads = wire.Staggered(config)
	}
	c, err := newCluster(config, forWorkloads, opts)
	if err != nil {
		server.Close()
		return nil, err
	}
	c.tap.Repeatable = tune.repeatable
	disconnect := c.close
	c.close = func() {
		disconnect()
		server.Close()
	}
	return c, nil
}
