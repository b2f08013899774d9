// Package validate refuses the objects of built-in kinds that kube-apiserver 1.34 refuses, for the
// mistakes that operators make. It names the same fields as the server, odd paths included, and
// keeps the server's words where programs are known to look for them.
package validate

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/apiservice"
)

// Object judges a defaulted object, apart from its metadata and status. old is nil on create.
func Object(obj, old runtime.Object) field.ErrorList {
	var errs field.ErrorList
	root := at{errs: &errs}
	spec := root.child("spec")
	switch o := obj.(type) {
	case *corev1.Pod:
		pod(spec, o, as(o, old))
	case *corev1.PodTemplate:
		template(root.child("template"), &o.Template)
	case *corev1.ReplicationController:
		replicationController(spec, &o.Spec)
	case *appsv1.Deployment:
		deployment(spec, &o.Spec)
	case *appsv1.ReplicaSet:
		replicaSet(spec, &o.Spec)
	case *appsv1.DaemonSet:
		daemonSet(spec, &o.Spec)
	case *appsv1.StatefulSet:
		statefulSet(spec, o, as(o, old))
	case *batchv1.Job:
		job(spec, o, as(o, old))
	case *batchv1.CronJob:
		cronJob(root, o, as(o, old))
	case *autoscalingv2.HorizontalPodAutoscaler:
		autoscaler(spec, &o.Spec)
	case *autoscalingv1.HorizontalPodAutoscaler:
		autoscaler(spec, &autoscalingv2.HorizontalPodAutoscalerSpec{ScaleTargetRef: autoscalingv2.CrossVersionObjectReference(o.Spec.ScaleTargetRef), MinReplicas: o.Spec.MinReplicas, MaxReplicas: o.Spec.MaxReplicas})
	case *policyv1.PodDisruptionBudget:
		disruptionBudget(spec, &o.Spec)

	case *corev1.Service:
		serviceSpec(spec, o, as(o, old))
	case *corev1.Endpoints: //nolint:staticcheck // deprecated, but still served
		endpoints(root, o)
	case *discoveryv1.EndpointSlice:
		endpointSlice(root, o)
	case *networkingv1.Ingress:
		ingress(spec, &o.Spec)
	case *networkingv1.NetworkPolicy:
		networkPolicy(spec, &o.Spec)

	case *corev1.PersistentVolumeClaim:
		claim(spec, o, as(o, old))
	case *corev1.PersistentVolume:
		persistentVolume(spec, o, as(o, old))
	case *storagev1.StorageClass:
		storageClass(root, o)
		storageClassUpdate(root, o, as(o, old))

	case *corev1.ConfigMap:
		configMap(root, o, as(o, old))
	case *corev1.Secret:
		secret(root, o, as(o, old))
	case *eventsv1.Event:
		newEvent(root, o, as(o, old))
	case *corev1.Event:
		event(root, o, "reportingComponent")
	case *corev1.Namespace:
		namespaceFinalizers(spec.child("finalizers"), o.Spec.Finalizers)
	case *apiservice.APIService:
		root.child("metadata", "name").invalidIf(o.Name != o.Spec.Version+"."+o.Spec.Group, o.Name, `must be spec.version+"."+spec.group`)
	case *corev1.Node:
		node(root, o, as(o, old))
	case *coordinationv1.Lease:
		positive(spec.child("leaseDurationSeconds"), o.Spec.LeaseDurationSeconds)
		nonNegative(spec.child("leaseTransitions"), o.Spec.LeaseTransitions)
	case *schedulingv1.PriorityClass:
		priorityClass(root, o)
	case *certificatesv1.CertificateSigningRequest:
		signingRequest(spec, &o.Spec)
	case *rbacv1.Role:
		policyRules(root.child("rules"), o.Rules, true)
	case *rbacv1.ClusterRole:
		policyRules(root.child("rules"), o.Rules, false)
	case *rbacv1.RoleBinding:
		binding(root, o.RoleRef, o.Subjects, true)
		if was := as(o, old); was != nil {
			sameRole(root, o.RoleRef, was.RoleRef)
		}
	case *rbacv1.ClusterRoleBinding:
		binding(root, o.RoleRef, o.Subjects, false)
		if was := as(o, old); was != nil {
			sameRole(root, o.RoleRef, was.RoleRef)
		}
	case *admissionregistrationv1.ValidatingWebhookConfiguration:
		webhooks(root.child("webhooks"), o.Webhooks)
	case *admissionregistrationv1.MutatingWebhookConfiguration:
		mutatingWebhooks(root.child("webhooks"), o.Webhooks)
	}
	return errs
}

// as returns old, which may be nil, as the type of its successor.
func as[T runtime.Object](_ T, old runtime.Object) T {
	typed, _ := old.(T)
	return typed
}
