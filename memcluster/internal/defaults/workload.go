package defaults

import (
	"math"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func replicationController(rc *corev1.ReplicationController) {
	pointer(&rc.Spec.Replicas, 1)
	template := rc.Spec.Template
	if template == nil {
		return
	}
	podSpec(&template.Spec)
	if len(rc.Spec.Selector) == 0 {
		rc.Spec.Selector = template.Labels
	}
	if len(rc.Labels) == 0 {
		rc.Labels = template.Labels
	}
}

func deployment(spec *appsv1.DeploymentSpec) {
	pointer(&spec.Replicas, 1)
	pointer(&spec.RevisionHistoryLimit, 10)
	pointer(&spec.ProgressDeadlineSeconds, 600)
	value(&spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		rolling := pointer(&spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		pointer(&rolling.MaxUnavailable, intstr.FromString("25%"))
		pointer(&rolling.MaxSurge, intstr.FromString("25%"))
	}
	podSpec(&spec.Template.Spec)
}

func statefulSet(spec *appsv1.StatefulSetSpec) {
	pointer(&spec.Replicas, 1)
	pointer(&spec.RevisionHistoryLimit, 10)
	value(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	strategy := &spec.UpdateStrategy
	if strategy.Type == "" { // one who names the type gets no partition
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		pointer(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		pointer(&strategy.RollingUpdate.Partition, 0)
	}
	retention := pointer(&spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	value(&retention.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	value(&retention.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	each(spec.VolumeClaimTemplates, func(c *corev1.PersistentVolumeClaim) {
		c.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
		claim(c)
	})
	podSpec(&spec.Template.Spec)
}

func daemonSet(d *appsv1.DaemonSet) {
	if _, ok := d.Annotations[appsv1.DeprecatedTemplateGeneration]; !ok {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, appsv1.DeprecatedTemplateGeneration, "0")
	}
	pointer(&d.Spec.RevisionHistoryLimit, 10)
	strategy := &d.Spec.UpdateStrategy
	value(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		rolling := pointer(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
		pointer(&rolling.MaxUnavailable, intstr.FromInt32(1))
		pointer(&rolling.MaxSurge, intstr.FromInt32(0))
	}
	podSpec(&d.Spec.Template.Spec)
}

func job(j *batchv1.Job) {
	spec := &j.Spec
	if spec.Parallelism == nil {
		spec.Parallelism = new(int32(1))
		pointer(&spec.Completions, 1)
	}
	if spec.BackoffLimitPerIndex != nil {
		pointer(&spec.BackoffLimit, math.MaxInt32)
	}
	pointer(&spec.BackoffLimit, 6)
	if spec.PodFailurePolicy != nil {
		pointer(&spec.PodReplacementPolicy, batchv1.Failed)
	}
	pointer(&spec.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	pointer(&spec.CompletionMode, batchv1.NonIndexedCompletion)
	pointer(&spec.Suspend, false)
	pointer(&spec.ManualSelector, false)
	if len(j.Labels) == 0 {
		j.Labels = spec.Template.Labels
	}
	jobTemplate(spec)
}

// jobTemplate sets the few defaults that a Job also gets inside a CronJob.
func jobTemplate(spec *batchv1.JobSpec) {
	podSpec(&spec.Template.Spec)
	if spec.PodFailurePolicy == nil {
		return
	}
	for _, rule := range spec.PodFailurePolicy.Rules {
		each(rule.OnPodConditions, func(p *batchv1.PodFailurePolicyOnPodConditionsPattern) { value(&p.Status, corev1.ConditionTrue) })
	}
}

func cronJob(spec *batchv1.CronJobSpec) {
	value(&spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	pointer(&spec.Suspend, false)
	pointer(&spec.SuccessfulJobsHistoryLimit, 3)
	pointer(&spec.FailedJobsHistoryLimit, 1)
	jobTemplate(&spec.JobTemplate.Spec)
}

func autoscaler(spec *autoscalingv2.HorizontalPodAutoscalerSpec) {
	pointer(&spec.MinReplicas, 1)
	if len(spec.Metrics) == 0 {
		spec.Metrics = []autoscalingv2.MetricSpec{CPUMetric(80)}
	}
	if spec.Behavior == nil {
		return
	}
	complete := func(field **autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) {
		rules := pointer(field, autoscalingv2.HPAScalingRules{})
		pointer(&rules.SelectPolicy, autoscalingv2.MaxChangePolicySelect)
		if rules.Policies == nil {
			rules.Policies = policies
		}
	}
	double := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	complete(&spec.Behavior.ScaleUp, autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, double)
	complete(&spec.Behavior.ScaleDown, double)
	pointer(&spec.Behavior.ScaleUp.StabilizationWindowSeconds, 0)
}

// CPUMetric returns the one metric that autoscaling/v1 has a field for.
func CPUMetric(percent int32) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
		Name: corev1.ResourceCPU, Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
	}}
}
