package standin

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// syncDaemonSet keeps one Pod, since there is one node.
func (w *world) syncDaemonSet(ctx context.Context, set *appsv1.DaemonSet) error {
	own, err := claimParts[*corev1.Pod](ctx, w, set, pods, set.Spec.Selector, nil)
	if err != nil {
		return err
	}
	hash := hashOf(&set.Spec.Template)
	updated := func(pod *corev1.Pod) bool { return pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] == hash }
	switch {
	case len(own) == 0:
		err = w.createPod(ctx, set, podFrom(set, &set.Spec.Template, labels.Set{
			appsv1.DefaultDaemonSetUniqueLabelKey: hash, "pod-template-generation": set.Annotations[appsv1.DeprecatedTemplateGeneration],
		}))
	case ended(own[0]) || !updated(own[0]) && set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType:
		err = w.removePods(ctx, own)
	default:
		err = w.removePods(ctx, own[1:])
	}
	if w.isDue(set) {
		return err // the next visit tells the outcome
	}
	own = those(own, active)
	next, available := set.DeepCopy(), count(own, w.availability(set, set.Spec.MinReadySeconds))
	next.Status = appsv1.DaemonSetStatus{
		ObservedGeneration: set.Generation, CollisionCount: set.Status.CollisionCount,
		DesiredNumberScheduled: 1, CurrentNumberScheduled: int32(len(own)), UpdatedNumberScheduled: count(own, updated),
		NumberReady: count(own, ready), NumberAvailable: available, NumberUnavailable: max(0, 1-available),
	}
	return errors.Join(err, report(ctx, w, set, next, func(s *appsv1.DaemonSet) (int64, appsv1.DaemonSetStatus) {
		return s.Status.ObservedGeneration, s.Status
	}))
}
