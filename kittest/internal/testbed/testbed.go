// Package testbed has what kittest's helpers and Explore's runs both need: a
// cluster's objects, the wait for them to settle, and the fake clock.
package testbed

import (
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/standin"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// Cluster is a kittest.Cluster, as the packages below kittest see it.
type Cluster struct {
	Direct    *rest.Config // the operator's, but neither recorded nor subject to faults
	Forbidden func() error // tells what the operator has done that Options.Role does not allow
	Client    client.WithWatch
	Raw       rest.Interface // to the server itself
	Tap       *wire.Tap
	Footprint *wire.Footprint
	Timeout   time.Duration
	Shared    bool          // other tests may use the server
	Passes    *atomic.Int64 // running now, under kittest's Cluster.Run
	StandIns  *standin.StandIns
	Close     func()
}
