package memcluster

import (
	"encoding/json"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/defaults"
)

// beyondV1Annotation carries what autoscaling/v1 has no fields for, so that a write in that version loses
// nothing. A real server spreads the same over four alpha annotations, in formats of their own.
const beyondV1Annotation = "autoscaling.alpha.kubernetes.io/memcluster"

type beyondV1 struct {
	Metrics        []autoscalingv2.MetricSpec                       `json:"metrics,omitempty"`
	Behavior       *autoscalingv2.HorizontalPodAutoscalerBehavior   `json:"behavior,omitempty"`
	CurrentMetrics []autoscalingv2.MetricStatus                     `json:"currentMetrics,omitempty"`
	Conditions     []autoscalingv2.HorizontalPodAutoscalerCondition `json:"conditions,omitempty"`
}

func toAutoscalerV1(obj *object) {
	in := typedAs[autoscalingv2.HorizontalPodAutoscaler](obj)
	out := typedAs[autoscalingv1.HorizontalPodAutoscaler](obj) // the other fields have the same names
	rest := beyondV1{Behavior: in.Spec.Behavior, Conditions: in.Status.Conditions}
	rest.Metrics = slices.DeleteFunc(in.Spec.Metrics, func(m autoscalingv2.MetricSpec) bool {
		isCPU := m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Target.AverageUtilization != nil
		if isCPU {
			out.Spec.TargetCPUUtilizationPercentage = m.Resource.Target.AverageUtilization
		}
		return isCPU
	})
	rest.CurrentMetrics = slices.DeleteFunc(in.Status.CurrentMetrics, func(m autoscalingv2.MetricStatus) bool {
		isCPU := m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Current.AverageUtilization != nil
		if isCPU {
			out.Status.CurrentCPUUtilizationPercentage = m.Resource.Current.AverageUtilization
		}
		return isCPU && m.Resource.Current.AverageValue == nil
	})
	if data, err := json.Marshal(rest); err == nil && string(data) != "{}" {
		metav1.SetMetaDataAnnotation(&out.ObjectMeta, beyondV1Annotation, string(data))
	}
	obj.Object = untyped(out)
}

func toAutoscalerV2(obj *object) {
	in := typedAs[autoscalingv1.HorizontalPodAutoscaler](obj)
	out := typedAs[autoscalingv2.HorizontalPodAutoscaler](obj)
	var rest beyondV1
	_ = json.Unmarshal([]byte(in.Annotations[beyondV1Annotation]), &rest) // a real server also ignores what does not parse
	delete(out.Annotations, beyondV1Annotation)
	out.Spec.Metrics, out.Spec.Behavior, out.Status.CurrentMetrics, out.Status.Conditions = rest.Metrics, rest.Behavior, rest.CurrentMetrics, rest.Conditions
	if percent := in.Spec.TargetCPUUtilizationPercentage; percent != nil {
		out.Spec.Metrics = append(out.Spec.Metrics, defaults.CPUMetric(*percent))
	}
	if percent := in.Status.CurrentCPUUtilizationPercentage; percent != nil && len(rest.CurrentMetrics) == 0 {
		out.Status.CurrentMetrics = []autoscalingv2.MetricStatus{{Type: autoscalingv2.ResourceMetricSourceType,
			Resource: &autoscalingv2.ResourceMetricStatus{Name: corev1.ResourceCPU, Current: autoscalingv2.MetricValueStatus{AverageUtilization: percent}}}}
	}
	defaults.Set(out)
	obj.Object = untyped(out)
}
