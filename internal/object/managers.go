package object

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Fields is a part of one managedFields entry: "f:name" leads into an object, "k:"
// and "v:" into a list, and an empty set is a value that is owned as a whole.
type Fields map[string]any

// FieldsOf decodes an entry. One that does not decode owns nothing.
func FieldsOf(entry metav1.ManagedFieldsEntry) Fields {
	var fields map[string]any
	if entry.FieldsV1 != nil {
		data, _ := entry.FieldsV1.MarshalJSON() // it returns the bytes that it holds
		_ = utiljson.Unmarshal(data, &fields)
	}
	return fields
}

// At returns what is owned at path. A value that is owned as a whole covers all
// that is in it.
func (f Fields) At(path ...string) (below Fields, owned bool) {
	for i, key := range path {
		if i > 0 && len(f) == 0 {
			break
		}
		next, ok := f["f:"+key].(map[string]any)
		if !ok {
			return nil, false
		}
		f = next
	}
	return f, true
}

// LastManager names the field manager that turned before, which may be nil, into after. It
// is empty if the server does not tell, as for a change that only removed fields.
func LastManager(before, after metav1.Object) string {
	var old []metav1.ManagedFieldsEntry
	if before != nil {
		old = before.GetManagedFields()
	}
	var last *metav1.ManagedFieldsEntry
	entries := after.GetManagedFields()
	for i := range entries {
		entry := &entries[i]
		// The server gives an entry a new time only when its manager changes something.
		unmoved := slices.ContainsFunc(old, func(was metav1.ManagedFieldsEntry) bool {
			return was.Manager == entry.Manager && was.Operation == entry.Operation && was.Subresource == entry.Subresource && was.Time.Equal(entry.Time)
		})
		if !unmoved && (last == nil || !entry.Time.Before(last.Time)) {
			last = entry
		}
	}
	if last == nil {
		return ""
	}
	return last.Manager
}

// BareManagedFields returns who wrote obj and when, without the fields, which are large.
func BareManagedFields(obj metav1.Object) (bare []metav1.ManagedFieldsEntry) {
	for _, entry := range obj.GetManagedFields() {
		bare = append(bare, metav1.ManagedFieldsEntry{Manager: entry.Manager, Operation: entry.Operation, Subresource: entry.Subresource, Time: entry.Time})
	}
	return bare
}

// Managers names the field managers that own any of the paths of obj, the latest
// writer first. Nobody owns a field that was removed, so it may name none.
func Managers(obj metav1.Object, paths []Path) (names []string) {
	entries := slices.Clone(obj.GetManagedFields())
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
		if a.Time == nil || b.Time == nil {
			return 0
		}
		return b.Time.Compare(a.Time.Time)
	})
	for _, entry := range entries {
		fields := FieldsOf(entry)
		owns := slices.ContainsFunc(paths, func(path Path) bool {
			_, owned := fields.At(path...)
			return owned
		})
		if owns && !slices.Contains(names, entry.Manager) {
			names = append(names, entry.Manager)
		}
	}
	return names
}

// FieldManager returns name as a field manager, shortened to what the server accepts.
func FieldManager(name string) string {
	const limit = 128
	if len(name) <= limit {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return strings.ToValidUTF8(name[:limit-17], "") + "-" + hex.EncodeToString(sum[:8])
}

// FinalizerManagers names, for each finalizer of obj, the field managers that added it, if the server tells.
func FinalizerManagers(obj metav1.Object) map[string][]string {
	managers := map[string][]string{}
	for _, entry := range obj.GetManagedFields() {
		list, _ := FieldsOf(entry).At("metadata", "finalizers")
		for key := range list {
			if name, err := strconv.Unquote(strings.TrimPrefix(key, "v:")); err == nil && !slices.Contains(managers[name], entry.Manager) {
				managers[name] = append(managers[name], entry.Manager)
			}
		}
	}
	return managers
}
