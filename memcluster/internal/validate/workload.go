package validate

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// selects checks a workload's selector against its template, and reports whether the selector parses.
func selects(a at, selector *metav1.LabelSelector, t *corev1.PodTemplateSpec) bool {
	if !a.child("selector").requiredIf(selector == nil, "") {
		a.child("selector").selector(selector)
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err == nil {
		a.child("template", "metadata", "labels").invalidIf(!parsed.Matches(labels.Set(t.Labels)), t.Labels, "`selector` does not match template `labels`")
	}
	return err == nil
}

func emptySelector(s *metav1.LabelSelector) bool {
	return s != nil && len(s.MatchLabels)+len(s.MatchExpressions) == 0
}

// replicated checks what all workloads that keep their Pods running have in common.
func replicated(a at, selector *metav1.LabelSelector, t *corev1.PodTemplateSpec, minReadySeconds int32) {
	nonNegative(a.child("minReadySeconds"), &minReadySeconds)
	a.child("selector").invalidIf(emptySelector(selector), selector, "empty selector is invalid")
	if !a.child("selector").invalidIf(!selects(a, selector, t), selector, "invalid label selector") {
		lasting(a.child("template"), t)
	}
}

func lasting(a at, t *corev1.PodTemplateSpec) {
	template(a, t)
	oneOf(a.child("spec", "restartPolicy"), &t.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	a.child("spec", "activeDeadlineSeconds").forbiddenIf(t.Spec.ActiveDeadlineSeconds != nil, "only a Pod or a Job may have a deadline")
}

func replicationController(a at, spec *corev1.ReplicationControllerSpec) {
	nonNegative(a.child("minReadySeconds"), &spec.MinReadySeconds)
	a.child("selector").requiredIf(len(spec.Selector) == 0, "")
	if a = a.child("template"); !a.requiredIf(spec.Template == nil, "") {
		a.child("metadata", "labels").invalidIf(!labels.SelectorFromValidatedSet(spec.Selector).Matches(labels.Set(spec.Template.Labels)), spec.Template.Labels, "`selector` does not match template `labels`")
		lasting(a, spec.Template)
	}
}

func replicaSet(a at, spec *appsv1.ReplicaSetSpec) {
	replicated(a, spec.Selector, &spec.Template, spec.MinReadySeconds)
}

func deployment(a at, spec *appsv1.DeploymentSpec) {
	replicated(a, spec.Selector, &spec.Template, spec.MinReadySeconds)
	nonNegative(a.child("revisionHistoryLimit"), spec.RevisionHistoryLimit)
	a.child("progressDeadlineSeconds").invalidIf(*spec.ProgressDeadlineSeconds <= spec.MinReadySeconds, *spec.ProgressDeadlineSeconds, "must be greater than minReadySeconds")
	switch a, rolling := a.child("strategy"), spec.Strategy.RollingUpdate; spec.Strategy.Type {
	case appsv1.RecreateDeploymentStrategyType:
		a.child("rollingUpdate").forbiddenIf(rolling != nil, "may not be specified when strategy `type` is 'Recreate'")
	case appsv1.RollingUpdateDeploymentStrategyType:
		unavailable := a.child("rollingUpdate", "maxUnavailable")
		down, up := unavailable.share(rolling.MaxUnavailable), a.child("rollingUpdate", "maxSurge").amount(rolling.MaxSurge)
		unavailable.invalidIf(down == 0 && up == 0, rolling.MaxUnavailable, "may not be 0 when `maxSurge` is 0")
	default:
		oneOf(a, &spec.Strategy.Type, appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	}
}

func daemonSet(a at, spec *appsv1.DaemonSetSpec) {
	nonNegative(a.child("minReadySeconds"), &spec.MinReadySeconds)
	nonNegative(a.child("revisionHistoryLimit"), spec.RevisionHistoryLimit)
	a.child("selector").invalidIf(emptySelector(spec.Selector), spec.Selector, "empty selector is invalid")
	if spec.Selector == nil { // the server blames only the labels
		a.child("template", "metadata", "labels").invalidIf(true, spec.Template.Labels, "`selector` does not match template `labels`")
	} else {
		selects(a, spec.Selector, &spec.Template)
	}
	lasting(a.child("template"), &spec.Template)
	oneOf(a.child("updateStrategy"), &spec.UpdateStrategy.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if a, rolling := a.child("updateStrategy", "rollingUpdate"), spec.UpdateStrategy.RollingUpdate; spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		down, up := a.child("maxUnavailable").share(rolling.MaxUnavailable), a.child("maxSurge").share(rolling.MaxSurge)
		a.child("maxSurge").invalidIf(down != 0 && up != 0, rolling.MaxSurge, "may not be set when maxUnavailable is non-zero")
		a.child("maxUnavailable").requiredIf(down == 0 && up == 0, "cannot be 0 when maxSurge is 0")
	}
}

func statefulSet(a at, set, old *appsv1.StatefulSet) {
	spec := &set.Spec
	// A container may mount a claim, which takes the place of a volume of its name.
	t := spec.Template
	t.Spec.Volumes = nil
	claims := seen[string]{}
	for i, c := range spec.VolumeClaimTemplates {
		if old == nil {
			claimSpec(a.child("volumeClaimTemplates").index(i).child("spec"), &c.Spec)
		}
		if !claims.again(c.Name) {
			t.Spec.Volumes = append(t.Spec.Volumes, corev1.Volume{Name: c.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.Name}}})
		}
	}
	t.Spec.Volumes = append(t.Spec.Volumes, slices.DeleteFunc(slices.Clone(spec.Template.Spec.Volumes), func(v corev1.Volume) bool { return claims[v.Name] })...)
	t.Spec.Hostname, t.Spec.Subdomain = "", "" // the controller sets them
	replicated(a, spec.Selector, &t, spec.MinReadySeconds)

	oneOf(a.child("podManagementPolicy"), &spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	oneOf(a.child("updateStrategy"), &spec.UpdateStrategy.Type, appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType)
	if a, rolling := a.child("updateStrategy", "rollingUpdate"), spec.UpdateStrategy.RollingUpdate; rolling != nil {
		a.invalidIf(spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType, field.OmitValueType{}, "only allowed for updateStrategy 'RollingUpdate'")
		nonNegative(a.child("partition"), rolling.Partition)
	}
	retention, policies := spec.PersistentVolumeClaimRetentionPolicy, []appsv1.PersistentVolumeClaimRetentionPolicyType{"Retain", "Delete"}
	oneOf(a.child("persistentVolumeClaimRetentionPolicy", "whenDeleted"), &retention.WhenDeleted, policies...)
	oneOf(a.child("persistentVolumeClaimRetentionPolicy", "whenScaled"), &retention.WhenScaled, policies...)
	if spec.Ordinals != nil {
		nonNegative(a.child("ordinals", "start"), &spec.Ordinals.Start)
	}
	if old == nil {
		a.child("serviceName").optional(spec.ServiceName, dnsLabel)
		return
	}
	fixed := func(s *appsv1.StatefulSetSpec) appsv1.StatefulSetSpec {
		return appsv1.StatefulSetSpec{Selector: s.Selector, ServiceName: s.ServiceName, PodManagementPolicy: s.PodManagementPolicy, VolumeClaimTemplates: s.VolumeClaimTemplates}
	}
	a.forbiddenIf(!equality.Semantic.DeepEqual(fixed(spec), fixed(&old.Spec)), "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', "+
		"'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden")
}

func disruptionBudget(a at, spec *policyv1.PodDisruptionBudgetSpec) {
	a.invalidIf(spec.MinAvailable != nil && spec.MaxUnavailable != nil, field.OmitValueType{}, "minAvailable and maxUnavailable cannot be both set")
	a.child("minAvailable").share(spec.MinAvailable)
	a.child("maxUnavailable").share(spec.MaxUnavailable)
	a.child("selector").selector(spec.Selector)
	oneOf(a.child("unhealthyPodEvictionPolicy"), spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}

func autoscaler(a at, spec *autoscalingv2.HorizontalPodAutoscalerSpec) {
	positive(a.child("minReplicas"), spec.MinReplicas)
	a.child("maxReplicas").invalidIf(spec.MaxReplicas < max(1, *spec.MinReplicas), spec.MaxReplicas, "must be greater than 0, and no less than `minReplicas`")
	a.child("scaleTargetRef", "kind").required(spec.ScaleTargetRef.Kind)
	a.child("scaleTargetRef", "name").required(spec.ScaleTargetRef.Name)
	for i, metric := range spec.Metrics {
		a := a.child("metrics").index(i)
		sources := map[autoscalingv2.MetricSourceType]string{"Object": "object", "Pods": "pods", "Resource": "resource", "ContainerResource": "containerResource", "External": "external"}
		source, known := sources[metric.Type]
		if !a.child("type").invalidIf(!known, metric.Type, "must be Object, Pods, Resource, ContainerResource or External") {
			a.child(source).requiredIf(!slices.Contains(chosen(metric), source), "must populate information for the given metric source")
		}
		if r := metric.Resource; r != nil {
			utilization := a.child("resource", "target", "averageUtilization")
			utilization.requiredIf(r.Target.AverageUtilization == nil && r.Target.AverageValue == nil, "must set either a target raw value or a target utilization")
			positive(utilization, r.Target.AverageUtilization)
		}
	}
}
