package apply

import (
	"slices"
	"strings"

	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// This file works out the changes to managedFields that come before an apply.

// takeOver returns the managedFields that live needs before manager first applies
// body to it, or nil if they can stay. An apply only shares a field whose value it
// leaves as it is, and a shared field outlives its removal from the body. So
// earlier managers lose what body names. Nothing else changes hands, and so the
// apply removes nothing of theirs.
func takeOver(body, live *unstructured.Unstructured, manager string) []entry {
	if AppliedBy(live, manager) {
		return nil
	}
	// With no entry at all the server would invent a manager for every field.
	ours := newEntry(manager, body.GetAPIVersion(), withPath(nil, []string{"f:metadata", "f:annotations", "f:" + DigestAnnotation}, true))
	var kept []entry
	changed := len(entriesOf(live)) == 0 && live.GetUID() != ""
	for _, e := range entriesOf(live) {
		switch {
		case e.onSubresource():
			kept = append(kept, e)
		case e.by(manager): // left by a plain create
			ours["apiVersion"], ours["fieldsV1"], changed = e["apiVersion"], e.fields(), true
		default:
			rest := maps.Clone(e.fields())
			for name, value := range body.Object {
				subtract(rest, "f:"+name, value)
			}
			changed = changed || !equal(rest, e.fields())
			if len(rest) > 0 {
				e = maps.Clone(e)
				e["fieldsV1"] = rest
				kept = append(kept, e)
			}
		}
	}
	if !changed {
		return nil
	}
	return append(kept, ours)
}

// subtract takes what value names out of parent[step], copying what it changes.
func subtract(parent fieldSet, step string, value any) {
	set, ok := parent[step].(fieldSet)
	if !ok {
		return
	}
	set = maps.Clone(set)
	delete(set, ".")
	switch value := value.(type) {
	case map[string]any:
		for name, item := range value {
			subtract(set, "f:"+name, item)
		}
	case []any:
		for i, e := range elementsFor(value, set) {
			subtract(set, e.name, value[i])
		}
	}
	if parent[step] = set; len(set) == 0 {
		delete(parent, step)
	}
}

// releaseReplicas returns the managedFields in which nobody has the replicas that body has dropped, or
// nil if they can stay. The apply would remove them, and the default is 1. Whoever drops them means an autoscaler to go on from there.
func releaseReplicas(body, live *unstructured.Unstructured, manager string) []entry {
	replicas, _, _ := unstructured.NestedFieldNoCopy(body.Object, "spec", "replicas")
	if o := ownersOf(live, manager).below("f:spec").below("f:replicas"); replicas != nil || o.ours == nil || len(o.others) > 0 {
		return nil
	}
	return assign(live, manager, [][]string{{"f:spec", "f:replicas"}}, false)
}

// withoutRemovedVersion returns the managedFields that mend an apply's failure over an entry of a version that has gone, or nil.
func withoutRemovedVersion(live *unstructured.Unstructured, failure error) []entry {
	version := errkit.RemovedVersion(failure)
	entries, mended := entriesOf(live), false
	for i, e := range entries {
		if e["apiVersion"] == version && version != live.GetAPIVersion() {
			entries[i], mended = maps.Clone(e), true
			entries[i]["apiVersion"] = live.GetAPIVersion()
		}
	}
	if !mended {
		return nil
	}
	return entries
}

// assign returns the managedFields in which manager alone, or else nobody, owns the fields at paths. Its
// next apply removes those that it owns, in the same write as the change that they stood against.
// Removed beforehand, a default would come straight back.
func assign(live *unstructured.Unstructured, manager string, paths [][]string, toManager bool) (entries []entry) {
	all := entriesOf(live)
	if !AppliedBy(live, manager) {
		all = append(all, newEntry(manager, live.GetAPIVersion(), nil))
	}
	for _, e := range all {
		fields := e.fields()
		for _, path := range paths {
			fields = withPath(fields, path, toManager && e.by(manager) && e.applied())
		}
		if e = maps.Clone(e); len(fields) > 0 {
			e["fieldsV1"] = fields
			entries = append(entries, e)
		}
	}
	return entries
}

// withPath returns set with or without all that is at path, copying what it changes.
func withPath(set fieldSet, path []string, present bool) fieldSet {
	result := fieldSet{}
	maps.Copy(result, set)
	below, had := set[path[0]].(fieldSet)
	switch {
	case len(path) == 1 && present:
		result[path[0]] = fieldSet{}
	case len(path) == 1:
		delete(result, path[0])
	case present || len(below) > 0:
		inner := withPath(below, path[1:], present)
		if had && len(below) == 0 {
			inner["."] = fieldSet{}
		}
		if result[path[0]] = inner; len(inner) == 0 {
			delete(result, path[0])
		}
	}
	return result
}

// aliases returns the paths of fields that would bring back one that body drops. The
// server keeps an old name of a field beside the new one, as serviceAccount is beside
// serviceAccountName, and fills each from the other. A field that another manager has set
// only looks like that, except for this one, which a plain create gives to its sender.
// See https://github.com/kubernetes/kubernetes/issues/108208.
func aliases(path []string, want, have any, o owners) (found [][]string) {
	wantFields, _ := want.(map[string]any)
	haveFields, _ := have.(map[string]any)
	for step := range o.ours {
		name, isField := strings.CutPrefix(step, "f:")
		text, isText := haveFields[name].(string)
		switch {
		case !isField, name == "metadata", name == "data":
		case wantFields[name] != nil:
			found = append(found, aliases(append(slices.Clip(path), step), wantFields[name], haveFields[name], o.below(step))...)
		case isText:
			old, renamed := strings.CutSuffix(name, "Name")
			holders := o.below("f:" + old)
			if renamed && haveFields[old] == text && wantFields[old] == nil && holders.ours == nil && (holders.others == nil || old == "serviceAccount") {
				found = append(found, append(slices.Clip(path), "f:"+old))
			}
		}
	}
	return found
}

// Renamed returns the managedFields in which what one manager has applied is another's, or nil if there is nothing to change.
func Renamed(live *unstructured.Unstructured, from, to string) (entries []map[string]any) {
	if !AppliedBy(live, from) || AppliedBy(live, to) {
		return nil
	}
	for _, e := range entriesOf(live) {
		if e = maps.Clone(e); e.by(from) && e.applied() {
			e["manager"] = to
		}
		entries = append(entries, e)
	}
	return entries
}
