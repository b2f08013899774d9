package memcluster

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// namespaceGrace is how long the real namespace controller waits before it begins on a deleted namespace.
const namespaceGrace = 5 * time.Second

// DelayNamespaces makes a deleted namespace keep its objects, and stay, for as long as a real
// one does at least. kittest.Explore calls it, through the transport of Config: an apply that is
// a moment late would otherwise make the namespace again, as it cannot on a real cluster.
func (t transport) DelayNamespaces() {
	t.cluster.mu.Lock()
	defer t.cluster.mu.Unlock()
	t.cluster.graceOver = map[types.UID]bool{}
}

// inGrace reports whether a terminating namespace must still wait. The first call starts its time.
func (c *Cluster) inGrace(namespace *record) bool {
	if c.graceOver == nil {
		return false
	}
	uid := namespace.obj.GetUID()
	over, begun := c.graceOver[uid]
	if !begun {
		c.graceOver[uid] = false
		// Timers that are due at one instant would fire in any order.
		time.AfterFunc(namespaceGrace+time.Duration(len(c.graceOver))*time.Microsecond, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.graceOver[uid] = true
			c.emptyNamespace(namespace.name)
			c.settle()
		})
	}
	return !over
}
