package memcluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/prepare"
)

// releaseStorage removes the finalizers that admission puts on storage, as a controller manager would.
func (c *Cluster) releaseStorage(ch change) {
	switch {
	case c.noCollector:
	case ch.resource == pods && ch.after == nil:
		for _, name := range claimsOf(ch.before) {
			c.releaseClaim(location{claims, ch.namespace, name})
		}
	case ch.resource == claims:
		c.releaseClaim(ch.location)
	case ch.after != nil && ch.namespace == "":
		for _, finalizer := range []string{prepare.VolumeProtection, prepare.AttributesProtection} {
			if ch.after.waitsFor(finalizer) {
				c.dropFinalizer(ch.location, controllerManager, finalizer)
			}
		}
	}
}

func (c *Cluster) releaseClaim(at location) {
	if claim := c.lookup(at); claim == nil || !claim.waitsFor(prepare.ClaimProtection) {
		return
	}
	for _, pod := range c.tables[pods].records {
		if pod.namespace == at.namespace && slices.Contains(claimsOf(pod), at.name) {
			return
		}
	}
	c.dropFinalizer(at, controllerManager, prepare.ClaimProtection)
}

// claimsOf returns the claims that a Pod holds, which it does only on a node.
func claimsOf(rec *record) []string {
	var names []string
	pod := rec.typed().(*corev1.Pod)
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil && pod.Spec.NodeName != "" {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}
