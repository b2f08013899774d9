package memcluster

import (
	"math/rand/v2"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
)

// Configure is called by memconfig, through the transport of Config, before the first request.
func (t transport) Configure(s memconfig.Settings) {
	c := t.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settings, c.pool.Ports = s, s.NodePorts
	if s.ServiceRange.IsValid() {
		c.moveServiceRange(s.ServiceRange.Masked())
	}
	if s.Unique {
		c.variation = uint64(rand.Uint32())
		c.renewUIDs()
	}
}

// moveServiceRange also moves the standard objects that name the range or its first address.
func (c *Cluster) moveServiceRange(network netip.Prefix) {
	c.pool.Network = network
	own := c.lookup(location{services, metav1.NamespaceDefault, "kubernetes"})
	was, first := service.Address(serviceIn(own)), network.Addr().Next().String()
	moved := c.rewrite(own, func(obj *object) {
		setValue(obj, "spec.clusterIP", first)
		setValue(obj, "spec.clusterIPs", []any{first})
	})
	c.pool.Record(serviceIn(own), moved.typed().(*corev1.Service))
	c.rewrite(c.lookup(location{resource: ipAddresses, name: was}), func(obj *object) { obj.SetName(first) })
	c.rewrite(c.lookup(location{resource: networkingv1.Resource("servicecidrs"), name: "kubernetes"}), func(obj *object) {
		setValue(obj, "spec.cidrs", []any{network.String()})
	})
}

// renewUIDs is for programs that tell clusters apart by the UID of kube-system.
func (c *Cluster) renewUIDs() {
	for _, t := range c.tables {
		for _, rec := range t.at(c.version, "") {
			c.rewrite(rec, func(obj *object) { obj.SetUID(c.nextUID(rec.location, false)) })
			c.useUID(rec.location, false)
		}
	}
}

// rewrite changes an object of a new cluster as if it had always been so.
func (c *Cluster) rewrite(rec *record, change func(*object)) *record {
	obj, t := rec.obj.DeepCopy(), c.tables[rec.resource]
	change(obj)
	next := &record{location: location{rec.resource, obj.GetNamespace(), obj.GetName()}, obj: obj, written: obj, writtenAs: rec.writtenAs, owners: rec.owners}
	delete(t.records, rec.key())
	t.records[next.key()] = next
	if len(t.history) > 0 {
		t.history, t.oldest = nil, c.version
	}
	return next
}
