package kittest

import "github.com/ctrlkit/ctrlkit/kittest/internal/testbed"

func (c *Cluster) testbed() *testbed.Cluster {
	return &testbed.Cluster{
		Direct: c.operator, Forbidden: c.guard.Missing, Client: c.client, Raw: c.raw, Tap: &c.tap, Footprint: &c.footprint,
		Timeout: c.timeout, Shared: c.shared, Passes: &c.passes, StandIns: c.standIns, Close: c.close,
	}
}
