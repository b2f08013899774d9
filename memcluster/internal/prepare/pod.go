package prepare

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// podSpecOf returns the Pod's spec in obj, or an empty one.
func podSpecOf(obj runtime.Object) *corev1.PodSpec {
	switch o := obj.(type) {
	case *corev1.Pod:
		return &o.Spec
	case *corev1.PodTemplate:
		return &o.Template.Spec
	case *corev1.ReplicationController:
		if o.Spec.Template != nil {
			return &o.Spec.Template.Spec
		}
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec
	case *appsv1.DaemonSet:
		return &o.Spec.Template.Spec
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec
	}
	return &corev1.PodSpec{}
}

// dropGatedFields removes fields whose feature gates are off by default.
func dropGatedFields(spec *corev1.PodSpec) {
	spec.HostnameOverride = nil
	for i := range spec.Containers {
		c := &spec.Containers[i]
		c.RestartPolicy, c.RestartPolicyRules = nil, nil
		if c.Lifecycle != nil {
			c.Lifecycle.StopSignal = nil
		}
	}
}

func pod(p, old *corev1.Pod) {
	if old != nil {
		p.Status.QOSClass = cmp.Or(p.Status.QOSClass, old.Status.QOSClass)
		return
	}
	p.Status.QOSClass = qosClass(&p.Spec)
	if len(p.Spec.SchedulingGates) > 0 {
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now(),
			Reason: corev1.PodReasonSchedulingGated, Message: "Scheduling is blocked due to non-empty scheduling gates",
		}}
	}
	for _, spread := range p.Spec.TopologySpreadConstraints {
		narrow(spread.LabelSelector, p, spread.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	if p.Spec.Affinity == nil {
		return
	}
	for _, affinity := range []*corev1.PodAffinity{p.Spec.Affinity.PodAffinity, (*corev1.PodAffinity)(p.Spec.Affinity.PodAntiAffinity)} {
		if affinity == nil {
			continue
		}
		terms := slices.Clone(affinity.RequiredDuringSchedulingIgnoredDuringExecution)
		for _, weighted := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, weighted.PodAffinityTerm)
		}
		for _, term := range terms {
			narrow(term.LabelSelector, p, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
			narrow(term.LabelSelector, p, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
	}
}

// narrow adds the Pod's own values of some labels to a selector.
func narrow(selector *metav1.LabelSelector, p *corev1.Pod, keys []string, operator metav1.LabelSelectorOperator) {
	for _, key := range keys {
		if value, ok := p.Labels[key]; ok && selector != nil {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

func qosClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	some, guaranteed := false, true
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := c.Resources.Requests[name], c.Resources.Limits[name]
			some = some || request.Sign() > 0 || limit.Sign() > 0
			guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
		}
	}
	switch {
	case !some:
		return corev1.PodQOSBestEffort
	case guaranteed:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}
