package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	anyobject "github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// object is the part of an object's metadata that bears on its deletion.
type object struct {
	metav1.PartialObjectMetadata
	kind *kind
	// managers has the field managers that own each finalizer.
	managers map[string][]string
}

// newObject drops the annotations of others, one of which may be kubectl's copy of a Secret.
func newObject(k *kind, from *metav1.PartialObjectMetadata) *object {
	o := &object{kind: k}
	o.SetGroupVersionKind(k.gvk)
	o.ObjectMeta = metav1.ObjectMeta{
		Namespace: from.Namespace, Name: from.Name, UID: from.UID, ResourceVersion: from.ResourceVersion, Generation: from.Generation,
		DeletionTimestamp: from.DeletionTimestamp, Finalizers: from.Finalizers, OwnerReferences: from.OwnerReferences,
	}
	if len(from.Finalizers) > 0 {
		o.Annotations, o.managers = maps.Clone(from.Annotations), anyobject.FinalizerManagers(from)
		maps.DeleteFunc(o.Annotations, func(key, _ string) bool { return !ledger.IsBookkeeping(key) })
	}
	return o
}

func (o *object) ref() ledger.Ref { return ledger.RefTo(o.kind.gvk.GroupKind(), o) }

func (o *object) terminating() bool { return o.DeletionTimestamp != nil }

func (o *object) has(finalizer string) bool { return slices.Contains(o.Finalizers, finalizer) }

// finalizers has each once, although the server allows repeats.
func (o *object) finalizers() []string {
	return slices.Compact(slices.Sorted(slices.Values(o.Finalizers)))
}

// ledger returns what the controller of a finalizer has written down.
func (o *object) ledger(finalizer string) (l ledger.Ledger, found bool, err error) {
	return ledger.NewBook(o.kind.gvk.GroupKind(), []string{finalizer}).Read(o)
}

// holdOf returns the hold that the controller of a finalizer puts on what this object uses.
func (o *object) holdOf(finalizer string) string {
	return uses.HoldNames(o.kind.gvk.GroupKind(), []string{finalizer})[0]
}

// addedByKit reports whether ctrlkit's field manager owns a finalizer.
func (o *object) addedByKit(name string) bool {
	return slices.Contains(o.managers[name], string(finalizer.Manager(name)))
}

// waitsForOthers reports whether a hold or a foreground deletion keeps the object.
func (o *object) waitsForOthers() bool {
	return len(uses.HoldsOn(o)) > 0 || o.has(metav1.FinalizerDeleteDependents)
}
