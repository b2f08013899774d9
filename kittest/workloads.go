package kittest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// startWorkloads stands in for the workload controllers and the kubelet.
func startWorkloads(server *rest.Config, statefulSetPods bool) (stop func(), err error) {
	c, err := client.NewWithWatch(server, client.Options{Mapper: workloadKinds()})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { keepReady(ctx, c, &appsv1.DeploymentList{}, readyDeployment) })
	if statefulSetPods {
		sets := statefulSets{client: c, turn: make(chan struct{}, 1)}
		wg.Go(func() { follow(ctx, c, &appsv1.StatefulSetList{}, sets.handle) })
		wg.Go(func() { follow(ctx, c, &corev1.PodList{}, sets.handle) })
	} else {
		wg.Go(func() { keepReady(ctx, c, &appsv1.StatefulSetList{}, readyStatefulSet) })
	}
	wg.Go(func() { keepReady(ctx, c, &appsv1.DaemonSetList{}, readyDaemonSet) })
	wg.Go(func() { keepReady(ctx, c, &corev1.PodList{}, readyPod) })
	wg.Go(func() { keepReady(ctx, c, &batchv1.JobList{}, completeJob) })
	return func() {
		cancel()
		wg.Wait()
	}, nil
}

// workloadKinds spares each of Explore's runs a round of discovery.
func workloadKinds() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet", "ControllerRevision"} {
		mapper.Add(appsv1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), meta.RESTScopeNamespace)
	mapper.Add(batchv1.SchemeGroupVersion.WithKind("Job"), meta.RESTScopeNamespace)
	return mapper
}

// follow hands over every event of a kind, until the context ends.
func follow(ctx context.Context, c client.WithWatch, kind client.ObjectList, handle func(context.Context, watch.EventType, client.Object) error) {
	once := func() {
		// This starts with all that exists, so a new watch makes up for any error. With no
		// version at all, a server on an older etcd can time out waiting for its own cache.
		events, err := c.Watch(ctx, kind, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		if err != nil {
			return
		}
		defer events.Stop()
		for event := range events.ResultChan() {
			obj, ok := event.Object.(client.Object)
			if !ok || event.Type == watch.Bookmark {
				continue
			}
			if err := handle(ctx, event.Type, obj); err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				return
			}
		}
	}
	for once(); sleep(ctx, time.Second) == nil; {
		once()
	}
}

// keepReady saves the status of each object for which ready returns true.
func keepReady[T client.Object](ctx context.Context, c client.WithWatch, kind client.ObjectList, ready func(T) bool) {
	follow(ctx, c, kind, func(ctx context.Context, event watch.EventType, obj client.Object) error {
		switch {
		case event == watch.Deleted:
		case ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) > 0: // a Pod that waits for its kubelet
			return c.Delete(ctx, obj, client.GracePeriodSeconds(0), client.Preconditions{UID: new(obj.GetUID())})
		case obj.GetDeletionTimestamp() == nil && ready(obj.(T)):
			return c.Status().Update(ctx, obj)
		}
		return nil
	})
}

func readyDeployment(d *appsv1.Deployment) bool {
	if d.Status.ObservedGeneration == d.Generation {
		return false
	}
	n, now := ptr.Deref(d.Spec.Replicas, 1), metav1.Now()
	d.Status = appsv1.DeploymentStatus{
		ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
		Conditions: []appsv1.DeploymentCondition{
			{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue, Reason: "MinimumReplicasAvailable", LastUpdateTime: now, LastTransitionTime: now},
			{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, Reason: "NewReplicaSetAvailable", LastUpdateTime: now, LastTransitionTime: now},
		},
	}
	return true
}

func readyStatefulSet(s *appsv1.StatefulSet) bool {
	if s.Status.ObservedGeneration == s.Generation {
		return false
	}
	n, revision := ptr.Deref(s.Spec.Replicas, 1), fmt.Sprintf("%s-%d", s.Name, s.Generation)
	s.Status = appsv1.StatefulSetStatus{
		ObservedGeneration: s.Generation, Replicas: n, CurrentReplicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n,
		CurrentRevision: revision, UpdateRevision: revision,
	}
	return true
}

// readyDaemonSet pretends that there is one node.
func readyDaemonSet(d *appsv1.DaemonSet) bool {
	if d.Status.ObservedGeneration == d.Generation {
		return false
	}
	d.Status = appsv1.DaemonSetStatus{
		ObservedGeneration:     d.Generation,
		DesiredNumberScheduled: 1, CurrentNumberScheduled: 1, UpdatedNumberScheduled: 1, NumberReady: 1, NumberAvailable: 1,
	}
	return true
}

func readyPod(p *corev1.Pod) bool {
	if p.Status.StartTime != nil || len(p.Spec.SchedulingGates) > 0 || (p.Status.Phase != "" && p.Status.Phase != corev1.PodPending) {
		return false
	}
	now := metav1.Now()
	p.Status.Phase, p.Status.StartTime, p.Status.Conditions = corev1.PodRunning, &now, nil
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, container := range p.Spec.Containers {
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return true
}

func completeJob(j *batchv1.Job) bool {
	finished := slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && c.Type != batchv1.JobSuspended
	})
	if finished || ptr.Deref(j.Spec.Suspend, false) {
		return false
	}
	n, now := ptr.Deref(j.Spec.Completions, 1), metav1.Now()
	// The server lets neither the start time change nor a counter fall.
	j.Status = batchv1.JobStatus{StartTime: cmp.Or(j.Status.StartTime, &now), CompletionTime: &now, Succeeded: n, Failed: j.Status.Failed}
	if ptr.Deref(j.Spec.CompletionMode, "") == batchv1.IndexedCompletion && n > 0 {
		j.Status.CompletedIndexes = "0"
		if n > 1 {
			j.Status.CompletedIndexes = fmt.Sprintf("0-%d", n-1)
		}
	}
	// The server accepts Complete only together with SuccessCriteriaMet.
	for _, condition := range []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete} {
		j.Status.Conditions = append(j.Status.Conditions, batchv1.JobCondition{
			Type: condition, Status: corev1.ConditionTrue, Reason: batchv1.JobReasonCompletionsReached, LastProbeTime: now, LastTransitionTime: now,
		})
	}
	return true
}
