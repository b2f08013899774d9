package standin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

// rollout is a Deployment with its ReplicaSets.
type rollout struct {
	*appsv1.Deployment
	hash               string
	current            *appsv1.ReplicaSet   // nil until it is made
	old                []*appsv1.ReplicaSet // the oldest first
	surge, unavailable int32
}

func revisionOf(set *appsv1.ReplicaSet) int {
	n, _ := strconv.Atoi(set.Annotations[revisionAnnotation]) // one with none is the oldest
	return n
}

func (w *world) syncDeployment(ctx context.Context, d *appsv1.Deployment) error {
	sets, err := claimParts[*appsv1.ReplicaSet](ctx, w, d, replicaSets, d.Spec.Selector, nil)
	if err != nil {
		return err
	}
	r := &rollout{Deployment: d, hash: hashOf(&d.Spec.Template)}
	slices.SortStableFunc(sets, func(a, b *appsv1.ReplicaSet) int { return revisionOf(a) - revisionOf(b) })
	for _, set := range sets {
		switch {
		case set.DeletionTimestamp != nil:
		case set.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == r.hash:
			r.current = set
		default:
			r.old = append(r.old, set)
		}
	}
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		r.surge, r.unavailable = share(rolling.MaxSurge, *d.Spec.Replicas, true), share(rolling.MaxUnavailable, *d.Spec.Replicas, false)
		if r.surge == 0 {
			r.unavailable = max(r.unavailable, 1)
		}
	}
	if err = w.roll(ctx, r); w.isDue(d) {
		return err // the next visit tells the outcome
	}
	next := d.DeepCopy()
	next.Status = w.statusOf(r)
	if r.current != nil {
		// The real controller too sends this with the status, where it raises no generation.
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, revisionAnnotation, r.current.Annotations[revisionAnnotation])
	}
	return errors.Join(err, report(ctx, w, d, next, func(d *appsv1.Deployment) (int64, appsv1.DeploymentStatus) {
		return d.Status.ObservedGeneration, d.Status
	}))
}

func share(amount *intstr.IntOrString, of int32, roundUp bool) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, int(of), roundUp) // the server has validated it
	return int32(n)
}

func (r *rollout) all() []*appsv1.ReplicaSet {
	if r.current == nil {
		return r.old
	}
	return append(slices.Clone(r.old), r.current)
}

func total(sets []*appsv1.ReplicaSet, of func(*appsv1.ReplicaSet) int32) (sum int32) {
	for _, set := range sets {
		sum += of(set)
	}
	return sum
}

func wanted(set *appsv1.ReplicaSet) int32 { return *set.Spec.Replicas }

func available(set *appsv1.ReplicaSet) int32 { return min(set.Status.AvailableReplicas, wanted(set)) }

// roll takes one step. What it changes brings the next.
func (w *world) roll(ctx context.Context, r *rollout) error {
	replicas, inOld := *r.Spec.Replicas, total(r.old, wanted)
	if r.Spec.Paused {
		// It is still scaled, unless it was paused half-way.
		if all := r.all(); len(all) > 0 {
			if used := slices.DeleteFunc(slices.Clone(all), func(s *appsv1.ReplicaSet) bool { return wanted(s) == 0 }); len(used) < 2 {
				return w.scale(ctx, append(used, all[len(all)-1])[0], replicas)
			}
		}
		return nil
	}
	if r.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		for _, set := range r.old {
			if wanted(set) > 0 || slices.ContainsFunc(members[*corev1.Pod](&w.cache, family{pods, set.Namespace, set.UID}), func(p *corev1.Pod) bool { return !ended(p) }) {
				return w.scale(ctx, set, 0)
			}
		}
	}
	if err := w.keepCurrent(ctx, r, min(replicas, max(0, replicas+r.surge-inOld))); err != nil || w.isDue(r.Deployment) {
		return err
	}
	// An old Pod goes if enough others are available, and one that is not available goes first.
	spare := inOld + available(r.current) - (replicas - r.unavailable)
	for _, set := range r.old {
		if broken := min(spare, wanted(set)-available(set)); broken > 0 {
			return w.scale(ctx, set, wanted(set)-broken)
		}
	}
	for _, set := range r.old {
		if spare > 0 && wanted(set) > 0 {
			return w.scale(ctx, set, max(0, wanted(set)-spare))
		}
	}
	if inOld == 0 && available(r.current) == replicas && len(r.old) > int(ptr.Deref(r.Spec.RevisionHistoryLimit, math.MaxInt32)) {
		return w.remove(ctx, r.old[0])
	}
	return nil
}

// keepCurrent makes the ReplicaSet of the template the newest, with at least so many replicas.
func (w *world) keepCurrent(ctx context.Context, r *rollout, least int32) error {
	revision := 1
	if len(r.old) > 0 {
		revision += revisionOf(r.old[len(r.old)-1])
	}
	if r.current == nil {
		if err := w.checkPresent(ctx, r.Deployment); err != nil {
			return err
		}
		d, mark := r.DeepCopy(), labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: r.hash}
		d.Spec.Template.Labels, d.Spec.Selector.MatchLabels = labels.Merge(d.Spec.Template.Labels, mark), labels.Merge(d.Spec.Selector.MatchLabels, mark)
		const longestName = 253
		return w.create(ctx, &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: d.Namespace, Name: d.Name[:min(len(d.Name), longestName-1-len(r.hash))] + "-" + r.hash, OwnerReferences: controlledBy(d),
				Labels: d.Spec.Template.Labels, Annotations: map[string]string{revisionAnnotation: fmt.Sprint(revision)},
			},
			Spec: appsv1.ReplicaSetSpec{Replicas: &least, MinReadySeconds: d.Spec.MinReadySeconds, Selector: d.Spec.Selector, Template: d.Spec.Template},
		})
	}
	replicas := min(max(wanted(r.current), least), *r.Spec.Replicas)
	if replicas == wanted(r.current) && revision <= revisionOf(r.current) && r.current.Spec.MinReadySeconds == r.Spec.MinReadySeconds {
		return nil
	}
	set := r.current.DeepCopy()
	set.Spec.Replicas, set.Spec.MinReadySeconds = &replicas, r.Spec.MinReadySeconds
	metav1.SetMetaDataAnnotation(&set.ObjectMeta, revisionAnnotation, fmt.Sprint(max(revision, revisionOf(set))))
	return w.update(ctx, set)
}

func (w *world) scale(ctx context.Context, set *appsv1.ReplicaSet, replicas int32) error {
	if wanted(set) == replicas {
		return nil
	}
	set = set.DeepCopy()
	set.Spec.Replicas = &replicas
	return w.update(ctx, set)
}
