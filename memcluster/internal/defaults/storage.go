package defaults

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const fileMode = 0o644

func volume(v *corev1.Volume) {
	value(&v.VolumeSource, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	files := func(items []corev1.DownwardAPIVolumeFile) {
		each(items, func(item *corev1.DownwardAPIVolumeFile) { fieldRef(item.FieldRef) })
	}
	if v.Secret != nil {
		pointer(&v.Secret.DefaultMode, fileMode)
	}
	if v.ConfigMap != nil {
		pointer(&v.ConfigMap.DefaultMode, fileMode)
	}
	if v.DownwardAPI != nil {
		pointer(&v.DownwardAPI.DefaultMode, fileMode)
		files(v.DownwardAPI.Items)
	}
	if v.Projected != nil {
		pointer(&v.Projected.DefaultMode, fileMode)
		for _, source := range v.Projected.Sources {
			if source.DownwardAPI != nil {
				files(source.DownwardAPI.Items)
			}
			if source.ServiceAccountToken != nil {
				pointer(&source.ServiceAccountToken.ExpirationSeconds, 3600)
			}
		}
	}
	if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
		claimSpec(&v.Ephemeral.VolumeClaimTemplate.Spec)
	}
	if v.ISCSI != nil {
		value(&v.ISCSI.ISCSIInterface, "default")
	}
	hostPath(v.HostPath)
}

func hostPath(source *corev1.HostPathVolumeSource) {
	if source != nil {
		pointer(&source.Type, corev1.HostPathUnset)
	}
}

func claim(c *corev1.PersistentVolumeClaim) {
	claimSpec(&c.Spec)
	value(&c.Status.Phase, corev1.ClaimPending)
	roundUp(c.Status.Capacity, c.Status.AllocatedResources)
}

func claimSpec(spec *corev1.PersistentVolumeClaimSpec) {
	pointer(&spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	roundUp(spec.Resources.Limits, spec.Resources.Requests)
}

func persistentVolume(v *corev1.PersistentVolume) {
	value(&v.Status.Phase, corev1.VolumePending)
	value(&v.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	pointer(&v.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	roundUp(v.Spec.Capacity)
	hostPath(v.Spec.HostPath)
	if v.Spec.ISCSI != nil {
		value(&v.Spec.ISCSI.ISCSIInterface, "default")
	}
}

func csiDriver(spec *storagev1.CSIDriverSpec) {
	pointer(&spec.AttachRequired, true)
	pointer(&spec.PodInfoOnMount, false)
	pointer(&spec.StorageCapacity, false)
	pointer(&spec.RequiresRepublish, false)
	pointer(&spec.SELinuxMount, false)
	pointer(&spec.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}
