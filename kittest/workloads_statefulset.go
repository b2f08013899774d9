package kittest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// statefulSets stands in for the StatefulSet controller.
type statefulSets struct {
	client client.Client
	turn   chan struct{} // a mutex would stop a fake clock
}

// handle syncs the StatefulSet that an event is about, be it of the set or of one of its Pods.
func (s statefulSets) handle(ctx context.Context, event watch.EventType, obj client.Object) error {
	key := client.ObjectKeyFromObject(obj)
	if _, isPod := obj.(*corev1.Pod); isPod {
		owner := metav1.GetControllerOf(obj)
		if owner == nil || owner.Kind != "StatefulSet" {
			return nil
		}
		key.Name = owner.Name
	} else if event == watch.Deleted {
		return nil
	}
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	set := &appsv1.StatefulSet{}
	if err := s.client.Get(ctx, key, set); err != nil || set.DeletionTimestamp != nil {
		return err
	}
	err := s.sync(ctx, set)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsAlreadyExists(err) {
		return nil // this set stays unready, and must not hold up the others
	}
	return err
}

func (s statefulSets) sync(ctx context.Context, set *appsv1.StatefulSet) error {
	update, err := s.revise(ctx, set)
	if err != nil {
		return err
	}
	pods, err := s.pods(ctx, set)
	if err != nil {
		return err
	}
	if status := setStatus(set, pods, update); !equality.Semantic.DeepEqual(status, set.Status) {
		set.Status = status
		if err := s.client.Status().Update(ctx, set); err != nil {
			return err
		}
	}
	return s.step(ctx, set, pods)
}

func controlledBy(set *appsv1.StatefulSet) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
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

// revise returns the name of the ControllerRevision of the set's template, and makes it if it is new.
func (s statefulSets) revise(ctx context.Context, set *appsv1.StatefulSet) (name string, err error) {
	var data revisionData
	data.Spec.Template.PodTemplateSpec, data.Spec.Template.Patch = set.Spec.Template, "replace"
	revision := &appsv1.ControllerRevision{Revision: set.Generation}
	if revision.Data.Raw, err = json.Marshal(data); err != nil {
		return "", err
	}
	hash := fnv.New32a()
	hash.Write(revision.Data.Raw)
	name = set.Name + "-" + rand.SafeEncodeString(fmt.Sprint(hash.Sum32()))
	if name == set.Status.UpdateRevision {
		return name, nil
	}
	revision.ObjectMeta = metav1.ObjectMeta{Namespace: set.Namespace, Name: name, Labels: set.Spec.Template.Labels, OwnerReferences: controlledBy(set)}
	return name, client.IgnoreAlreadyExists(s.client.Create(ctx, revision))
}

// pods returns the set's Pods by their ordinals, and adopts those that a namesake has left behind.
func (s statefulSets) pods(ctx context.Context, set *appsv1.StatefulSet) (map[int32]*corev1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	if err := s.client.List(ctx, &list, client.InNamespace(set.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	pods := map[int32]*corev1.Pod{}
	for _, pod := range list.Items {
		suffix, named := strings.CutPrefix(pod.Name, set.Name+"-")
		ordinal, err := strconv.ParseInt(suffix, 10, 32)
		if !named || err != nil {
			continue
		}
		if metav1.GetControllerOf(&pod) == nil {
			if err := s.adopt(ctx, set, &pod); err != nil {
				return nil, err
			}
		}
		if metav1.IsControlledBy(&pod, set) {
			pods[int32(ordinal)] = &pod
		}
	}
	return pods, nil
}

func (s statefulSets) adopt(ctx context.Context, set *appsv1.StatefulSet, pod *corev1.Pod) error {
	// It may be this very set that has orphaned the Pod since it was read.
	var now appsv1.StatefulSet
	if err := s.client.Get(ctx, client.ObjectKeyFromObject(set), &now); err != nil || now.UID != set.UID || now.DeletionTimestamp != nil {
		return err
	}
	patch := client.StrategicMergeFrom(pod.DeepCopy())
	pod.OwnerReferences = append(pod.OwnerReferences, controlledBy(set)...)
	return s.client.Patch(ctx, pod, patch)
}

func podReady(pod *corev1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil &&
		slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func setStatus(set *appsv1.StatefulSet, pods map[int32]*corev1.Pod, update string) appsv1.StatefulSetStatus {
	count := func(is func(*corev1.Pod) bool) (n int32) {
		for _, pod := range pods {
			if is(pod) {
				n++
			}
		}
		return n
	}
	at := func(revision string) int32 {
		return count(func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp == nil && pod.Labels[appsv1.StatefulSetRevisionLabel] == revision
		})
	}
	ready := count(podReady)
	status := appsv1.StatefulSetStatus{
		ObservedGeneration: set.Generation, Replicas: int32(len(pods)), ReadyReplicas: ready, AvailableReplicas: ready,
		UpdateRevision: update, UpdatedReplicas: at(update), CurrentRevision: cmp.Or(set.Status.CurrentRevision, update),
	}
	if n := *set.Spec.Replicas; status.Replicas == n && status.UpdatedReplicas == n && ready == n {
		status.CurrentRevision = update
	}
	status.CurrentReplicas = at(status.CurrentRevision)
	return status
}

// step makes what is missing, then removes one Pod that is surplus or outdated. Its events bring the next step.
func (s statefulSets) step(ctx context.Context, set *appsv1.StatefulSet, pods map[int32]*corev1.Pod) error {
	first := ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
	end, strategy := first+*set.Spec.Replicas, set.Spec.UpdateStrategy
	partition := first + ptr.Deref(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
	allReady := true
	for ordinal := first; ordinal < end; ordinal++ {
		if pods[ordinal] == nil {
			revision := set.Status.UpdateRevision
			if ordinal < partition {
				revision = set.Status.CurrentRevision
			}
			if err := s.createPod(ctx, set, ordinal, revision); err != nil {
				return err
			}
		}
		if allReady = allReady && podReady(pods[ordinal]); !allReady && set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			return nil
		}
	}
	highestFirst := slices.Sorted(maps.Keys(pods))
	slices.Reverse(highestFirst)
	for _, ordinal := range highestFirst {
		pod, surplus := pods[ordinal], ordinal < first || ordinal >= end
		outdated := strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && ordinal >= partition && pod.Labels[appsv1.StatefulSetRevisionLabel] != set.Status.UpdateRevision
		if !surplus && (!outdated || !allReady) {
			continue
		}
		var errs []error
		if surplus && set.Spec.PersistentVolumeClaimRetentionPolicy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
			for _, template := range set.Spec.VolumeClaimTemplates {
				errs = append(errs, client.IgnoreNotFound(s.client.Delete(ctx, claimFor(set, template, pod.Name))))
			}
		}
		return errors.Join(append(errs, s.client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID}))...)
	}
	return nil
}

func claimFor(set *appsv1.StatefulSet, template corev1.PersistentVolumeClaim, pod string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{Spec: *template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Namespace: set.Namespace, Name: template.Name + "-" + pod, Labels: labels.Merge(template.Labels, set.Spec.Selector.MatchLabels), Annotations: maps.Clone(template.Annotations),
	}}
	if set.Spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
		claim.OwnerReferences = controlledBy(set)
	}
	return claim
}

func (s statefulSets) createPod(ctx context.Context, set *appsv1.StatefulSet, ordinal int32, revision string) error {
	template := set.Spec.Template.DeepCopy()
	if revision != set.Status.UpdateRevision {
		var stored appsv1.ControllerRevision
		if err := s.client.Get(ctx, client.ObjectKey{Namespace: set.Namespace, Name: revision}, &stored); err != nil {
			return err
		}
		var data revisionData
		if err := json.Unmarshal(stored.Data.Raw, &data); err != nil {
			return err
		}
		template = &data.Spec.Template.PodTemplateSpec
	}
	name := fmt.Sprint(set.Name, "-", ordinal)
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: set.Namespace, Name: name, Annotations: template.Annotations, Finalizers: template.Finalizers, OwnerReferences: controlledBy(set),
		Labels: labels.Merge(template.Labels, labels.Set{appsv1.StatefulSetRevisionLabel: revision, appsv1.StatefulSetPodNameLabel: name, appsv1.PodIndexLabel: fmt.Sprint(ordinal)}),
	}}
	pod.Spec.Hostname, pod.Spec.Subdomain = name, set.Spec.ServiceName
	for _, claimTemplate := range set.Spec.VolumeClaimTemplates {
		claim := claimFor(set, claimTemplate, name)
		if err := s.client.Create(ctx, claim); client.IgnoreAlreadyExists(err) != nil {
			return err
		} else if err == nil {
			claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests}
			// A patch, unlike an update, cannot lose to an operator that labels the new claim.
			if err := s.client.Status().Patch(ctx, claim, client.MergeFrom(&corev1.PersistentVolumeClaim{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec})); err != nil {
				return err
			}
		}
		others := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claimTemplate.Name })
		pod.Spec.Volumes = append(others, corev1.Volume{Name: claimTemplate.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}})
	}
	return s.client.Create(ctx, pod)
}
