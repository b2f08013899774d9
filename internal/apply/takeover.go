package apply

import (
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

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
	changed := false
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
