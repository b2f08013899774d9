package standin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const provisioner = "stand-in.ctrlkit.dev"

// syncClaim binds a claim to the volume that it names, or else to a new one, whether or not its class exists.
func (w *world) syncClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Status.Phase == corev1.ClaimPending && !w.finished(claim, since(&w.notesOn(claim).seen).Add(bindTime)) {
		return nil
	}
	if claim.Spec.VolumeName == "" && claim.Status.Phase == corev1.ClaimPending {
		return w.provision(ctx, claim)
	}
	at := ref{kind: volumes, name: claim.Spec.VolumeName}
	volume, exists := w.objects[at].(*corev1.PersistentVolume)
	if !exists || !freeFor(volume, claim) {
		addTo(w.waiting, at, refTo(claim))
		return nil
	}
	removeFrom(w.waiting, at, refTo(claim))
	wanted := claim.Spec.Resources.Requests.Storage()
	if held := volume.Spec.ClaimRef; held == nil || held.UID == "" || wanted.Cmp(*volume.Spec.Capacity.Storage()) > 0 {
		volume = volume.DeepCopy()
		volume.Spec.ClaimRef = referenceTo(claim)
		if wanted.Cmp(*volume.Spec.Capacity.Storage()) > 0 {
			volume.Spec.Capacity[corev1.ResourceStorage] = *wanted
		}
		if err := w.update(ctx, volume); err != nil {
			return err
		}
	}
	bound := claim.DeepCopy()
	bound.Status.Phase, bound.Status.AccessModes, bound.Status.Capacity = corev1.ClaimBound, volume.Spec.AccessModes, volume.Spec.Capacity
	if claim.Status.Phase == corev1.ClaimLost || equality.Semantic.DeepEqual(bound.Status, claim.Status) {
		return nil
	}
	return w.updateStatus(ctx, bound.DeepCopy(), controllerManager)
}

func freeFor(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	if claim.Status.Phase == corev1.ClaimPending && claim.Spec.Resources.Requests.Storage().Cmp(*volume.Spec.Capacity.Storage()) > 0 {
		return false // only a bound one grows
	}
	held := volume.Spec.ClaimRef
	return held == nil || held.UID == claim.UID || held.UID == "" && held.Namespace == claim.Namespace && held.Name == claim.Name
}

func referenceTo(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: described[claims].gvk.Kind, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

func (w *world) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	class := &storagev1.StorageClass{}
	if name := ptr.Deref(claim.Spec.StorageClassName, ""); name != "" {
		if err := w.client.Get(ctx, client.ObjectKey{Name: name}, class); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer && len(w.waiting[refTo(claim)]) == 0 {
		return nil
	}
	claim = claim.DeepCopy()
	claim.Spec.VolumeName = "pvc-" + string(claim.UID)
	err := w.create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:    corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, ClaimRef: referenceTo(claim),
			StorageClassName:              ptr.Deref(claim.Spec.StorageClassName, ""),
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: provisioner, VolumeHandle: claim.Spec.VolumeName}},
		},
	})
	if client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "pv.kubernetes.io/bind-completed", "yes")
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "pv.kubernetes.io/bound-by-controller", "yes")
	return w.update(ctx, claim)
}

// syncVolume keeps a volume's phase, and reclaims it once its claim has gone.
func (w *world) syncVolume(ctx context.Context, volume *corev1.PersistentVolume) error {
	phase := corev1.VolumeAvailable
	if held := volume.Spec.ClaimRef; held != nil && held.UID != "" {
		claim := w.objects[ref{claims, held.Namespace, held.Name}]
		if claim == nil || claim.GetUID() != held.UID {
			// Nothing is destroyed on the word of a cache.
			claim = &corev1.PersistentVolumeClaim{}
			if err := w.client.Get(ctx, client.ObjectKey{Namespace: held.Namespace, Name: held.Name}, claim); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		if phase = corev1.VolumeBound; claim.GetUID() != held.UID {
			phase = corev1.VolumeReleased
		}
	}
	switch {
	case phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete:
		return w.remove(ctx, volume)
	case phase == volume.Status.Phase:
		return nil
	}
	volume = volume.DeepCopy()
	volume.Status.Phase = phase
	return w.updateStatus(ctx, volume, controllerManager)
}
