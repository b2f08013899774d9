package standin

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The one node. Its address is from a range that is kept for documentation, and leads nowhere.
const nodeName, nodeAddress = "stand-in", "192.0.2.1"

func claimsOf(pod *corev1.Pod) []ref {
	var used []ref
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			used = append(used, ref{claims, pod.Namespace, volume.PersistentVolumeClaim.ClaimName})
		}
	}
	return used
}

// schedule puts a Pod on the node once its claims are bound. Nothing else about the Pod keeps it off.
func (w *world) schedule(ctx context.Context, pod *corev1.Pod) error {
	if len(pod.Spec.SchedulingGates) > 0 {
		return nil
	}
	waits, obstacle := false, ""
	for _, at := range claimsOf(pod) {
		claim, exists := w.objects[at].(*corev1.PersistentVolumeClaim)
		switch {
		case !exists || claim.DeletionTimestamp != nil:
			obstacle = fmt.Sprintf("persistentvolumeclaim %q is missing or being deleted", at.name)
		case claim.Status.Phase == corev1.ClaimBound:
			removeFrom(w.waiting, at, refTo(pod))
			continue
		}
		waits = true
		addTo(w.waiting, at, refTo(pod))
		w.due[claims][at] = true // it may have waited for its first Pod
	}
	if waits {
		pending := pod.DeepCopy()
		if obstacle == "" || !setCondition(pending, corev1.PodScheduled, false, corev1.PodReasonUnschedulable, obstacle) {
			return nil
		}
		return w.updateStatus(ctx, pending, scheduler)
	}
	if err := w.registerNode(ctx); err != nil {
		return err
	}
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: nodeName}}
	if err := w.client.SubResource("binding").Create(ctx, pod, binding); err != nil {
		return err
	}
	bound := pod.DeepCopy() // the answer does not show it, and a watch soon will
	bound.Spec.NodeName = nodeName
	w.store(bound)
	return nil
}

// registerNode waits for the first Pod, so that a test without any meets no Node.
func (w *world) registerNode(ctx context.Context) error {
	if w.hasNode {
		return nil
	}
	room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"), corev1.ResourcePods: resource.MustParse("65000")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: map[string]string{corev1.LabelHostname: nodeName, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddress}, {Type: corev1.NodeHostName, Address: nodeName}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}},
		},
	}
	err := w.client.Create(ctx, node, kubelet)
	if err == nil {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
		err = w.client.Update(ctx, node, controllerManager)
	}
	err = client.IgnoreAlreadyExists(err)
	w.hasNode = err == nil
	return err
}
