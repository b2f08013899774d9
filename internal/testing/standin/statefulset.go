package standin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// stateful is a StatefulSet with its Pods and the names of its two revisions.
type stateful struct {
	*appsv1.StatefulSet
	pods            map[int32]*corev1.Pod // by ordinal
	current, update string
	available       func(*corev1.Pod) bool
}

func ordinalOf(set *appsv1.StatefulSet, pod *corev1.Pod) (ordinal int32, ok bool) {
	suffix, named := strings.CutPrefix(pod.Name, set.Name+"-")
	n, err := strconv.ParseUint(suffix, 10, 31)
	return int32(n), named && err == nil
}

func (w *world) syncStatefulSet(ctx context.Context, set *appsv1.StatefulSet) error {
	s := &stateful{StatefulSet: set, pods: map[int32]*corev1.Pod{}, available: w.availability(set, set.Spec.MinReadySeconds)}
	s.update = set.Name + "-" + hashOf(&set.Spec.Template)
	s.current = cmp.Or(set.Status.CurrentRevision, s.update)
	own, err := claimParts(ctx, w, set, pods, set.Spec.Selector, func(pod *corev1.Pod) bool {
		_, ok := ordinalOf(set, pod)
		return ok
	})
	if err != nil {
		return err
	}
	for _, pod := range own {
		ordinal, _ := ordinalOf(set, pod)
		s.pods[ordinal] = pod
	}
	if err = w.recordRevision(ctx, s); err == nil {
		err = w.step(ctx, s)
	}
	if w.isDue(set) {
		return err // the next visit tells the outcome
	}
	at := func(revision string) int32 {
		return count(own, func(pod *corev1.Pod) bool {
			return active(pod) && pod.Labels[appsv1.StatefulSetRevisionLabel] == revision
		})
	}
	next := set.DeepCopy()
	next.Status = appsv1.StatefulSetStatus{
		ObservedGeneration: set.Generation, CollisionCount: cmp.Or(set.Status.CollisionCount, new(int32(0))),
		Replicas: int32(len(own)), ReadyReplicas: count(own, ready), AvailableReplicas: count(own, s.available),
		UpdateRevision: s.update, UpdatedReplicas: at(s.update), CurrentRevision: s.current,
	}
	if n, status := *set.Spec.Replicas, &next.Status; status.Replicas == n && status.UpdatedReplicas == n && status.ReadyReplicas == n {
		status.CurrentRevision = s.update
	}
	next.Status.CurrentReplicas = at(next.Status.CurrentRevision)
	return errors.Join(err, report(ctx, w, set, next, func(s *appsv1.StatefulSet) (int64, appsv1.StatefulSetStatus) {
		return s.Status.ObservedGeneration, s.Status
	}))
}

// revisionData is the patch that a ControllerRevision holds, and that kubectl rollout undo applies.
type revisionData struct {
	Spec struct {
		Template struct {
			corev1.PodTemplateSpec
			Patch string `json:"$patch"`
		} `json:"template"`
	} `json:"spec"`
}

// recordRevision makes the ControllerRevision of the set's template, if that is new.
func (w *world) recordRevision(ctx context.Context, s *stateful) (err error) {
	notes := w.notesOn(s.StatefulSet)
	if notes.revision == s.update {
		return nil
	}
	var data revisionData
	data.Spec.Template.PodTemplateSpec, data.Spec.Template.Patch = s.Spec.Template, "replace"
	revision := &appsv1.ControllerRevision{Revision: s.Generation, ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.update, Labels: maps.Clone(s.Spec.Template.Labels), OwnerReferences: controlledBy(s.StatefulSet),
	}}
	if revision.Data.Raw, err = json.Marshal(data); err != nil {
		return err
	}
	if err = client.IgnoreAlreadyExists(w.client.Create(ctx, revision, controllerManager)); err == nil {
		notes.revision = s.update
	}
	return err
}

// step makes what is missing, then removes what is surplus, then one Pod that is outdated. What it changes brings the next.
func (w *world) step(ctx context.Context, s *stateful) error {
	first := ptr.Deref(s.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
	end, strategy := first+*s.Spec.Replicas, s.Spec.UpdateStrategy
	partition := first + ptr.Deref(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
	inOrder, starting := s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement, 0
	for ordinal := first; ordinal < end; ordinal++ {
		var err error
		pod := s.pods[ordinal]
		switch {
		case pod == nil && ordinal < partition:
			err = w.createMember(ctx, s, ordinal, s.current)
		case pod == nil:
			err = w.createMember(ctx, s, ordinal, s.update)
		case ended(pod):
			err = w.remove(ctx, pod)
		case pod.Spec.NodeName == "" && active(pod):
			err = w.createClaims(ctx, s, pod.Name)
		}
		if pod == nil || pending(pod) {
			starting++
		}
		if err != nil || inOrder && !s.available(pod) || starting == mostAtOnce {
			return err
		}
	}
	highestFirst := slices.Sorted(maps.Keys(s.pods))
	slices.Reverse(highestFirst)
	for _, ordinal := range highestFirst {
		if ordinal >= first && ordinal < end {
			continue
		}
		if err := w.retire(ctx, s, s.pods[ordinal]); err != nil || inOrder {
			return err
		}
	}
	for ordinal := end - 1; ordinal >= partition && strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType; ordinal-- {
		switch pod := s.pods[ordinal]; {
		case pod != nil && pod.Labels[appsv1.StatefulSetRevisionLabel] != s.update:
			return w.remove(ctx, pod)
		case !s.available(pod):
			return nil
		}
	}
	return nil
}

// retire deletes a surplus Pod and, if the set says so, its claims, which stay for as long as it does.
func (w *world) retire(ctx context.Context, s *stateful, pod *corev1.Pod) error {
	for _, template := range s.Spec.VolumeClaimTemplates {
		claim := w.objects[ref{claims, s.Namespace, template.Name + "-" + pod.Name}]
		if claim != nil && s.Spec.PersistentVolumeClaimRetentionPolicy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
			if err := w.remove(ctx, claim); err != nil {
				return err
			}
		}
	}
	return w.remove(ctx, pod)
}

func (w *world) createClaims(ctx context.Context, s *stateful, pod string) error {
	for _, template := range s.Spec.VolumeClaimTemplates {
		claim := &corev1.PersistentVolumeClaim{Spec: *template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Namespace, Name: template.Name + "-" + pod, Labels: labels.Merge(template.Labels, s.Spec.Selector.MatchLabels), Annotations: maps.Clone(template.Annotations),
		}}
		if s.Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
			claim.OwnerReferences = controlledBy(s.StatefulSet)
		}
		had := w.objects[refTo(claim)]
		if had != nil && had.GetDeletionTimestamp() != nil {
			return fmt.Errorf("the claim %s is being deleted", claim.Name)
		}
		if had != nil {
			continue
		}
		if err := w.checkPresent(ctx, s.StatefulSet); err != nil {
			return err
		}
		if err := w.create(ctx, claim); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return nil
}

func (w *world) createMember(ctx context.Context, s *stateful, ordinal int32, revision string) error {
	template := &s.Spec.Template
	if revision != s.update {
		var stored appsv1.ControllerRevision
		if err := w.client.Get(ctx, client.ObjectKey{Namespace: s.Namespace, Name: revision}, &stored); err != nil {
			return err
		}
		var data revisionData
		if err := json.Unmarshal(stored.Data.Raw, &data); err != nil {
			return err
		}
		template = &data.Spec.Template.PodTemplateSpec
	}
	name := fmt.Sprint(s.Name, "-", ordinal)
	pod := podFrom(s.StatefulSet, template, labels.Set{appsv1.StatefulSetRevisionLabel: revision, appsv1.StatefulSetPodNameLabel: name, appsv1.PodIndexLabel: fmt.Sprint(ordinal)})
	// Explore takes an object with a generateName for one whose name is arbitrary.
	pod.Name, pod.GenerateName, pod.Spec.Hostname, pod.Spec.Subdomain = name, "", name, s.Spec.ServiceName
	for _, claim := range s.Spec.VolumeClaimTemplates {
		others := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		pod.Spec.Volumes = append(others, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + name},
		}})
	}
	if err := w.createClaims(ctx, s, name); err != nil {
		return err
	}
	return w.createPod(ctx, s.StatefulSet, pod)
}
