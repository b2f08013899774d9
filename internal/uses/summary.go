package uses

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// summary is all that is kept of a used object. It is never modified.
type summary struct {
	// PartialObjectMetadata has no labels and no annotations.
	metav1.PartialObjectMetadata
	// held is set if it has our hold, under any of its names.
	held bool
	// note is the annotation beside the hold.
	note string
	// leaving is set if it is being deleted or torn down, and showsInUse if a condition says that this waits for users.
	leaving, showsInUse bool
	// met has those of the conditions that are asked for which are True on its generation.
	met []string
	// claims are those of its own ledgers.
	claims []ledger.Ref
}

// DeepCopyObject implements runtime.Object.
func (s *summary) DeepCopyObject() runtime.Object { return new(*s) }

func (k *Keeper) summarize(kind *usedKind, obj client.Object) *summary {
	if already, ok := obj.(*summary); ok {
		return already
	}
	s := &summary{held: object.HasFinalizer(obj, k.holds...), note: obj.GetAnnotations()[k.holds[0]]}
	s.ObjectMeta = metav1.ObjectMeta{
		Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		Finalizers: obj.GetFinalizers(), OwnerReferences: object.Owners(obj), ManagedFields: object.BareManagedFields(obj),
		DeletionTimestamp: obj.GetDeletionTimestamp(), DeletionGracePeriodSeconds: obj.GetDeletionGracePeriodSeconds(),
	}
	s.SetGroupVersionKind(kind.gvk)
	s.claims, s.leaving = ledger.OfAnyController(obj)
	if kind.hasConditions {
		tree, _ := status.Of(obj) // it came from JSON
		s.showsInUse = len(tree.ConditionsWithReason(status.ReasonInUse)) > 0
		for _, name := range kind.conditions {
			if tree.IsTrueOn(name, obj.GetGeneration()) {
				s.met = append(s.met, name)
			}
		}
		// Any other condition may be that of a step, which is torn down while the object lives.
		for _, name := range append([]string{status.TypeReady}, kind.conditions...) {
			if condition := tree.Condition(name); condition["status"] != "True" {
				reason, _ := condition["reason"].(string)
				s.leaving = s.leaving || slices.Contains([]string{status.ReasonDeleting, status.ReasonDeleted, status.ReasonDeleteFailed, status.ReasonInUse}, reason)
			}
		}
	}
	s.leaving = s.leaving || object.Terminating(obj)
	return s
}

// isGone reports whether a reply shows an object that the write has let go.
func (s *summary) isGone() bool {
	return s.UID == "" || object.Terminating(s) && len(s.Finalizers) == 0 && !object.InGracePeriod(s)
}

func (s *summary) isMarked() bool { return strings.HasPrefix(s.note, markPrefix) }

// meansTheSame reports whether a user that waits would come to the same verdict on both.
func (s *summary) meansTheSame(other *summary) bool {
	return s.leaving == other.leaving && s.showsInUse == other.showsInUse && object.Terminating(s) == object.Terminating(other) && slices.Equal(s.met, other.met) &&
		slices.EqualFunc(s.OwnerReferences, other.OwnerReferences, func(a, b metav1.OwnerReference) bool { return a.UID == b.UID })
}

func (s *summary) meets(condition string) bool { return slices.Contains(s.met, condition) }

func (s *summary) namesUsers() bool { return strings.HasPrefix(s.note, usersPrefix) }
