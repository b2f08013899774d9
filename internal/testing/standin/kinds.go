package standin

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// kind is one that is watched. Each comes before those that may own it.
type kind int

const (
	volumes kind = iota
	claims
	pods
	replicaSets
	statefulSets
	daemonSets
	jobs
	deployments
	kinds // how many there are
)

var described = [kinds]struct {
	gvk  schema.GroupVersionKind
	list client.ObjectList
}{
	volumes:      {corev1.SchemeGroupVersion.WithKind("PersistentVolume"), &corev1.PersistentVolumeList{}},
	claims:       {corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), &corev1.PersistentVolumeClaimList{}},
	pods:         {corev1.SchemeGroupVersion.WithKind("Pod"), &corev1.PodList{}},
	replicaSets:  {appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), &appsv1.ReplicaSetList{}},
	statefulSets: {appsv1.SchemeGroupVersion.WithKind("StatefulSet"), &appsv1.StatefulSetList{}},
	daemonSets:   {appsv1.SchemeGroupVersion.WithKind("DaemonSet"), &appsv1.DaemonSetList{}},
	jobs:         {batchv1.SchemeGroupVersion.WithKind("Job"), &batchv1.JobList{}},
	deployments:  {appsv1.SchemeGroupVersion.WithKind("Deployment"), &appsv1.DeploymentList{}},
}

// mapper spares each of Explore's runs a round of discovery.
func mapper() meta.RESTMapper {
	m := meta.NewDefaultRESTMapper(nil)
	for _, k := range described {
		m.Add(k.gvk, meta.RESTScopeNamespace)
	}
	m.Add(appsv1.SchemeGroupVersion.WithKind("ControllerRevision"), meta.RESTScopeNamespace)
	for _, gvk := range []schema.GroupVersionKind{described[volumes].gvk, corev1.SchemeGroupVersion.WithKind("Node"), storagev1.SchemeGroupVersion.WithKind("StorageClass")} {
		m.Add(gvk, meta.RESTScopeRoot)
	}
	return m
}

// ref names an object of a watched kind.
type ref struct {
	kind            kind
	namespace, name string
}

func compareRefs(a, b ref) int {
	return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
}

func refTo(obj client.Object) ref {
	at := ref{namespace: obj.GetNamespace(), name: obj.GetName()}
	switch obj.(type) {
	case *corev1.PersistentVolume:
		at.kind = volumes
	case *corev1.PersistentVolumeClaim:
		at.kind = claims
	case *corev1.Pod:
		at.kind = pods
	case *appsv1.ReplicaSet:
		at.kind = replicaSets
	case *appsv1.StatefulSet:
		at.kind = statefulSets
	case *appsv1.DaemonSet:
		at.kind = daemonSets
	case *batchv1.Job:
		at.kind = jobs
	case *appsv1.Deployment:
		at.kind = deployments
	default:
		panic(fmt.Sprintf("standin: %T is not watched", obj))
	}
	return at
}

// sync must not change obj, which is the cache's.
func (w *world) sync(ctx context.Context, obj client.Object) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		return w.syncPod(ctx, pod)
	}
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	switch o := obj.(type) {
	case *corev1.PersistentVolume:
		return w.syncVolume(ctx, o)
	case *corev1.PersistentVolumeClaim:
		return w.syncClaim(ctx, o)
	case *appsv1.ReplicaSet:
		return w.syncReplicaSet(ctx, o)
	case *appsv1.StatefulSet:
		return w.syncStatefulSet(ctx, o)
	case *appsv1.DaemonSet:
		return w.syncDaemonSet(ctx, o)
	case *batchv1.Job:
		return w.syncJob(ctx, o)
	default:
		return w.syncDeployment(ctx, o.(*appsv1.Deployment))
	}
}
