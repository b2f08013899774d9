package external

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// FormerUID is the UID that the object had before it was restored from a backup. Whoever can edit the
// object can forge it, so check that what it finds is tagged with this namespace and name.
func FormerUID[T client.Object](req *ctrlkit.Request[T]) (types.UID, bool) {
	uid := ledgerOf(link.PassOf(req), req.Object).FormerUID
	return uid, uid != ""
}

const (
	// forgetAnnotation says that nothing is left of what was made for the UID in its value. It names the
	// UID so that it does not answer for the next restore too. People write it, so it can never change.
	forgetAnnotation = "ctrlkit.dev/forget-resources-of"
	reasonRestored   = "Restored"
)

// checkNotRestored follows a miss. After a restore, that may only mean that Find goes by the new UID: a create
// would make a second, empty resource, and a release would leave the first behind.
func (e *entry) checkNotRestored() error {
	if !e.restored || e.object.GetAnnotations()[forgetAnnotation] == string(e.formerUID) {
		return nil
	}
	command := object.AnnotateCommand(e.object.GetObjectKind().GroupVersionKind().GroupKind(), client.ObjectKeyFromObject(e.object), forgetAnnotation, string(e.formerUID))
	return &ctrlkit.Failure{Reason: reasonRestored, Err: fmt.Errorf(
		"this object was restored from a backup, and the resource that it had under the UID %s is not found; "+
			"check that Find looks for external.FormerUID too, or if the resource is gone, go on without it: %s", e.formerUID, command)}
}
