package children

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// family is one set of one parent. It knows which marks its children should have.
type family struct {
	child.Parent
	link.Order
	set string
	// guardsData is set where a finalizer lets the set alone decide whether what holds data goes.
	guardsData bool
	// hasOperator is set if the set has CRDs and custom resources, and so perhaps what cleans up after those.
	hasOperator bool
	// passwords holds the Secrets that may open data which is not retained.
	passwords map[childKey]bool
	// namespaces holds the UIDs that anchors need. It is filled before any task runs.
	namespaces map[string]types.UID
}

func (f family) parent() childKey { return childKey{f.Kind.GroupKind(), f.Key.Namespace, f.Key.Name} }

// managerOf includes the UID so that managedFields still name the parent once
// every other mark is stripped. It is stored in clusters and can never change.
func managerOf(parent types.UID, set string) string {
	return object.FieldManager("ctrlkit.dev/children/" + string(parent) + "/" + set)
}

func (f family) manager() string { return managerOf(f.UID, f.set) }

// goesUnowned reports whether a child gets no owner reference though it could have one, since the collector
// must not take it: it is made while the parent goes, or is needed until then and has no namespace to anchor it.
func (f family) goesUnowned(key childKey) bool {
	return f.CanOwn(key.namespace) && (f.Last || f.Precedes && key.namespace == "")
}

func (f family) isOwned(key childKey, retained bool) bool {
	return !retained && f.CanOwn(key.namespace) && !f.goesUnowned(key)
}

// isAnchored reports whether foreground deletion must not take a child. For one that holds data, Retain
// may have come to say true since its marks were last written. An operator must outlast its custom resources,
// and a Secret the data that it may open.
func (f family) isAnchored(key childKey, retained bool) bool {
	mustOutlast := key.holdsData() || f.hasOperator && !isCustom(key.kind) || f.passwords[key] || key.isSecret() && f.PrecedesData
	return (f.Precedes || f.guardsData && mustOutlast) && f.isOwned(key, retained)
}

// anchorOf names the Namespace that anchors a child. At cluster scope it is one that cannot be deleted.
func anchorOf(key childKey) string { return cmp.Or(key.namespace, metav1.NamespaceDefault) }

// marks returns the labels and annotations of a child, with nil for one that it
// must not have.
func (f family) marks(key childKey, retained bool) map[string]map[string]any {
	marks := map[string]map[string]any{
		"labels": {child.KindLabel: f.Label(), child.UIDLabel: string(f.UID)},
		"annotations": {
			child.ProofAnnotation:    string(f.UID) + "/" + f.set + "/" + key.path(),
			child.ParentAnnotation:   f.parent().path(),
			child.RetainedAnnotation: nil,
			child.UnownedAnnotation:  nil,
		},
	}
	if retained {
		marks["annotations"][child.RetainedAnnotation] = "true"
	} else if f.goesUnowned(key) {
		marks["annotations"][child.UnownedAnnotation] = "true"
	}
	return marks
}

// owners returns the references that obj should have, but for its anchor: those to others, and one to the parent or none.
func (f family) owners(obj *unstructured.Unstructured, key childKey, retained bool) []any {
	refs := f.OtherOwners(obj)
	if !f.isOwned(key, retained) {
		return refs
	}
	controlled := slices.ContainsFunc(refs, func(ref any) bool {
		fields, _ := ref.(map[string]any)
		return fields["controller"] == true
	})
	return append(refs, map[string]any{
		"apiVersion": f.Kind.GroupVersion().String(), "kind": f.Kind.Kind, "name": f.Key.Name, "uid": string(f.UID),
		"controller": !controlled, "blockOwnerDeletion": true,
	})
}

func (f family) withAnchor(refs []any, key childKey, retained bool) []any {
	if uid := f.namespaces[anchorOf(key)]; uid != "" && f.isAnchored(key, retained) {
		return append(slices.Clip(refs), child.Anchor(anchorOf(key), uid))
	}
	return refs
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

// toSend returns the body with its anchor. That is no part of the digest, so that to add it replaces no child.
func (f family) toSend(w want) *unstructured.Unstructured {
	if !f.isAnchored(w.key, w.retained) {
		return w.body
	}
	content := maps.Clone(w.body.Object)
	metadata := maps.Clone(content["metadata"].(map[string]any))
	metadata["ownerReferences"], content["metadata"] = f.withAnchor(child.OwnersOf(w.body), w.key, w.retained), metadata
	return &unstructured.Unstructured{Object: content}
}

// repairs returns the metadata patch that makes the marks of live right, or nil.
func (f family) repairs(live *unstructured.Unstructured, key childKey, retained bool) map[string]any {
	patch := map[string]any{}
	for field, marks := range f.marks(key, retained) {
		values := child.MetadataMap(live, field)
		for name, value := range marks {
			if values[name] != value {
				patch[field] = marks
			}
		}
	}
	// The collector cannot follow a reference at a version that has gone, and would never take the child.
	outdated := slices.ContainsFunc(child.OwnersOf(live), func(ref any) bool {
		fields, _ := ref.(map[string]any)
		return f.IsNamedBy(ref) && fields["apiVersion"] != f.Kind.GroupVersion().String() || f.RestoredFrom != "" && fields["uid"] == string(f.RestoredFrom)
	})
	if outdated || f.Owns(live) != f.isOwned(key, retained) || child.IsAnchored(live) != f.isAnchored(key, retained) {
		patch["ownerReferences"] = f.withAnchor(f.owners(live, key, retained), key, retained)
	}
	if len(patch) == 0 {
		return nil
	}
	if entries := apply.Renamed(live, f.formerManager(live), f.manager()); entries != nil {
		patch["managedFields"] = entries
	}
	return patch
}

// formerManager returns the manager of a child that comes from another of the parent's sets, or from before
// a restore. Its fields become ours, so that they go when they are no longer desired. It is empty for any other.
func (f family) formerManager(live *unstructured.Unstructured) string {
	uid, set, _ := child.ProofOn(live)
	if _, ours := f.SetOf(live); !ours || uid == f.UID && set == f.set {
		return ""
	}
	return managerOf(uid, set)
}

// parentOn returns the name of the parent that live was made for.
func parentOn(live *unstructured.Unstructured) (childKey, bool) {
	parts := strings.Split(child.Annotation(live, child.ParentAnnotation), "/")
	if len(parts) != 3 {
		return childKey{}, false
	}
	return childKey{schema.ParseGroupKind(parts[0]), parts[1], parts[2]}, true
}
