package standin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// mostAtOnce bounds the Pods that one round makes for an owner, so that a huge one holds up no other.
const mostAtOnce = 500

func (w *world) syncReplicaSet(ctx context.Context, set *appsv1.ReplicaSet) error {
	own, err := claimParts[*corev1.Pod](ctx, w, set, pods, set.Spec.Selector, nil)
	if err != nil {
		return err
	}
	own = those(own, active)
	missing := int(*set.Spec.Replicas) - len(own)
	for range min(missing, mostAtOnce-int(count(own, pending))) {
		if err = w.createPod(ctx, set, podFrom(set, &set.Spec.Template, nil)); err != nil {
			break
		}
	}
	if missing < 0 {
		err = w.removePods(ctx, leastUsefulFirst(own)[:-missing])
	}
	if w.isDue(set) {
		return err // the next visit tells the outcome
	}
	next := set.DeepCopy()
	next.Status = appsv1.ReplicaSetStatus{
		ObservedGeneration: set.Generation, Replicas: int32(len(own)), FullyLabeledReplicas: int32(len(own)),
		ReadyReplicas: count(own, ready), AvailableReplicas: count(own, w.availability(set, set.Spec.MinReadySeconds)),
	}
	if refused(err) {
		next.Status.Conditions = set.Status.Conditions
		if len(set.Status.Conditions) == 0 {
			next.Status.Conditions = []appsv1.ReplicaSetCondition{{
				Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: err.Error(), LastTransitionTime: metav1.Now(),
			}}
		}
	}
	return errors.Join(err, report(ctx, w, set, next, func(s *appsv1.ReplicaSet) (int64, appsv1.ReplicaSetStatus) {
		return s.Status.ObservedGeneration, s.Status
	}))
}

// refused tells an error that lasts from one that a newer copy of something will end.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsInternalError(err)
}

func pending(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending }

func (w *world) isDue(obj client.Object) bool {
	at := refTo(obj)
	return w.due[at.kind][at]
}

func leastUsefulFirst(all []*corev1.Pod) []*corev1.Pod {
	use := func(pod *corev1.Pod) int {
		return slices.Index([]bool{pod.Spec.NodeName == "", pending(pod), !ready(pod), true}, true)
	}
	return slices.SortedStableFunc(slices.Values(all), func(a, b *corev1.Pod) int {
		return cmp.Or(use(a)-use(b), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
}

func (w *world) removePods(ctx context.Context, all []*corev1.Pod) error {
	for _, pod := range all {
		if err := w.remove(ctx, pod); err != nil {
			return err
		}
	}
	return nil
}
