package memcluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// contentFinalizer is the entry in a namespace's spec that stays until the namespace is empty.
const contentFinalizer = string(corev1.FinalizerKubernetes)

func namespaceFinalizers(namespace *object) []any {
	finalizers, _ := valueAt(namespace, "spec.finalizers").([]any)
	return finalizers
}

func prepareNamespace(obj *object) {
	if finalizers := namespaceFinalizers(obj); !slices.Contains(finalizers, any(contentFinalizer)) {
		setValue(obj, "spec.finalizers", append(finalizers, contentFinalizer))
	}
	labels := map[string]string{}
	maps.Copy(labels, obj.GetLabels())
	labels[corev1.LabelMetadataName] = obj.GetName() // a generated name is known only now
	obj.SetLabels(labels)
}

func (c *Cluster) admitToNamespace(r *request, obj *object) error {
	namespace := c.lookup(location{resource: namespaces, name: r.namespace})
	if namespace == nil {
		return apierrors.NewNotFound(namespaces, r.namespace)
	}
	if !namespace.terminating() {
		return nil
	}
	err := apierrors.NewForbidden(r.kind.resource(), obj.GetName(), fmt.Errorf("unable to create new content in namespace %s because it is being terminated", r.namespace))
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", r.namespace)}}
	return err
}

// remains counts what is left in a terminating namespace. It follows each write, because
// looking again whenever a finalizer comes off would take quadratic time.
type remains struct {
	resources, finalizers map[string]int
	emptied               bool // all has been deleted, not only the Pods
}

func (r *remains) count(rec *record, by int) {
	if rec == nil {
		return
	}
	add := func(counts map[string]int, name string) {
		if counts[name] += by; counts[name] == 0 {
			delete(counts, name)
		}
	}
	add(r.resources, rec.resource.Resource+"."+rec.resource.Group)
	for _, name := range rec.obj.GetFinalizers() {
		add(r.finalizers, name)
	}
}

// emptyNamespace deletes what is in a terminating namespace, and releases it once nothing is left.
func (c *Cluster) emptyNamespace(name string) {
	at := location{resource: namespaces, name: name}
	namespace := c.lookup(at)
	if c.noCollector || namespace == nil || !namespace.terminating() || !slices.Contains(namespaceFinalizers(namespace.obj), any(contentFinalizer)) {
		delete(c.remains, name)
		return
	}
	if c.inGrace(namespace) {
		return
	}
	left := c.remains[name]
	if left == nil {
		left = &remains{resources: map[string]int{}, finalizers: map[string]int{}}
		for _, t := range c.tables {
			for _, rec := range t.at(c.version, name) {
				left.count(rec, 1)
			}
		}
		c.remains[name] = left
		c.deleteAll(c.tables[pods], name) // Pods go first, so that none outlives what it depends on
	}
	if !left.emptied && left.resources["pods."] == 0 {
		left.emptied = true
		byName := func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }
		for _, resource := range slices.SortedFunc(maps.Keys(c.tables), byName) {
			c.deleteAll(c.tables[resource], name)
		}
	}
	c.edit(at, controllerManager, "status", func(obj *object) { reportRemains(obj, left) })
	if len(left.resources) > 0 {
		return
	}
	c.edit(at, controllerManager, "finalize", func(obj *object) {
		others := slices.DeleteFunc(namespaceFinalizers(obj), func(name any) bool { return name == contentFinalizer })
		setValue(obj, "spec.finalizers", nil)
		if len(others) > 0 {
			setValue(obj, "spec.finalizers", others)
		}
	})
}

// reportRemains sets the conditions that tell why a namespace is still there.
func reportRemains(obj *object, left *remains) {
	status := &typedAs[corev1.Namespace](obj).Status
	set := func(conditionType corev1.NamespaceConditionType, counts map[string]int, format, reasonIfAny, reasonIfNone string) {
		next := corev1.NamespaceCondition{Type: conditionType, Status: corev1.ConditionFalse, Reason: reasonIfNone, LastTransitionTime: metav1.Now()}
		var parts []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			parts = append(parts, fmt.Sprintf(format, name, counts[name]))
		}
		if len(parts) > 0 {
			next.Status, next.Reason, next.Message = corev1.ConditionTrue, reasonIfAny, "Remaining: "+strings.Join(parts, ", ")
		}
		i := slices.IndexFunc(status.Conditions, func(c corev1.NamespaceCondition) bool { return c.Type == conditionType })
		if i < 0 {
			status.Conditions = append(status.Conditions, next)
			return
		}
		if status.Conditions[i].Status == next.Status {
			next.LastTransitionTime = status.Conditions[i].LastTransitionTime
		}
		status.Conditions[i] = next
	}
	set(corev1.NamespaceContentRemaining, left.resources, "%s has %d resource instances", "SomeResourcesRemain", "ContentRemoved")
	set(corev1.NamespaceFinalizersRemaining, left.finalizers, "%s in %d resource instances", "SomeFinalizersRemain", "ContentHasNoFinalizers")
	obj.Object["status"] = untyped(status)
}
