package ensure

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// These names and the forms of their values are stored in clusters.
const (
	autoUpdateAnnotation = "ctrlkit.dev/auto-update"
	// setLabel finds a set's objects.
	setLabel = "ctrlkit.dev/ensure-set"
	// objectAnnotation names the object that the marks were made for. People and
	// controllers copy labels and annotations, and a copy must never be pruned.
	objectAnnotation = "ctrlkit.dev/ensure-object"
	// reachAnnotation records the kinds and namespaces in which the set may have objects.
	reachAnnotation = "ctrlkit.dev/ensure-reach"
	managerPrefix   = "ctrlkit.dev/ensure/"
)

// labelFor returns a set's name, or a digest of one that is no label value.
func labelFor(name string) string {
	if len(validation.IsValidLabelValue(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

func proofOf(obj *unstructured.Unstructured) string {
	id := identityOf(obj)
	return id.kind.String() + "/" + id.key.Namespace + "/" + id.key.Name
}

// mark makes body a member of a set, and seals it.
func mark(body *unstructured.Unstructured, label string) {
	body.SetLabels(labels.Merge(body.GetLabels(), labels.Set{setLabel: label}))
	body.SetAnnotations(labels.Merge(body.GetAnnotations(), labels.Set{autoUpdateAnnotation: "true", objectAnnotation: proofOf(body)}))
	apply.Seal(body)
}

// setOf returns the label of the set that marked this very object, or "".
func setOf(live *unstructured.Unstructured) string {
	if live.GetAnnotations()[objectAnnotation] != proofOf(live) {
		return ""
	}
	return live.GetLabels()[setLabel]
}

// autoUpdate returns the annotation's answer, and whether it gives one.
func autoUpdate(live *unstructured.Unstructured) (answer, given bool) {
	answer, err := strconv.ParseBool(live.GetAnnotations()[autoUpdateAnnotation])
	return answer, err == nil
}

// untouched reports whether nobody has edited live since it was made.
func untouched(live *unstructured.Unstructured) bool {
	// A kind that counts no generations stores the one that its creator sent, for good.
	switch kind := live.GroupVersionKind(); kind.Group {
	case rbacv1.GroupName:
		return false
	case "":
		if kind.Kind != "Pod" && kind.Kind != "PodTemplate" && kind.Kind != "ReplicationController" {
			return false
		}
	}
	return live.GetGeneration() == 1
}
