package memcluster

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// settle runs the built-in controllers until they have seen every write, their own included.
// They run inside the request that woke them, so their timing never varies between runs.
func (c *Cluster) settle() {
	for len(c.unsettled) > 0 {
		changes := c.unsettled
		c.unsettled = nil
		var dueNamespaces, dueDefinitions []string
		for _, ch := range changes {
			c.collect(ch)
			c.releaseStorage(ch)
			if ch.resource == services {
				c.publishAddress(ch)
			}
			switch {
			case ch.resource == namespaces:
				dueNamespaces = append(dueNamespaces, ch.name)
			case ch.resource == definitions:
				dueDefinitions = append(dueDefinitions, ch.name)
			case ch.after == nil:
				dueDefinitions = append(dueDefinitions, definitionOf(ch.resource).name)
			}
			if ch.namespace != "" {
				dueNamespaces = append(dueNamespaces, ch.namespace)
			}
		}
		slices.Sort(dueNamespaces)
		for _, name := range slices.Compact(dueNamespaces) {
			c.emptyNamespace(name)
		}
		slices.Sort(dueDefinitions)
		for _, name := range slices.Compact(dueDefinitions) {
			c.syncDefinition(name)
		}
	}
}

// edit makes a write of a built-in controller. One that validation refuses is dropped,
// where the real controller would retry it in vain.
func (c *Cluster) edit(at location, manager, subresource string, mutate func(*object)) {
	current := c.lookup(at)
	if current == nil {
		return
	}
	r := &request{kind: c.tables[at.resource].kind.nativeTo(current), namespace: at.namespace, name: at.name, subresource: subresource, manager: manager}
	obj := r.kind.view(current).DeepCopy()
	mutate(obj)
	_, _ = c.update(r, current, obj)
}

func (c *Cluster) dropFinalizer(at location, manager, finalizer string) {
	c.edit(at, manager, "", func(obj *object) {
		setFinalizers(obj, slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == finalizer }))
	})
}

// deleteAll deletes the objects of a table in a namespace, or in all.
func (c *Cluster) deleteAll(t *table, namespace string) {
	for _, rec := range t.at(c.version, namespace) {
		if !rec.terminating() {
			c.delete(rec, &metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		}
	}
}
