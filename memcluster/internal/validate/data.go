package validate

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// entries checks the keys of a ConfigMap or a Secret, and returns the size of the values.
func entries[V string | []byte](a at, data map[string]V) (size int) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		a.key(key).matches(key, dataKey)
		size += len(data[key])
	}
	return size
}

func (a at) sealed(value, old any) {
	a.forbiddenIf(!equality.Semantic.DeepEqual(value, old), "field is immutable when `immutable` is set")
}

func configMap(a at, c, old *corev1.ConfigMap) {
	a.child("").fits(entries(a.child("data"), c.Data)+entries(a.child("binaryData"), c.BinaryData), corev1.MaxSecretSize)
	for key := range c.BinaryData {
		_, both := c.Data[key]
		a.child("data").key(key).invalidIf(both, key, "duplicate of key present in binaryData")
	}
	if old != nil && ptr.Deref(old.Immutable, false) {
		a.child("immutable").sealed(c.Immutable, old.Immutable)
		a.child("data").sealed(c.Data, old.Data)
		a.child("binaryData").sealed(c.BinaryData, old.BinaryData)
	}
}

func secret(a at, s, old *corev1.Secret) {
	data := a.child("data")
	data.fits(entries(data, s.Data), corev1.MaxSecretSize)
	lacks := func(key string) bool {
		_, ok := s.Data[key]
		return !ok
	}
	need := func(key string) bool { return !data.key(key).requiredIf(lacks(key), "") }
	needJSON := func(key string) {
		if need(key) {
			data.key(key).invalidIf(json.Unmarshal(s.Data[key], &map[string]any{}) != nil, "<secret contents redacted>", "must be a JSON object")
		}
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		a.child("metadata", "annotations").key(corev1.ServiceAccountNameKey).required(s.Annotations[corev1.ServiceAccountNameKey])
	case corev1.SecretTypeDockercfg:
		needJSON(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		needJSON(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if lacks(corev1.BasicAuthUsernameKey) && lacks(corev1.BasicAuthPasswordKey) {
			need(corev1.BasicAuthUsernameKey)
			need(corev1.BasicAuthPasswordKey)
		}
	case corev1.SecretTypeSSHAuth:
		need(corev1.SSHAuthPrivateKey)
	case corev1.SecretTypeTLS:
		need(corev1.TLSCertKey)
		need(corev1.TLSPrivateKeyKey)
	}
	if old != nil && ptr.Deref(old.Immutable, false) {
		a.child("immutable").sealed(s.Immutable, old.Immutable)
		data.sealed(s.Data, old.Data)
	}
}
