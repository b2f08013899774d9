package memcluster

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func (c *Cluster) indexOwners(ch change) {
	if c.noCollector || c.tables[ch.resource].kind.uncollected {
		return
	}
	if ch.before != nil {
		for _, owner := range ch.before.owners {
			delete(c.dependents[owner.UID], ch.location)
			if len(c.dependents[owner.UID]) == 0 {
				delete(c.dependents, owner.UID)
			}
		}
	}
	if ch.after != nil {
		for _, owner := range ch.after.owners {
			if c.dependents[owner.UID] == nil {
				c.dependents[owner.UID] = map[location]struct{}{}
			}
			c.dependents[owner.UID][ch.location] = struct{}{}
		}
	}
}

func (c *Cluster) dependentsOf(owner *record) []location {
	return slices.SortedFunc(maps.Keys(c.dependents[owner.obj.GetUID()]), compareLocations)
}

// collect does what the garbage collector does when it sees a change.
func (c *Cluster) collect(ch change) {
	if t := c.tables[ch.resource]; c.noCollector || t != nil && t.kind.uncollected {
		return
	}
	if ch.after == nil {
		for _, dependent := range c.dependentsOf(ch.before) {
			c.collectIfUnowned(dependent)
		}
	}
	switch current := c.lookup(ch.location); {
	case current == nil:
	case current.waitsFor(metav1.FinalizerOrphanDependents):
		for _, dependent := range c.dependentsOf(current) {
			c.dropOwners(dependent, current.obj.GetUID())
		}
		c.dropFinalizer(current.location, controllerManager, metav1.FinalizerOrphanDependents)
	case current.waitsFor(metav1.FinalizerDeleteDependents):
		for _, dependent := range c.dependentsOf(current) {
			c.collectIfUnowned(dependent)
		}
		c.releaseIfUnblocked(current.location)
	default:
		c.collectIfUnowned(current.location)
	}
	if ch.before != nil {
		for _, ref := range ch.before.owners {
			if owner, _ := c.owner(ch.before, ref); owner != nil {
				c.releaseIfUnblocked(owner.location)
			}
		}
	}
}

// owner resolves a reference. If known is false, it cannot be told whether the owner exists.
func (c *Cluster) owner(dependent *record, ref metav1.OwnerReference) (owner *record, known bool) {
	k := c.kindFor(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind))
	if k == nil || !k.clusterScoped && dependent.namespace == "" {
		return nil, false
	}
	at := location{resource: k.stored.resource(), name: ref.Name}
	if !k.clusterScoped {
		at.namespace = dependent.namespace
	}
	if owner = c.lookup(at); owner != nil && owner.obj.GetUID() == ref.UID {
		return owner, true
	}
	return nil, true
}

// collectIfUnowned deletes an object whose owners are all gone or waiting for it to go.
// If one owner is neither, the object only loses its references to the others.
func (c *Cluster) collectIfUnowned(at location) {
	item := c.lookup(at)
	if item == nil || len(item.owners) == 0 || item.terminating() {
		return
	}
	var lost []types.UID
	awaited := false
	for _, ref := range item.owners {
		switch owner, known := c.owner(item, ref); {
		case !known:
			return
		case owner == nil:
			lost = append(lost, ref.UID)
		case owner.waitsFor(metav1.FinalizerDeleteDependents):
			lost, awaited = append(lost, ref.UID), true
		}
	}
	if len(lost) < len(item.owners) {
		if len(lost) > 0 {
			c.dropOwners(at, lost...)
		}
		return
	}

	policy := metav1.DeletePropagationBackground
	switch dependents, finalizers := c.dependentsOf(item), item.obj.GetFinalizers(); {
	case awaited && len(dependents) > 0:
		policy = metav1.DeletePropagationForeground
		if slices.ContainsFunc(dependents, func(at location) bool { return c.lookup(at).waitsFor(metav1.FinalizerDeleteDependents) }) {
			c.unblockOwners(at) // this may be a cycle, whose members would wait for each other for ever
		}
	case slices.Contains(finalizers, metav1.FinalizerOrphanDependents):
		policy = metav1.DeletePropagationOrphan
	case slices.Contains(finalizers, metav1.FinalizerDeleteDependents):
		policy = metav1.DeletePropagationForeground
	}
	c.delete(c.lookup(at), &metav1.DeleteOptions{PropagationPolicy: &policy})
}

// releaseIfUnblocked ends a foreground deletion once no dependent blocks it.
func (c *Cluster) releaseIfUnblocked(at location) {
	owner := c.lookup(at)
	if owner == nil || !owner.waitsFor(metav1.FinalizerDeleteDependents) {
		return
	}
	uid := owner.obj.GetUID()
	for dependent := range c.dependents[uid] {
		for _, ref := range c.lookup(dependent).owners {
			if ref.UID == uid && ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion {
				return
			}
		}
	}
	c.dropFinalizer(at, controllerManager, metav1.FinalizerDeleteDependents)
}

func (c *Cluster) dropOwners(at location, uids ...types.UID) {
	c.edit(at, controllerManager, "", func(obj *object) {
		refs := slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return slices.Contains(uids, ref.UID) })
		if len(refs) == 0 {
			refs = nil
		}
		obj.SetOwnerReferences(refs)
	})
}

func (c *Cluster) unblockOwners(at location) {
	c.edit(at, controllerManager, "", func(obj *object) {
		refs := obj.GetOwnerReferences()
		for i, ref := range refs {
			if ref.BlockOwnerDeletion != nil {
				refs[i].BlockOwnerDeletion = new(false)
			}
		}
		obj.SetOwnerReferences(refs)
	})
}

// collectDependentsOf judges the objects that were kept because the kind of an owner was unknown.
func (c *Cluster) collectDependentsOf(owner schema.GroupKind) {
	var waiting []location
	for _, dependents := range c.dependents {
		for at := range dependents {
			if slices.ContainsFunc(c.lookup(at).owners, func(ref metav1.OwnerReference) bool { return ref.Kind == owner.Kind }) {
				waiting = append(waiting, at)
			}
		}
	}
	slices.SortFunc(waiting, compareLocations)
	for _, at := range waiting {
		c.collectIfUnowned(at)
	}
}
