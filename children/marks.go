package children

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// These marks, and their values, are stored in clusters and can never change.
const (
	// The labels find children. Controllers copy labels, so they prove nothing.
	parentKindLabel = "ctrlkit.dev/parent-kind"
	parentUIDLabel  = "ctrlkit.dev/parent-uid"
	// childAnnotation is the proof. It names the child itself, so a copy is void.
	childAnnotation = object.ChildAnnotation
	// parentAnnotation lets a would-be adopter ask whether the parent still exists.
	parentAnnotation = "ctrlkit.dev/parent"
	// retainedAnnotation tells a child that was given no owner reference from an orphan.
	retainedAnnotation = object.RetainedAnnotation

	managerPrefix = "ctrlkit.dev/children/"
)

// family is one set of one parent.
type family struct {
	set        string
	parent     childKey
	parentKind schema.GroupVersionKind
	uid        types.UID
}

// manager includes the UID so that managedFields still name the parent once
// every other mark is stripped.
func (f family) manager() string {
	return object.FieldManager(managerPrefix + string(f.uid) + "/" + f.set)
}

func (f family) kindLabel() string {
	name := strings.ToLower(f.parent.kind.String())
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return name[:validation.LabelValueMaxLength-17] + "-" + hex.EncodeToString(sum[:8])
}

// canOwn reports whether an owner reference from that child to the parent is valid.
func (f family) canOwn(key childKey) bool {
	return f.parent.namespace == "" || f.parent.namespace == key.namespace
}

// ownersOf is GetOwnerReferences without the conversion.
func ownersOf(obj *unstructured.Unstructured) []any {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	refs, _ := metadata["ownerReferences"].([]any)
	return refs
}

func (f family) isParent(ref any) bool {
	fields, _ := ref.(map[string]any)
	uid, _ := fields["uid"].(string)
	return uid == string(f.uid)
}

func isController(ref any) bool {
	fields, _ := ref.(map[string]any)
	return fields["controller"] == true
}

func (f family) referencedBy(child *unstructured.Unstructured) bool {
	return slices.ContainsFunc(ownersOf(child), f.isParent)
}

// marks returns the labels and annotations of a child, with nil for one that it
// must not have.
func (f family) marks(key childKey, retained bool) map[string]map[string]any {
	marks := map[string]map[string]any{
		"labels": {parentKindLabel: f.kindLabel(), parentUIDLabel: string(f.uid)},
		"annotations": {
			childAnnotation:    string(f.uid) + "/" + f.set + "/" + key.path(),
			parentAnnotation:   f.parent.path(),
			retainedAnnotation: nil,
		},
	}
	if retained {
		marks["annotations"][retainedAnnotation] = "true"
	}
	return marks
}

// owners returns the references that child should have: those to others, and one
// to the parent or none.
func (f family) owners(child *unstructured.Unstructured, key childKey, retained bool) []any {
	refs := slices.DeleteFunc(slices.Clone(ownersOf(child)), f.isParent)
	if retained || !f.canOwn(key) {
		return refs
	}
	return append(refs, map[string]any{
		"apiVersion": f.parentKind.GroupVersion().String(), "kind": f.parentKind.Kind, "name": f.parent.name, "uid": string(f.uid),
		"controller": !slices.ContainsFunc(refs, isController), "blockOwnerDeletion": true,
	})
}

// mark puts all marks on a body from apply.Body, and seals it.
func (f family) mark(body *unstructured.Unstructured, key childKey, retained bool) {
	metadata := body.Object["metadata"].(map[string]any)
	for field, marks := range f.marks(key, retained) {
		values, _ := metadata[field].(map[string]any)
		if values == nil {
			values = make(map[string]any, len(marks))
			metadata[field] = values
		}
		for name, value := range marks {
			if values[name] = value; value == nil {
				delete(values, name)
			}
		}
	}
	if owners := f.owners(body, key, retained); len(owners) > 0 {
		metadata["ownerReferences"] = owners
	} else {
		delete(metadata, "ownerReferences")
	}
	apply.Seal(body)
}

// repairs returns the metadata patch that makes the marks of live right, or nil.
func (f family) repairs(live *unstructured.Unstructured, key childKey, retained bool) map[string]any {
	patch := map[string]any{}
	for field, marks := range f.marks(key, retained) {
		values := metadataMap(live, field)
		for name, value := range marks {
			if values[name] != value {
				patch[field] = marks
			}
		}
	}
	// The collector cannot follow a reference at a version that has gone, and would never take the child.
	outdated := slices.ContainsFunc(ownersOf(live), func(ref any) bool {
		return f.isParent(ref) && ref.(map[string]any)["apiVersion"] != f.parentKind.GroupVersion().String()
	})
	if outdated || f.referencedBy(live) != (f.canOwn(key) && !retained) {
		patch["ownerReferences"] = f.owners(live, key, retained)
	}
	if len(patch) == 0 {
		return nil
	}
	return patch
}

// proofOn returns the parent and the set that live was made for, if it says so.
func proofOn(live *unstructured.Unstructured, key childKey) (parent types.UID, set string, ok bool) {
	rest, ok := strings.CutSuffix(annotation(live, childAnnotation), "/"+key.path())
	if !ok {
		return "", "", false
	}
	uid, set, ok := strings.Cut(rest, "/")
	return types.UID(uid), set, ok
}

// parentOn returns the name of the parent that live was made for.
func parentOn(live *unstructured.Unstructured) (childKey, bool) {
	parts := strings.Split(annotation(live, parentAnnotation), "/")
	if len(parts) != 3 {
		return childKey{}, false
	}
	return childKey{schema.ParseGroupKind(parts[0]), parts[1], parts[2]}, true
}

// parentUIDOf names the parent that child is filed under, and that it wakes.
func parentUIDOf(child client.Object) types.UID {
	uid := child.GetLabels()[parentUIDLabel]
	if uid == "" {
		uid, _, _ = strings.Cut(child.GetAnnotations()[childAnnotation], "/")
	}
	return types.UID(uid)
}

// metadataMap is GetLabels or GetAnnotations without the copy.
func metadataMap(obj *unstructured.Unstructured, field string) map[string]any {
	metadata, _ := obj.Object["metadata"].(map[string]any)
	values, _ := metadata[field].(map[string]any)
	return values
}

func annotation(obj *unstructured.Unstructured, name string) string {
	value, _ := metadataMap(obj, "annotations")[name].(string)
	return value
}
