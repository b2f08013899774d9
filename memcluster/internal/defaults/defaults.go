// Package defaults fills in what kube-apiserver 1.34 fills in whenever it decodes an object of a built-in kind.
package defaults

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/apiservice"
)

// Set fills in the defaults of obj. A second call changes nothing.
func Set(obj runtime.Object) {
	switch o := obj.(type) {
	case *corev1.Pod:
		pod(o)
	case *corev1.PodTemplate:
		podSpec(&o.Template.Spec)
	case *corev1.ReplicationController:
		replicationController(o)
	case *appsv1.Deployment:
		deployment(&o.Spec)
	case *appsv1.ReplicaSet:
		pointer(&o.Spec.Replicas, 1)
		podSpec(&o.Spec.Template.Spec)
	case *appsv1.StatefulSet:
		statefulSet(&o.Spec)
	case *appsv1.DaemonSet:
		daemonSet(o)
	case *batchv1.Job:
		job(o)
	case *batchv1.CronJob:
		cronJob(&o.Spec)
	case *autoscalingv1.HorizontalPodAutoscaler:
		pointer(&o.Spec.MinReplicas, 1)
	case *autoscalingv2.HorizontalPodAutoscaler:
		autoscaler(&o.Spec)

	case *corev1.Service:
		serviceDefaults(o)
	case *corev1.Endpoints: //nolint:staticcheck // deprecated, but still served
		endpoints(o)
	case *discoveryv1.EndpointSlice:
		endpointSlice(o)
	case *networkingv1.NetworkPolicy:
		networkPolicy(&o.Spec)
	case *networkingv1.IngressClass:
		if o.Spec.Parameters != nil {
			pointer(&o.Spec.Parameters.Scope, networkingv1.IngressClassParametersReferenceScopeCluster)
		}

	case *corev1.PersistentVolumeClaim:
		claim(o)
	case *corev1.PersistentVolume:
		persistentVolume(o)
	case *storagev1.StorageClass:
		pointer(&o.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		pointer(&o.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	case *storagev1.CSIDriver:
		csiDriver(&o.Spec)
	case *resourcev1.ResourceClaim:
		deviceRequests(o.Spec.Devices.Requests)
	case *resourcev1.ResourceClaimTemplate:
		deviceRequests(o.Spec.Spec.Devices.Requests)

	case *corev1.Namespace:
		namespace(o)
	case *corev1.Secret:
		secret(o)
	case *corev1.Node:
		if o.Status.Allocatable == nil {
			o.Status.Allocatable = o.Status.Capacity.DeepCopy()
		}
		roundUp(o.Status.Capacity, o.Status.Allocatable)
	case *corev1.LimitRange:
		each(o.Spec.Limits, limit)
	case *corev1.ResourceQuota:
		roundUp(o.Spec.Hard, o.Status.Hard, o.Status.Used)
	case *rbacv1.RoleBinding:
		binding(&o.RoleRef, o.Subjects)
	case *rbacv1.ClusterRoleBinding:
		binding(&o.RoleRef, o.Subjects)
	case *schedulingv1.PriorityClass:
		pointer(&o.PreemptionPolicy, corev1.PreemptLowerPriority)
	case *flowcontrolv1.FlowSchema:
		value(&o.Spec.MatchingPrecedence, 1000)
	case *flowcontrolv1.PriorityLevelConfiguration:
		priorityLevel(&o.Spec)

	case *admissionregistrationv1.ValidatingWebhookConfiguration:
		each(o.Webhooks, validatingWebhook)
	case *admissionregistrationv1.MutatingWebhookConfiguration:
		each(o.Webhooks, mutatingWebhook)
	case *admissionregistrationv1.ValidatingAdmissionPolicy:
		pointer(&o.Spec.FailurePolicy, admissionregistrationv1.Fail)
		matchResources(o.Spec.MatchConstraints)
	case *admissionregistrationv1.ValidatingAdmissionPolicyBinding:
		matchResources(o.Spec.MatchResources)
	case *apiservice.APIService:
		if o.Spec.Service != nil {
			pointer(&o.Spec.Service.Port, 443)
		}
	case *authenticationv1.TokenRequest:
		pointer(&o.Spec.ExpirationSeconds, 3600)
	case *apiextensionsv1.CustomResourceDefinition:
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(o)
	}
}

// value sets a field that holds its zero value.
func value[T comparable](field *T, to T) {
	var zero T
	if *field == zero {
		*field = to
	}
}

// pointer sets a field that is nil, and returns the field.
func pointer[T any](field **T, to T) *T {
	if *field == nil {
		*field = &to
	}
	return *field
}

func each[T any](list []T, set func(*T)) {
	for i := range list {
		set(&list[i])
	}
}
