package memcluster

import (
	"errors"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// podFor returns the Pod that the body of a binding or an eviction names, and a copy of it to change.
func (c *Cluster) podFor(r *request, name string) (*record, *corev1.Pod, error) {
	if r.name != "" && r.name != name {
		return nil, nil, apierrors.NewBadRequest("name in URL does not match name in the body")
	}
	current := c.lookup(location{pods, r.namespace, name})
	if current == nil {
		return nil, nil, apierrors.NewNotFound(pods, name)
	}
	return current, typedAs[corev1.Pod](current.obj), nil
}

// putPod stores a Pod with a condition made true. As on a server, no field manager owns the change.
func (c *Cluster) putPod(pod *corev1.Pod, condition corev1.PodCondition) *record {
	condition.Status, condition.LastTransitionTime = corev1.ConditionTrue, metav1.Now()
	others := slices.DeleteFunc(pod.Status.Conditions, func(had corev1.PodCondition) bool { return had.Type == condition.Type })
	pod.Status.Conditions = append(others, condition)
	return c.put(c.tables[pods].kind, &object{Object: untyped(pod)})
}

func (c *Cluster) bind(r *request, binding *corev1.Binding) error {
	_, pod, err := c.podFor(r, binding.Name)
	switch {
	case binding.Target.Name == "":
		return apierrors.NewInvalid(binding.GroupVersionKind().GroupKind(), binding.Name, field.ErrorList{field.Required(fieldPath("target.name"), "")})
	case err != nil:
		return err
	case binding.UID != "" && binding.UID != pod.UID:
		return r.conflict("the UID in the binding (%s) does not match the UID in record (%s)", binding.UID, pod.UID)
	case pod.DeletionTimestamp != nil:
		return r.conflict("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		return r.conflict("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return r.conflict("pod %s has non-empty .spec.schedulingGates", pod.Name)
	case r.dryRun:
		return nil
	}
	pod.Spec.NodeName = binding.Target.Name
	for key, value := range binding.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	c.putPod(pod, corev1.PodCondition{Type: corev1.PodScheduled})
	return nil
}

func (c *Cluster) evict(r *request, eviction *policyv1.Eviction) error {
	current, pod, err := c.podFor(r, eviction.Name)
	if err != nil {
		return err
	}
	opts := ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})
	if err := r.checkPreconditions(current, opts.Preconditions); err != nil {
		return err
	}
	budget, err := c.budgetFor(pod)
	if err != nil || r.dryRun || len(opts.DryRun) > 0 {
		return err
	}
	if budget != nil {
		c.edit(budget.location, serverManager, "status", func(obj *object) { spend(obj, pod.Name) })
	}
	c.delete(c.putPod(pod, corev1.PodCondition{Type: corev1.DisruptionTarget, Reason: "EvictionByEvictionAPI", Message: "Eviction API: evicting"}), &opts)
	return nil
}

// budgetFor returns the disruption budget that pays for a Pod's eviction, if one must, or an error if it cannot.
func (c *Cluster) budgetFor(pod *corev1.Pod) (*record, error) {
	if pod.DeletionTimestamp != nil || slices.Contains([]corev1.PodPhase{corev1.PodPending, corev1.PodSucceeded, corev1.PodFailed}, pod.Status.Phase) {
		return nil, nil
	}
	budgets := slices.DeleteFunc(c.tables[policyv1.Resource("poddisruptionbudgets")].at(c.version, pod.Namespace), func(rec *record) bool {
		selector, err := metav1.LabelSelectorAsSelector(rec.typed().(*policyv1.PodDisruptionBudget).Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
	if len(budgets) == 0 {
		return nil, nil
	}
	budget := budgets[0].typed().(*policyv1.PodDisruptionBudget)
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	healthy := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	switch {
	case len(budgets) > 1:
		return nil, errors.New("this pod has more than one PodDisruptionBudget, which the eviction subresource does not support")
	case !ready && (healthy || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow):
		return nil, nil
	case budget.Status.ObservedGeneration < budget.Generation || budget.Status.DisruptionsAllowed <= 0:
		err := failure(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, "Cannot evict pod as it would violate the pod's disruption budget.")
		err.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "The disruption budget " + budget.Name + " allows no disruption"}}}
		return nil, err
	}
	return budgets[0], nil
}

func spend(obj *object, pod string) {
	status := &typedAs[policyv1.PodDisruptionBudget](obj).Status
	if status.DisruptionsAllowed--; status.DisruptionsAllowed == 0 {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason, ObservedGeneration: status.ObservedGeneration,
		})
	}
	if status.DisruptedPods == nil {
		status.DisruptedPods = map[string]metav1.Time{}
	}
	status.DisruptedPods[pod] = metav1.Now()
	obj.Object["status"] = untyped(status)
}
