package standin

import (
	"fmt"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func (w *world) statusOf(r *rollout) appsv1.DeploymentStatus {
	replicas, all := *r.Spec.Replicas, r.all()
	status := appsv1.DeploymentStatus{
		ObservedGeneration: r.Generation, CollisionCount: r.Status.CollisionCount,
		Replicas:          total(all, func(s *appsv1.ReplicaSet) int32 { return s.Status.Replicas }),
		ReadyReplicas:     total(all, func(s *appsv1.ReplicaSet) int32 { return s.Status.ReadyReplicas }),
		AvailableReplicas: total(all, func(s *appsv1.ReplicaSet) int32 { return s.Status.AvailableReplicas }),
	}
	status.UnavailableReplicas = max(0, total(all, wanted)-status.AvailableReplicas)
	if r.current != nil {
		status.UpdatedReplicas = r.current.Status.Replicas
	}
	availability := r.condition(appsv1.DeploymentAvailable, corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	if status.AvailableReplicas < replicas-r.unavailable {
		availability = r.condition(appsv1.DeploymentAvailable, corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
	status.Conditions = []appsv1.DeploymentCondition{availability, w.progressOf(r, &status)}
	if r.current != nil && len(r.current.Status.Conditions) > 0 {
		failure := r.current.Status.Conditions[0]
		status.Conditions = append(status.Conditions, r.condition(appsv1.DeploymentReplicaFailure, failure.Status, failure.Reason, failure.Message))
	}
	return status
}

func (w *world) progressOf(r *rollout, now *appsv1.DeploymentStatus) appsv1.DeploymentCondition {
	const done, timedOut = "NewReplicaSetAvailable", "ProgressDeadlineExceeded"
	tell := func(status corev1.ConditionStatus, reason, what string) appsv1.DeploymentCondition {
		return r.condition(appsv1.DeploymentProgressing, status, reason, fmt.Sprintf("ReplicaSet %q %s.", r.Name+"-"+r.hash, what))
	}
	replicas, was, had := *r.Spec.Replicas, &r.Status, r.had(appsv1.DeploymentProgressing)
	finished := tell(corev1.ConditionTrue, done, "has successfully progressed")
	switch {
	case r.Spec.Paused:
		return r.condition(appsv1.DeploymentProgressing, corev1.ConditionUnknown, "DeploymentPaused", "Deployment is paused")
	case now.Replicas == now.UpdatedReplicas && (had == finished || now.Replicas == replicas && now.AvailableReplicas == replicas):
		return finished // a rollout that has ended stays so, whatever becomes of its Pods
	}
	going, stuck := tell(corev1.ConditionTrue, "ReplicaSetUpdated", "is progressing"), tell(corev1.ConditionFalse, timedOut, "has timed out progressing")
	if now.UpdatedReplicas == 0 {
		going = r.condition(appsv1.DeploymentProgressing, corev1.ConditionTrue, "NewReplicaSetCreated", fmt.Sprintf("Created new replica set %q", r.Name+"-"+r.hash))
	}
	if now.UpdatedReplicas > was.UpdatedReplicas || now.ReadyReplicas > was.ReadyReplicas || now.AvailableReplicas > was.AvailableReplicas ||
		now.Replicas-now.UpdatedReplicas < was.Replicas-was.UpdatedReplicas {
		going.LastUpdateTime = metav1.Now().Rfc3339Copy()
	} else if had == stuck {
		return stuck
	}
	if limit := ptr.Deref(r.Spec.ProgressDeadlineSeconds, math.MaxInt32); limit != math.MaxInt32 && w.expired(r.Deployment, going.LastUpdateTime.Add(seconds(limit))) {
		return stuck
	}
	return going
}

func (r *rollout) had(conditionType appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	if i := slices.IndexFunc(r.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == conditionType }); i >= 0 {
		return r.Status.Conditions[i]
	}
	return appsv1.DeploymentCondition{}
}

// condition keeps the times of the present one, as far as it says the same.
func (r *rollout) condition(conditionType appsv1.DeploymentConditionType, status corev1.ConditionStatus, reason, message string) appsv1.DeploymentCondition {
	c, now := r.had(conditionType), metav1.Now().Rfc3339Copy()
	if c.Status != status {
		c.LastTransitionTime = now
	}
	if c.Status != status || c.Reason != reason || c.Message != message {
		c.LastUpdateTime = now
	}
	c.Type, c.Status, c.Reason, c.Message = conditionType, status, reason, message
	return c
}
