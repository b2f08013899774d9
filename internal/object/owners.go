package object

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// These marks of package children are stored in clusters, and can never change.
const (
	// ChildAnnotation is "<parent UID>/<set>/<Kind.group>/<namespace>/<name>".
	ChildAnnotation = "ctrlkit.dev/child"
	// RetainedAnnotation is on a child that outlives its parent.
	RetainedAnnotation = "ctrlkit.dev/retained"
)

// Owners returns the owner references of obj. A child that can have none, as in another
// namespace, goes with its parent all the same, and gets one here that has only the UID.
func Owners(obj metav1.Object) []metav1.OwnerReference {
	owners, annotations := obj.GetOwnerReferences(), obj.GetAnnotations()
	mark := annotations[ChildAnnotation]
	if !strings.HasSuffix(mark, "/"+obj.GetNamespace()+"/"+obj.GetName()) || annotations[RetainedAnnotation] != "" {
		return owners
	}
	parent, _, _ := strings.Cut(mark, "/")
	return append([]metav1.OwnerReference{{UID: types.UID(parent)}}, owners...)
}
