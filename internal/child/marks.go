// Package child knows the marks that sets put on their children, and finds the children that a ledger records. The
// core needs that as well as package children: the last set may have left the code, and that package with it.
package child

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// These marks, and their values, are stored in clusters and can never change.
const (
	// KindLabel selects what is watched. Controllers copy labels, so they prove nothing.
	KindLabel = "ctrlkit.dev/parent-kind"
	// UIDLabel finds the children of one parent.
	UIDLabel = "ctrlkit.dev/parent-uid"
	// ProofAnnotation names the child itself, so a copy is void.
	ProofAnnotation = object.ChildAnnotation
	// ParentAnnotation lets a would-be adopter ask whether the parent still exists.
	ParentAnnotation = "ctrlkit.dev/parent"
	// RetainedAnnotation is on a child that outlives its parent.
	RetainedAnnotation = object.RetainedAnnotation
	// UnownedAnnotation is on a child that goes with its parent, and was given no owner reference though it could have one.
	UnownedAnnotation = "ctrlkit.dev/unowned"
	// VersionAnnotation has the resourceVersion from before a write that changed only the owners, and a digest that tells whether the data has been written since.
	VersionAnnotation = "ctrlkit.dev/data-version"
)

// Parent is an object that has children.
type Parent struct {
	Kind schema.GroupVersionKind
	Key  client.ObjectKey
	UID  types.UID
	// RestoredFrom is the UID that it had before a restore, if its ledger shows one.
	RestoredFrom types.UID
	// Server is the address of the children's cluster, unless that is the parent's.
	Server string
}

// Path is the form in which marks name an object.
func Path(kind schema.GroupKind, key client.ObjectKey) string {
	return kind.String() + "/" + key.Namespace + "/" + key.Name
}

// Label returns the value of KindLabel.
func (p Parent) Label() string {
	name := strings.ToLower(p.Kind.GroupKind().String())
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return name[:validation.LabelValueMaxLength-17] + "-" + hex.EncodeToString(sum[:8])
}

// ProofOn returns the parent and the set that live was made for, if it says so.
func ProofOn(live *unstructured.Unstructured) (parent types.UID, set string, ok bool) {
	rest, ok := strings.CutSuffix(Annotation(live, ProofAnnotation), "/"+Path(live.GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(live)))
	if !ok {
		return "", "", false
	}
	uid, set, ok := strings.Cut(rest, "/")
	return types.UID(uid), set, ok
}

// SetOf returns the set of live if it was made for this parent, also before a restore. A forged
// ledger cannot claim another parent's children, since they name that parent.
func (p Parent) SetOf(live *unstructured.Unstructured) (set string, ok bool) {
	uid, set, ok := ProofOn(live)
	return set, ok && (uid == p.UID || uid != "" && uid == p.RestoredFrom && Annotation(live, ParentAnnotation) == Path(p.Kind.GroupKind(), p.Key))
}

// CanOwn reports whether an owner reference to the parent is valid in a namespace, which is empty for cluster scope. In
// another cluster it never is: the collector there would take the child at once.
func (p Parent) CanOwn(namespace string) bool {
	return p.Server == "" && (p.Key.Namespace == "" || p.Key.Namespace == namespace)
}

// IsNamedBy reports whether an owner reference is to the parent.
func (p Parent) IsNamedBy(ref any) bool {
	fields, _ := ref.(map[string]any)
	uid, _ := fields["uid"].(string)
	return uid == string(p.UID)
}

// Owns reports whether live has an owner reference to the parent.
func (p Parent) Owns(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(OwnersOf(live), p.IsNamedBy)
}

// HasLost reports whether a child was given an owner reference, and has it no more. Orphan deletion does that and
// leaves every other mark. So does foreground deletion, to a child that has a second owner.
func (p Parent) HasLost(live *unstructured.Unstructured) bool {
	if uid, _, _ := ProofOn(live); uid != "" && uid != p.UID {
		return false // a restore drops owner references
	}
	return p.CanOwn(live.GetNamespace()) && !p.Owns(live) && !IsRetained(live) && Annotation(live, UnownedAnnotation) == ""
}

// IsRetained reports whether live is marked to outlive its parent.
func IsRetained(live *unstructured.Unstructured) bool {
	return Annotation(live, RetainedAnnotation) != ""
}

// Anchor returns the second owner reference of a child that foreground deletion must not take: one to its Namespace.
func Anchor(namespace string, uid types.UID) map[string]any {
	return map[string]any{"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": string(uid), "blockOwnerDeletion": false}
}

// IsAnchor tells such a reference from one that the author has set, by its explicit false.
func IsAnchor(ref any) bool {
	fields, _ := ref.(map[string]any)
	return fields["kind"] == "Namespace" && fields["blockOwnerDeletion"] == false && fields["controller"] == nil
}

// IsAnchored reports whether live has one.
func IsAnchored(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(OwnersOf(live), IsAnchor)
}

// OtherOwners returns the owner references of live that are not the kit's.
func (p Parent) OtherOwners(live *unstructured.Unstructured) []any {
	return slices.DeleteFunc(slices.Clone(OwnersOf(live)), func(ref any) bool {
		fields, _ := ref.(map[string]any)
		return p.IsNamedBy(ref) || IsAnchor(ref) || p.RestoredFrom != "" && fields["uid"] == string(p.RestoredFrom)
	})
}

// DeletionOf returns Orphan or Foreground while a parent shows that it is being deleted so.
func DeletionOf(parent client.Object) metav1.DeletionPropagation {
	switch {
	case !object.Terminating(parent):
	case object.HasFinalizer(parent, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case object.HasFinalizer(parent, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	return ""
}

// OwnersOf is GetOwnerReferences without the conversion.
func OwnersOf(obj *unstructured.Unstructured) []any {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	refs, _ := metadata["ownerReferences"].([]any)
	return refs
}

// MetadataMap is GetLabels or GetAnnotations without the copy.
func MetadataMap(obj *unstructured.Unstructured, field string) map[string]any {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	values, _ := metadata[field].(map[string]any)
	return values
}

// Annotation returns one annotation.
func Annotation(obj *unstructured.Unstructured, name string) string {
	value, _ := MetadataMap(obj, "annotations")[name].(string)
	return value
}

// Name writes an object's kind and name for people.
func Name(live *unstructured.Unstructured) string {
	return live.GetKind() + " " + object.Name(client.ObjectKeyFromObject(live))
}
