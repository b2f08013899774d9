package validate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// volumes returns the names that can be mounted, which those of faulty volumes cannot.
func volumes(list at, values []corev1.Volume) seen[string] {
	sound := seen[string]{}
	for i, v := range values {
		a, faults := list.index(i), len(*list.errs)
		a.child("name").required(v.Name, dnsLabel)
		a.child("name").invalidIf(sound[v.Name], v.Name, "is a duplicate")
		volumeSource(a, v.VolumeSource)
		if len(*list.errs) == faults {
			sound[v.Name] = true
		}
	}
	return sound
}

func volumeSource(a at, v corev1.VolumeSource) {
	types := chosen(v)
	if i := slices.Index(types, "emptyDir"); i > 0 { // the server looks at this one first, and blames the others
		types[0], types[i] = types[i], types[0]
	}
	a.exactlyOne("volume type", types)
	if len(types) == 0 {
		return
	}
	switch a = a.child(types[0]); types[0] {
	case "emptyDir":
		a.child("sizeLimit").forbiddenIf(v.EmptyDir.SizeLimit != nil && v.EmptyDir.SizeLimit.Sign() < 0, "must not be negative")
	case "hostPath":
		a.child("path").required(v.HostPath.Path)
		a.child("path").noBacksteps(v.HostPath.Path)
		oneOf(a.child("type"), v.HostPath.Type, corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
			corev1.HostPathFileOrCreate, corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
	case "secret":
		a.child("secretName").required(v.Secret.SecretName)
		fileMode(a.child("defaultMode"), v.Secret.DefaultMode)
		keysToPaths(a, v.Secret.Items)
	case "configMap":
		a.child("name").required(v.ConfigMap.Name)
		fileMode(a.child("defaultMode"), v.ConfigMap.DefaultMode)
		keysToPaths(a, v.ConfigMap.Items)
	case "persistentVolumeClaim":
		a.child("claimName").required(v.PersistentVolumeClaim.ClaimName)
	case "nfs":
		a.child("server").required(v.NFS.Server)
		a.child("path").required(v.NFS.Path)
	case "csi":
		a.child("driver").required(v.CSI.Driver)
	case "downwardAPI":
		fileMode(a.child("defaultMode"), v.DownwardAPI.DefaultMode)
		downwardFiles(a, v.DownwardAPI.Items)
	case "projected":
		projected(a, v.Projected)
	case "ephemeral":
		if template := v.Ephemeral.VolumeClaimTemplate; !a.child("volumeClaimTemplate").requiredIf(template == nil, "") {
			claimSpec(a.child("volumeClaimTemplate", "spec"), &template.Spec)
		}
	}
}

func fileMode(a at, mode *int32) { between(a, mode, 0, 0o777) }

func keysToPaths(a at, items []corev1.KeyToPath) {
	for i, item := range items {
		a := a.child("items").index(i)
		a.child("key").required(item.Key)
		a.child("path").required(item.Path)
		a.child("path").relativePath(item.Path)
		fileMode(a.child("mode"), item.Mode)
	}
}

func downwardFiles(a at, items []corev1.DownwardAPIVolumeFile) {
	for _, item := range items {
		a.child("path").required(item.Path)
		a.child("path").relativePath(item.Path)
		a.invalidIf((item.FieldRef == nil) == (item.ResourceFieldRef == nil), item.Path, "needs exactly one of fieldRef and resourceFieldRef")
		if item.FieldRef != nil {
			fieldRef(a.child("fieldRef"), item.FieldRef, "metadata.labels", "metadata.annotations")
		} else if item.ResourceFieldRef != nil {
			a.child("resourceFieldRef", "containerName").required(item.ResourceFieldRef.ContainerName)
			resourceRef(a.child("resourceFieldRef"), item.ResourceFieldRef)
		}
	}
}

func projected(volume at, p *corev1.ProjectedVolumeSource) {
	fileMode(volume.child("defaultMode"), p.DefaultMode)
	paths := seen[string]{}
	files := func(a at, name string, items []corev1.KeyToPath) {
		a.child("name").required(name)
		keysToPaths(a, items)
		for _, item := range items {
			volume.invalidIf(item.Path != "" && paths.again(item.Path), name, "conflicting duplicate paths")
		}
	}
	for i, source := range p.Sources {
		a := volume.child("sources").index(i)
		a.forbiddenIf(len(chosen(source)) > 1, "may not specify more than 1 volume type per source")
		if source.Secret != nil {
			files(a.child("secret"), source.Secret.Name, source.Secret.Items)
		}
		if source.ConfigMap != nil {
			files(a.child("configMap"), source.ConfigMap.Name, source.ConfigMap.Items)
		}
		if source.DownwardAPI != nil {
			downwardFiles(a.child("downwardAPI"), source.DownwardAPI.Items)
		}
		if token := source.ServiceAccountToken; token != nil {
			between(a.child("serviceAccountToken", "expirationSeconds"), token.ExpirationSeconds, 600, 1<<32)
			volume.child("path").required(token.Path)
		}
	}
}
