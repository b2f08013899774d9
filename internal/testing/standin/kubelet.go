package standin

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (w *world) syncPod(ctx context.Context, pod *corev1.Pod) error {
	notes := w.notesOn(pod)
	switch {
	case pod.DeletionTimestamp != nil:
		return w.stopPod(ctx, pod)
	case ended(pod):
		return nil
	case pod.Spec.NodeName == "":
		return w.schedule(ctx, pod)
	case pod.Status.Phase == corev1.PodRunning:
		return w.probe(ctx, pod)
	case pod.Status.Phase != corev1.PodPending || pod.Status.StartTime != nil: // a test has written its status
		return nil
	case !w.finished(pod, since(&notes.seen).Add(startTime)):
		return nil
	}
	running := pod.DeepCopy()
	status := &running.Status
	status.Phase, status.StartTime = corev1.PodRunning, new(metav1.NewTime(notes.seen))
	status.HostIP, status.PodIP = nodeAddress, w.addressOf(pod)
	status.HostIPs, status.PodIPs = []corev1.HostIP{{IP: status.HostIP}}, []corev1.PodIP{{IP: status.PodIP}}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodReadyToStartContainers, corev1.PodInitialized} {
		setCondition(running, condition, true, "", "")
	}
	return w.reportPod(ctx, running, w.answers(running))
}

// addressOf follows from the UID, so that it does not depend on the order in which Pods start.
func (w *world) addressOf(pod *corev1.Pod) string {
	if pod.Spec.HostNetwork {
		return nodeAddress
	}
	notes := w.notesOn(pod)
	for try := 0; notes.address == ""; try++ {
		random := digest(pod.UID, try)
		if address := fmt.Sprintf("10.%d.%d.%d", 244+try/16%8, random[0], 2+random[1]); !w.addresses[address] {
			notes.address, w.addresses[address] = address, true
		}
	}
	return notes.address
}

func (w *world) answers(pod *corev1.Pod) bool { return w.podReady == nil || w.podReady(pod.DeepCopy()) }

// probe looks after a Pod that runs. It writes only when its own verdict changes, so a status from a test stays.
func (w *world) probe(ctx context.Context, pod *corev1.Pod) error {
	notes := w.notesOn(pod)
	if notes.started.IsZero() {
		return nil // someone else has started it
	}
	answers := w.answers(pod)
	if w.podReady != nil {
		w.expired(pod, time.Now().Add(probeTime))
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case verdictOn(pod, answers) != notes.verdict:
		return w.reportPod(ctx, pod.DeepCopy(), answers)
	case answers && owner != nil && owner.Kind == "Job" && w.finished(pod, notes.started.Add(workTime)):
		return w.endPod(ctx, pod)
	}
	return nil
}

// verdict is what the kubelet's part of a status depends on.
type verdict struct {
	generation         int64
	answers, gatesOpen bool
}

func verdictOn(pod *corev1.Pod, answers bool) verdict {
	closed := slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool { return holding(pod, gate.ConditionType) == nil })
	return verdict{generation: pod.Generation, answers: answers, gatesOpen: !closed}
}

func (w *world) reportPod(ctx context.Context, pod *corev1.Pod, answers bool) error {
	notes, v := w.notesOn(pod), verdictOn(pod, answers)
	started := notes.started
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(since(&started))}}
	setContainers(pod, running, answers)
	setCondition(pod, corev1.ContainersReady, answers, "ContainersNotReady", "")
	reason := "ContainersNotReady"
	if answers {
		reason = "ReadinessGatesNotReady"
	}
	setCondition(pod, corev1.PodReady, answers && v.gatesOpen, reason, "")
	err := w.updateStatus(ctx, pod, kubelet)
	if err == nil {
		notes.started, notes.verdict = started, v
	}
	return err
}

func completed(pod *corev1.Pod) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: ptr.Deref(pod.Status.StartTime, metav1.Now()), FinishedAt: metav1.Now()}}
}

func setContainers(pod *corev1.Pod, state corev1.ContainerState, ready bool) {
	status := func(c corev1.Container, state corev1.ContainerState, ready bool) corev1.ContainerStatus {
		return corev1.ContainerStatus{Name: c.Name, Image: c.Image, ImageID: c.Image, State: state, Ready: ready, Started: new(state.Running != nil)}
	}
	s := &pod.Status
	s.ObservedGeneration, s.InitContainerStatuses, s.ContainerStatuses = pod.Generation, nil, nil
	for _, c := range pod.Spec.InitContainers {
		if sidecar := c.RestartPolicy != nil; sidecar {
			s.InitContainerStatuses = append(s.InitContainerStatuses, status(c, state, ready))
		} else {
			s.InitContainerStatuses = append(s.InitContainerStatuses, status(c, completed(pod), true))
		}
	}
	for _, c := range pod.Spec.Containers {
		s.ContainerStatuses = append(s.ContainerStatuses, status(c, state, ready))
	}
}

// endPod has all containers exit with status 0.
func (w *world) endPod(ctx context.Context, pod *corev1.Pod) error {
	pod = pod.DeepCopy()
	pod.Status.Phase = corev1.PodSucceeded
	setContainers(pod, completed(pod), false)
	setCondition(pod, corev1.ContainersReady, false, "PodCompleted", "")
	setCondition(pod, corev1.PodReady, false, "PodCompleted", "")
	return w.updateStatus(ctx, pod, kubelet)
}

func (w *world) stopPod(ctx context.Context, pod *corev1.Pod) error {
	grace := seconds(ptr.Deref(pod.DeletionGracePeriodSeconds, 0))
	if grace == 0 || !w.finished(pod, since(&w.notesOn(pod).stopping).Add(min(grace, stopTime))) {
		return nil
	}
	// Only a Pod that a finalizer keeps is seen after this.
	if len(pod.Finalizers) > 0 && pod.Status.Phase == corev1.PodRunning {
		return w.endPod(ctx, pod)
	}
	return client.IgnoreNotFound(w.client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID}))
}

// setCondition reports whether it has changed anything. Only a false condition has a reason and a message.
func setCondition(pod *corev1.Pod, conditionType corev1.PodConditionType, holds bool, reason, message string) bool {
	next := corev1.PodCondition{Type: conditionType, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	if !holds {
		next.Status, next.Reason, next.Message = corev1.ConditionFalse, reason, message
	}
	conditions := &pod.Status.Conditions
	i := slices.IndexFunc(*conditions, func(c corev1.PodCondition) bool { return c.Type == conditionType })
	if i < 0 {
		*conditions = append(*conditions, next)
		return true
	}
	had := (*conditions)[i]
	if had.Status == next.Status {
		next.LastTransitionTime = had.LastTransitionTime
	}
	(*conditions)[i] = next
	return had != next
}

// holding returns a condition if it is true, and else nil.
func holding(pod *corev1.Pod, conditionType corev1.PodConditionType) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == conditionType && c.Status == corev1.ConditionTrue {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func active(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !ended(pod) }

func ready(pod *corev1.Pod) bool {
	return pod != nil && active(pod) && holding(pod, corev1.PodReady) != nil
}

// availability tells of a Pod whether it has been ready for long enough, and has its owner looked at again when it will have.
func (w *world) availability(owner client.Object, minReadySeconds int32) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		return ready(pod) && (minReadySeconds == 0 || w.finished(owner, holding(pod, corev1.PodReady).LastTransitionTime.Add(seconds(minReadySeconds))))
	}
}

func count(all []*corev1.Pod, is func(*corev1.Pod) bool) int32 { return int32(len(those(all, is))) }

func those(all []*corev1.Pod, is func(*corev1.Pod) bool) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool { return !is(pod) })
}
