// Package ledger is the annotation in which the kit writes down, before it acts, what it must later
// undo for an object. It holds the format and sends no request. docs/compatibility.md describes the
// format, and hack/models/README.md the order of the writes.
//
// Whoever can edit an object can edit its ledger. So an entry may make the kit look for something or
// keep something, but never hold or delete what the controller's code does not name.
package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// Ledger holds the entries of one controller on one object. Its JSON is stored in clusters. A reader
// stops at a field that it does not know, so a new sort of entry is a new field.
type Ledger struct {
	// FormerUID is the UID that the object had before it was restored from a backup.
	FormerUID types.UID `json:"formerUID,omitempty"`
	// Unstarted is set from the write that adds the finalizer with pending claims until those are held. No
	// function has run meanwhile, so there is nothing to clean up. It is set again if claims are dropped after Delete.
	Unstarted bool `json:"unstarted,omitempty"`
	// Uses has at most one claim for each object.
	Uses []Claim `json:"uses,omitempty"`
	// Dropped has what was claimed outside the controller's watches, until its hold has been judged. It keeps no
	// hold, and tells the next process where to look.
	Dropped []Ref `json:"dropped,omitempty"`
	// Creates has the last create of each external resource, by the path of its step.
	Creates map[string]Create `json:"creates,omitempty"`
	// Teardown is set from before the first Delete under TearDownIf until the next CreateOrUpdate. It is the
	// version at which that began, so that a release which lands late cannot take the next teardown for its own.
	Teardown string `json:"teardown,omitempty"`
	// Sets says where each set of children may have some, by its name.
	Sets map[string]Set `json:"sets,omitempty"`
	// RestoredFrom is the UID that the children bore at the last restore.
	RestoredFrom types.UID `json:"restoredFrom,omitempty"`
	// Deletion is Orphan or Foreground if the object is known to have been deleted so. The collector soon takes the sign of that away.
	Deletion metav1.DeletionPropagation `json:"deletion,omitempty"`
	// BeforeDelete says how far each such step has got, by its path.
	BeforeDelete map[string]Progress `json:"beforeDelete,omitempty"`
}

// Progress is how far a step that runs before deletion has got.
type Progress string

const (
	// Begun is stored only in a teardown, which can be called off: what the step has made by then must not count for the next.
	Begun Progress = "begun"
	// Finished means that only the step's own cleanup is left.
	Finished Progress = "finished"
)

// Ref names an object at no particular version.
type Ref struct {
	// Kind is written as Kind.group.
	Kind      string `json:"kind"`
	Namespace string `json:"ns,omitempty"`
	Name      string `json:"name"`
}

// RefTo names obj, which is of that kind.
func RefTo(kind schema.GroupKind, obj metav1.Object) Ref {
	return Ref{Kind: kind.String(), Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// GroupKind returns the kind.
func (r Ref) GroupKind() schema.GroupKind { return schema.ParseGroupKind(r.Kind) }

// Key returns the namespace and name.
func (r Ref) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

// String writes r for people, as "Kind namespace/name".
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.GroupKind().Kind + " " + r.Name
	}
	return r.GroupKind().Kind + " " + r.Key().String()
}

// Compare orders refs by kind, namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Kind, other.Kind), cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}

// Claim says that the object uses another. In every state it keeps the hold on that one.
type Claim struct {
	Ref
	State State `json:"state"`
}

// State is how far a claim has got.
type State string

const (
	// Pending is a new claim, which is withdrawn unless the used object can be held.
	Pending State = "pending"
	// Held is a claim whose hold was confirmed after it was stored. Only this lets a function run.
	Held State = "held"
	// Carried is the claim of an established user that may have been out of sight for a while, as
	// across a restore. Its hold has to be confirmed again, but it is never withdrawn.
	Carried State = "carried"
)

// Create says that an external resource exists, or that a create has begun.
type Create struct {
	// Pass identifies the pass that began the last create.
	Pass string `json:"pass,omitempty"`
	// Until is the time up to which a search may miss what that create has made.
	Until time.Time `json:"until,omitzero"`
	// Returned is set once the call has come back.
	Returned bool `json:"returned,omitempty"`
	// Failed is set from when a search has reported that this create has failed, until one finds the resource.
	Failed bool `json:"failed,omitempty"`
	// Restored is set from a restore until the resource has been found again.
	Restored bool `json:"restored,omitempty"`
}

// Clone returns a copy that shares nothing with l.
func (l Ledger) Clone() Ledger {
	l.Uses, l.Dropped, l.Creates = slices.Clone(l.Uses), slices.Clone(l.Dropped), maps.Clone(l.Creates)
	l.Sets, l.BeforeDelete = maps.Clone(l.Sets), maps.Clone(l.BeforeDelete)
	return l
}

// IsEmpty reports whether there is nothing to record.
func (l Ledger) IsEmpty() bool {
	return l.FormerUID == "" && len(l.Uses)+len(l.Dropped) == 0 && len(l.Creates) == 0 && l.Teardown == "" && len(l.Sets) == 0 && len(l.BeforeDelete) == 0
}

// MayHold returns what can have a hold for the object's sake.
func (l Ledger) MayHold() []Ref {
	refs := slices.Clone(l.Dropped)
	for _, claim := range l.Uses {
		refs = append(refs, claim.Ref)
	}
	return refs
}

// SetCreate records a create.
func (l *Ledger) SetCreate(step string, create Create) {
	if l.Creates == nil {
		l.Creates = map[string]Create{}
	}
	l.Creates[step] = create
}

// RepeatBeforeDelete makes a step that has finished run again in the next teardown, or with "" every such step.
func (l *Ledger) RepeatBeforeDelete(step string) {
	for path := range l.BeforeDelete {
		if step == "" || step == path {
			l.BeforeDelete[path] = Begun
		}
	}
}

// Carry returns l as it is stored again after a gap, during which no remover could see its claims.
func (l Ledger) Carry() Ledger {
	l = l.Clone()
	l.Unstarted = false // which may have ended since
	for i, claim := range l.Uses {
		if claim.State == Held {
			l.Uses[i].State = Carried
		}
	}
	return l
}

// restoredFrom returns what l means on a namesake of the object that it was written for.
func (l Ledger) restoredFrom(uid types.UID) Ledger {
	l = l.Carry()
	if l.Deletion = ""; len(l.Sets) > 0 {
		l.RestoredFrom = uid
	}
	l.RepeatBeforeDelete("")
	unseen := true
	for step, create := range l.Creates {
		unseen = unseen && create.Restored
		create.Restored = true
		l.Creates[step] = create
	}
	// If nothing has been found or made since an earlier restore, all still bears the UID from before that one.
	if len(l.Creates) > 0 && (!unseen || l.FormerUID == "") {
		l.FormerUID = uid
	}
	return l
}
