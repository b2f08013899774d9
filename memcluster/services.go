package memcluster

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/service"
)

var ipAddresses = networkingv1.Resource("ipaddresses")

func serviceIn(rec *record) *corev1.Service {
	if rec == nil {
		return nil
	}
	return rec.typed().(*corev1.Service)
}

// numbersFree reports whether no other Service took this one's address or ports while a webhook was called.
func (c *Cluster) numbersFree(r *request, obj *object, current *record) bool {
	return r.kind.resource() != services || r.dryRun || c.pool.Free(r.kind.typed(obj).(*corev1.Service), serviceIn(current))
}

// publishAddress keeps an IPAddress for each Service that has a cluster IP.
func (c *Cluster) publishAddress(ch change) {
	before, after := service.Address(serviceIn(ch.before)), service.Address(serviceIn(ch.after))
	if before == after {
		return
	}
	if published := c.lookup(location{resource: ipAddresses, name: before}); published != nil {
		c.remove(published)
	}
	if after != "" {
		// This fails only if someone has made that IPAddress by hand.
		_ = c.seed(ipAddresses, &networkingv1.IPAddress{
			ObjectMeta: metav1.ObjectMeta{Name: after, Labels: map[string]string{networkingv1.LabelIPAddressFamily: string(corev1.IPv4Protocol), networkingv1.LabelManagedBy: "ipallocator.k8s.io"}},
			Spec:       networkingv1.IPAddressSpec{ParentRef: &networkingv1.ParentReference{Resource: services.Resource, Namespace: ch.namespace, Name: ch.name}},
		})
	}
}
