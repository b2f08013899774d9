package apply

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Matches reports whether live is still what applying the sealed body under
// manager made it, so that no write is needed.
//
// The digest tells whether the body changed. The server's managedFields tell
// whether live did: whoever changes or removes a field takes it from its manager.
// Comparing values instead would take defaults, respelled quantities and the work
// of admission webhooks for drift; it is the fallback for a fake client, whose
// objects have neither managedFields nor a UID.
func Matches(body, live *unstructured.Unstructured, manager string) bool {
	if digest := digestOf(body); digest == "" || digest != digestOf(live) {
		return false
	}
	if isSecret(body) && !sameSecretData(body, live) {
		return false
	}
	m := matcher{entries: entriesOf(live), sameVersion: body.Object["apiVersion"] == live.Object["apiVersion"]}
	if len(m.entries) == 0 {
		// An object that has lost its managedFields needs them back, or what is dropped later would stay.
		return live.GetUID() == "" && (!m.sameVersion || contains(body.Object, live.Object))
	}
	var owned fieldSet
	for _, e := range m.entries {
		if e.by(manager) && (owned == nil || e.applied()) {
			owned = e.fields()
		}
	}
	m.path = make([]string, 0, 16)
	for name, want := range body.Object {
		if name != "apiVersion" && !m.field(name, want, live.Object[name], owned) {
			return false
		}
	}
	return true
}

func sameSecretData(body, live *unstructured.Unstructured) bool {
	want, _ := body.Object["data"].(map[string]any)
	have, _ := live.Object["data"].(map[string]any)
	for key, value := range want {
		if stored, ok := have[key]; !ok || stored != value && (stored != nil || value != "") {
			return false
		}
	}
	return true
}

type matcher struct {
	entries     []entry
	sameVersion bool     // else the live values have another shape, and say nothing
	path        []string // fieldSet keys down to the value at hand
}

func (m *matcher) field(name string, want, have any, parent fieldSet) bool {
	owned, _ := parent["f:"+name].(fieldSet)
	switch want.(type) {
	case nil:
		return true
	case map[string]any, []any:
		return m.descend("f:"+name, want, have, owned)
	default:
		return owned != nil || equal(want, have)
	}
}

func (m *matcher) descend(step string, want, have any, owned fieldSet) bool {
	m.path = append(m.path, step)
	defer func() { m.path = m.path[:len(m.path)-1] }()
	switch want := want.(type) {
	case map[string]any:
		return m.object(want, have, owned)
	case []any:
		return m.list(want, have, owned)
	default:
		return true
	}
}

func (m *matcher) object(want map[string]any, have any, owned fieldSet) bool {
	switch {
	case owned == nil && !claimsNothing(want):
		return equal(want, have)
	case owned != nil && len(owned) == 0:
		return !m.sameVersion || contains(want, have) || m.isOursWhole(have)
	}
	fields, _ := have.(map[string]any)
	for name, value := range want {
		if !m.field(name, value, fields[name], owned) {
			return false
		}
	}
	return true
}

func (m *matcher) list(want []any, have any, owned fieldSet) bool {
	items, _ := have.([]any)
	switch {
	case owned == nil && len(want) == 0:
		return len(items) == 0 || !m.ownedWhole()
	case owned == nil:
		return equal(want, have)
	case len(owned) == 0:
		return !m.sameVersion || len(items) >= len(want) || m.isOursWhole(have)
	}
	wanted, last := elementsFor(want, owned), -1
	lastWanted, stored := positions(wanted), positions(elementsFor(items, owned))
	for i, e := range wanted {
		if e.name == "" {
			if !slices.ContainsFunc(items, func(item any) bool { return equal(want[i], item) }) {
				return false
			}
			continue
		}
		if again := lastWanted[e.name]; again != i && !isVoid(strings.TrimPrefix(m.path[len(m.path)-1], "f:"), want[i:again+1]) {
			return false
		} else if again != i || !e.keyed {
			continue
		}
		var item any
		if at, ok := stored[e.name]; ok {
			if at < last {
				return false // order has no owner, but matters to init containers and variables
			}
			item, last = items[at], at
		}
		fields, _ := owned[e.name].(fieldSet)
		if !m.descend(e.name, want[i], item, fields) {
			return false
		}
	}
	return true
}

func positions(elements []element) map[string]int {
	at := make(map[string]int, len(elements))
	for i, e := range elements {
		at[e.name] = i
	}
	return at
}

// isOursWhole is asked about an object or a list that we own, and none of its parts. It
// is either atomic, and then only a webhook can have changed it without taking it from
// us, or all that is left after someone took or removed its parts.
func (m *matcher) isOursWhole(have any) bool {
	return (have == nil || !isZero(have)) && !slices.ContainsFunc(m.entries, func(e entry) bool { return len(m.setOf(e)) > 0 })
}

func (m *matcher) setOf(e entry) fieldSet {
	set := e.fields()
	for _, step := range m.path {
		set, _ = set[step].(fieldSet)
	}
	return set
}

// Differences lists the fields of body that live does not have as they are there.
func Differences(body, live *unstructured.Unstructured) (paths []object.Path) {
	for _, d := range object.Diff(body.Object, live.Object) {
		if !contains(d.Before, d.After) && d.Path[len(d.Path)-1] != DigestAnnotation && d.Path[0] != "apiVersion" {
			paths = append(paths, d.Path)
		}
	}
	return paths
}

// ownedWhole reports whether some manager holds the value at hand as an atom.
func (m *matcher) ownedWhole() bool {
	return slices.ContainsFunc(m.entries, func(e entry) bool {
		set := m.setOf(e)
		return set != nil && len(set) == 0
	})
}

// claimsNothing reports whether value holds only empty lists, which leave no
// trace in managedFields unless they are atomic.
func claimsNothing(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		for _, item := range value {
			if !claimsNothing(item) {
				return false
			}
		}
		return len(value) > 0
	default:
		return false
	}
}
