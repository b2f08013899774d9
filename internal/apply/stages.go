package apply

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The kinds that have a place of their own in the order of things.
var (
	CRD       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	Namespace = schema.GroupKind{Kind: "Namespace"}
	Claim     = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Secret    = schema.GroupKind{Kind: "Secret"}
)

// Stages counts the values of [StageOf].
const Stages = 3

// StageOf says when the objects of a kind are applied: first what others live in, then what
// they refer to, then the rest. A binding comes after its role, which the server wants to see.
func StageOf(kind schema.GroupKind) int {
	switch kind {
	case CRD, Namespace:
		return 0
	case Claim, Secret, schema.GroupKind{Kind: "ServiceAccount"}, schema.GroupKind{Kind: "ConfigMap"},
		schema.GroupKind{Group: rbacv1.GroupName, Kind: "Role"}, schema.GroupKind{Group: rbacv1.GroupName, Kind: "ClusterRole"}:
		return 1
	}
	return 2
}

// HoldsData reports whether deleting an object of a kind destroys what no controller can make again.
func HoldsData(kind schema.GroupKind) bool {
	return kind == CRD || kind == Namespace || kind == Claim || kind == schema.GroupKind{Kind: "PersistentVolume"}
}

// IsWorkload reports whether the objects of a kind make Pods.
func IsWorkload(kind schema.GroupKind) bool {
	return kind.Group == "apps" || kind.Group == "batch" || kind == schema.GroupKind{Kind: "ReplicationController"}
}

// KindDefinedBy returns the kind of a CRD's resources.
func KindDefinedBy(crd *unstructured.Unstructured) schema.GroupKind {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return schema.GroupKind{Group: group, Kind: kind}
}
