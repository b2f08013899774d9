package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// MaxKinds bounds the kinds of children in a ledger, each of which may cost a watch.
const MaxKinds = 256

// Set says where a set may have children. Its slices are never changed in place.
type Set struct {
	// Kinds has each kind once, sorted, at the version that is watched.
	Kinds []string `json:"kinds,omitempty"`
	// Server is the address of their cluster, unless that is the parent's.
	Server string `json:"server,omitempty"`
	// GivenUp names the clusters in which it has left children behind.
	GivenUp []string `json:"givenUp,omitempty"`
}

// Equal reports whether two entries are the same.
func (s Set) Equal(other Set) bool {
	return s.Server == other.Server && slices.Equal(s.Kinds, other.Kinds) && slices.Equal(s.GivenUp, other.GivenUp)
}

// SetsAt returns the sets that have their children in one cluster.
func (l Ledger) SetsAt(server string) map[string]Set {
	sets := maps.Clone(l.Sets)
	maps.DeleteFunc(sets, func(_ string, set Set) bool { return set.Server != server })
	return sets
}

// GVKs returns the kinds.
func (s Set) GVKs() (kinds []schema.GroupVersionKind) {
	for _, name := range s.Kinds {
		if kind, ok := ParseKind(name); ok {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// With returns s with further kinds, which replace other versions of themselves. Of two versions among them, the first counts.
func (s Set) With(kinds ...schema.GroupVersionKind) Set {
	if !slices.ContainsFunc(kinds, func(kind schema.GroupVersionKind) bool { return !slices.Contains(s.Kinds, KindName(kind)) }) {
		return s
	}
	var names []string
	seen := map[schema.GroupKind]bool{}
	for _, kind := range slices.Concat(kinds, s.GVKs()) {
		if !seen[kind.GroupKind()] {
			seen[kind.GroupKind()], names = true, append(names, KindName(kind))
		}
	}
	slices.Sort(names)
	s.Kinds = names
	return s
}

// PutSet records a set. One with no kinds has no entry.
func (l *Ledger) PutSet(name string, set Set) {
	if l.Sets == nil {
		l.Sets = map[string]Set{}
	}
	if l.Sets[name] = set; len(set.Kinds) == 0 {
		delete(l.Sets, name)
	}
}

func (l Ledger) checkSets() error {
	kinds := map[string]bool{}
	for _, set := range l.Sets {
		if strings.ContainsFunc(set.Server, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return errors.New("the server of one of its sets is no address")
		}
		for _, kind := range set.Kinds {
			kinds[kind] = true
		}
	}
	if len(kinds) > MaxKinds {
		return fmt.Errorf("its sets have %d kinds of children and the limit is %d", len(kinds), MaxKinds)
	}
	return nil
}

// CheckSetName returns an error if another controller's ledger on obj has a set of that name. Children
// bear only the names of their parent and their set, so the two would prune each other's.
func (b Book) CheckSetName(obj metav1.Object, name string) error {
	for key, text := range obj.GetAnnotations() {
		var s stored
		if !strings.HasPrefix(key, Prefix) || slices.Contains(b.keys, key) || json.Unmarshal([]byte(text), &s) != nil || s.Of.Ref != RefTo(b.kind, obj) {
			continue
		}
		if _, taken := s.Sets[name]; taken {
			return fmt.Errorf("another controller has a set named %q too, as the annotation %s shows, and each would prune the other's children: "+
				"give this one another Name; or, if that controller has gone for good, remove the annotation", name, key)
		}
	}
	return nil
}

// KindName writes a kind as it is stored in clusters, such as "apps/v1/Deployment".
func KindName(gvk schema.GroupVersionKind) string {
	return gvk.GroupVersion().String() + "/" + gvk.Kind
}

var kindName = regexp.MustCompile(`^(?:([a-z0-9][a-z0-9.-]*)/)?([a-z0-9][a-z0-9-]*)/([A-Za-z][\w-]*)$`)

// ParseKind undoes KindName. Whoever can edit an object can edit what is stored there, so it reports whether that is a kind at all.
func ParseKind(name string) (gvk schema.GroupVersionKind, ok bool) {
	if parts := kindName.FindStringSubmatch(name); parts != nil {
		return schema.GroupVersionKind{Group: parts[1], Version: parts[2], Kind: parts[3]}, true
	}
	return gvk, false
}
