package validate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

func accessModes(a at, modes []corev1.PersistentVolumeAccessMode) {
	a.requiredIf(len(modes) == 0, "at least 1 access mode is required")
	for _, mode := range modes {
		oneOf(a, &mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
	}
	a.forbiddenIf(len(modes) > 1 && slices.Contains(modes, corev1.ReadWriteOncePod), "may not use ReadWriteOncePod with other access modes")
}

func claimSpec(a at, spec *corev1.PersistentVolumeClaimSpec) {
	accessModes(a.child("accessModes"), spec.AccessModes)
	a.child("selector").selector(spec.Selector)
	a.child("storageClassName").optional(ptr.Deref(spec.StorageClassName, ""), dnsSubdomain)
	oneOf(a.child("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	size, ok := spec.Resources.Requests[corev1.ResourceStorage]
	if a := a.child("resources").key("storage"); !a.requiredIf(!ok, "") {
		a.invalidIf(size.Sign() <= 0, size.String(), "must be greater than zero")
	}
}

func claim(a at, c, old *corev1.PersistentVolumeClaim) {
	claimSpec(a, &c.Spec)
	if old == nil {
		return
	}
	// What may change is put back in a copy, which must then equal the old spec.
	rest := c.Spec.DeepCopy()
	if old.Spec.VolumeName == "" {
		rest.VolumeName = ""
	}
	if old.Spec.StorageClassName == nil {
		rest.StorageClassName = nil
	}
	size, had := c.Spec.Resources.Requests.Storage(), old.Spec.Resources.Requests.Storage()
	if c.Status.Phase == corev1.ClaimBound {
		rest.VolumeAttributesClassName = old.Spec.VolumeAttributesClassName
		if rest.Resources.Requests != nil {
			rest.Resources.Requests[corev1.ResourceStorage] = *had
		}
	}
	a.forbiddenIf(!equality.Semantic.DeepEqual(*rest, old.Spec), "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims")
	a.child("resources", "requests", "storage").forbiddenIf(size.Cmp(*had) < 0 && size.Cmp(*old.Status.Capacity.Storage()) <= 0, "field can not be less than status.capacity")
	a.root().child("volumeMode").immutable(c.Spec.VolumeMode, old.Spec.VolumeMode)
}

func persistentVolume(a at, v, old *corev1.PersistentVolume) {
	spec := &v.Spec
	accessModes(a.child("accessModes"), spec.AccessModes)
	_, sized := spec.Capacity[corev1.ResourceStorage]
	a.child("capacity").requiredIf(!sized || len(spec.Capacity) > 1, "must hold storage and nothing else")
	types := chosen(spec.PersistentVolumeSource)
	a.exactlyOne("volume type", types)
	a.child("storageClassName").optional(spec.StorageClassName, dnsSubdomain)
	oneOf(a.child("persistentVolumeReclaimPolicy"), &spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	oneOf(a.child("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	a.child("nodeAffinity").requiredIf(slices.Index(types, "local") == 0 && spec.NodeAffinity == nil, "Local volume requires node affinity")
	if spec.NodeAffinity != nil && !a.child("nodeAffinity", "required").requiredIf(spec.NodeAffinity.Required == nil, "") {
		nodeSelector(a.child("nodeAffinity", "required"), spec.NodeAffinity.Required)
	}
	if spec.CSI != nil {
		a.child("csi", "driver").required(spec.CSI.Driver)
		a.child("csi", "volumeHandle").required(spec.CSI.VolumeHandle)
	}
	if old == nil {
		return
	}
	source := spec.PersistentVolumeSource.DeepCopy()
	if source.CSI != nil && old.Spec.CSI != nil && old.Spec.CSI.ControllerExpandSecretRef == nil {
		source.CSI.ControllerExpandSecretRef = nil
	}
	a.child("persistentvolumesource").forbiddenIf(!equality.Semantic.DeepEqual(*source, old.Spec.PersistentVolumeSource), "spec.persistentvolumesource is immutable after creation")
	a.root().child("volumeMode").immutable(spec.VolumeMode, old.Spec.VolumeMode)
	if old.Spec.NodeAffinity != nil {
		a.root().child("nodeAffinity").immutable(spec.NodeAffinity, old.Spec.NodeAffinity)
	}
}

func storageClass(a at, class *storagev1.StorageClass) {
	a.child("provisioner").required(strings.ToLower(class.Provisioner), qualifiedName)
	oneOf(a.child("reclaimPolicy"), class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
	oneOf(a.child("volumeBindingMode"), class.VolumeBindingMode, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
}

func storageClassUpdate(a at, class, old *storagev1.StorageClass) {
	if old == nil {
		return
	}
	keep := func(name string, same bool) { a.child(name).forbiddenIf(!same, "updates to "+name+" are forbidden.") }
	keep("parameters", maps.Equal(class.Parameters, old.Parameters))
	keep("provisioner", class.Provisioner == old.Provisioner)
	keep("reclaimPolicy", *class.ReclaimPolicy == *old.ReclaimPolicy)
}
