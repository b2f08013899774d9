package standin

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var errOwnerLeft = errors.New("the owner has been deleted since it was read")

// keep puts the answer to a write in the cache, so that no round acts twice on one state.
func (w *world) keep(obj client.Object, err error) error {
	if err == nil {
		w.put(obj)
	}
	return err
}

func (w *world) create(ctx context.Context, obj client.Object) error {
	return w.keep(obj, w.client.Create(ctx, obj, controllerManager))
}

// update and updateStatus send no managed fields, which the server then keeps, since they are slow to encode.
func (w *world) update(ctx context.Context, obj client.Object) error {
	obj.SetManagedFields(nil)
	return w.keep(obj, w.client.Update(ctx, obj, controllerManager))
}

func (w *world) updateStatus(ctx context.Context, obj client.Object, manager client.FieldOwner) error {
	obj.SetManagedFields(nil)
	return w.keep(obj, w.client.Status().Update(ctx, obj, manager))
}

// remove deletes an object, and takes it for terminating until a watch says more.
func (w *world) remove(ctx context.Context, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	err := w.client.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground))
	if err = client.IgnoreNotFound(err); err == nil {
		leaving := obj.DeepCopyObject().(client.Object)
		leaving.SetDeletionTimestamp(new(metav1.Now()))
		w.store(leaving)
	}
	return err
}

// report writes the status of a workload, as next has it. A status that a test has written, for
// the current generation, stays. status returns the generation that was observed, and all the status.
func report[T client.Object, S any](ctx context.Context, w *world, live, next T, status func(T) (int64, S)) error {
	equal := func(a, b T) bool {
		_, x := status(a)
		_, y := status(b)
		return equality.Semantic.DeepEqual(x, y)
	}
	notes := w.notesOn(live)
	last, reported := notes.reported.(T)
	observed, _ := status(live)
	byAnother := slices.ContainsFunc(live.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "status" && e.Manager != string(controllerManager)
	})
	switch {
	case equal(live, next):
		return nil
	case observed != live.GetGeneration() || reported && equal(live, last): // it is outdated, or ours
	case byAnother || reported && equal(next, last): // one who has only removed fields is named nowhere
		return nil
	}
	err := w.updateStatus(ctx, next, controllerManager)
	if err == nil {
		notes.reported = next
	}
	return err
}

// checkPresent asks the server, since the events of a deleted owner's parts can arrive before its own.
func (w *world) checkPresent(ctx context.Context, owner client.Object) error {
	now := &metav1.PartialObjectMetadata{}
	now.SetGroupVersionKind(described[refTo(owner).kind].gvk)
	if err := w.client.Get(ctx, client.ObjectKeyFromObject(owner), now); err != nil {
		return err
	}
	if now.UID != owner.GetUID() || now.DeletionTimestamp != nil {
		return errOwnerLeft
	}
	return nil
}

func controlledBy(owner client.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, described[refTo(owner).kind].gvk)}
}

// claimParts returns an owner's parts of one kind. As the real controllers do, it first lets go of
// those that its selector no longer picks, and adopts those that it picks and that have no controller.
func claimParts[T client.Object](ctx context.Context, w *world, owner client.Object, k kind, picks *metav1.LabelSelector, eligible func(T) bool) ([]T, error) {
	selector, err := metav1.LabelSelectorAsSelector(picks)
	if err != nil {
		return nil, err
	}
	own := family{k, owner.GetNamespace(), owner.GetUID()}
	for _, f := range []family{own, {k, owner.GetNamespace(), ""}} {
		for _, part := range members[T](&w.cache, f) {
			picked := selector.Matches(labels.Set(part.GetLabels())) && (eligible == nil || eligible(part))
			if picked == (f == own) || part.GetDeletionTimestamp() != nil {
				continue
			}
			changed := part.DeepCopyObject().(T)
			owners := slices.DeleteFunc(changed.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() })
			if picked {
				owners = append(owners, controlledBy(owner)...)
			}
			changed.SetOwnerReferences(owners)
			if err := w.checkPresent(ctx, owner); err != nil {
				return nil, err
			}
			if err := w.update(ctx, changed); err != nil {
				return nil, err
			}
		}
	}
	return members[T](&w.cache, own), nil
}

func podFrom(owner client.Object, template *corev1.PodTemplateSpec, more labels.Set) *corev1.Pod {
	template = template.DeepCopy()
	return &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), GenerateName: owner.GetName() + "-", OwnerReferences: controlledBy(owner),
		Labels: labels.Merge(template.Labels, more), Annotations: template.Annotations, Finalizers: template.Finalizers,
	}}
}

// createPod names a Pod that has no name. The names look generated, but follow from the
// owner's UID, so that stand-ins which share a server make each Pod only once.
func (w *world) createPod(ctx context.Context, owner client.Object, pod *corev1.Pod) error {
	if err := w.checkPresent(ctx, owner); err != nil {
		return err
	}
	if pod.Name != "" {
		return w.create(ctx, pod)
	}
	const longestPrefix, suffixLength = 58, 5
	notes := w.notesOn(owner)
	for ; pod.Name == "" || w.objects[refTo(pod)] != nil; notes.podsMade++ {
		suffix := rand.SafeEncodeString(string(digest(owner.GetUID(), notes.podsMade)[:suffixLength]))
		pod.Name = pod.GenerateName[:min(len(pod.GenerateName), longestPrefix)] + suffix
	}
	err := w.create(ctx, pod)
	if err != nil {
		notes.podsMade-- // its name is tried again, unless the Pod turns up meanwhile
	}
	return err
}

// digest returns the nth series of arbitrary ASCII for an object.
func digest(uid types.UID, n int) []byte {
	sum := sha256.Sum256(fmt.Append(nil, uid, "#", n))
	for i := range sum {
		sum[i] &= 0x7f
	}
	return sum[:]
}

// hashOf names a revision of a template.
func hashOf(template *corev1.PodTemplateSpec) string {
	hash := fnv.New32a()
	_ = json.NewEncoder(hash).Encode(template) // it was decoded from JSON
	return rand.SafeEncodeString(fmt.Sprint(hash.Sum32()))
}
