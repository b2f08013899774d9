package kittest

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// state is what runs are compared by: for each name, a sorted description of
// the objects that have it. There are several only if the name is generated.
type state map[string][]string

func stateOf(objects []unstructured.Unstructured) state {
	s := state{}
	for _, obj := range objects {
		name := stableName(obj.GetName(), obj.GetGenerateName())
		key := obj.GroupVersionKind().GroupKind().String() + " " + path.Join(stableNamespace(obj.GetNamespace(), objects), name)
		s[key] = append(s[key], describe(&obj))
		slices.Sort(s[key])
	}
	return s
}

func stableNamespace(namespace string, objects []unstructured.Unstructured) string {
	for _, obj := range objects {
		if obj.GetKind() == "Namespace" && obj.GetName() == namespace {
			return stableName(namespace, obj.GetGenerateName())
		}
	}
	return namespace
}

func describe(obj *unstructured.Unstructured) string {
	parts := []string{"present"}
	if obj.GetDeletionTimestamp() != nil {
		parts[0] = "terminating"
	}
	if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
		parts = append(parts, fmt.Sprintf("finalizers %v", slices.Sorted(slices.Values(finalizers))))
	}
	var statuses []string
	conditions, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
	for _, condition := range conditions {
		if fields, ok := condition.(map[string]any); ok {
			statuses = append(statuses, fmt.Sprintf("%v=%v", fields["type"], fields["status"]))
		}
	}
	slices.Sort(statuses)
	return strings.Join(append(parts, statuses...), ", ")
}

func (s state) differenceFrom(clean state) string {
	all := maps.Clone(s)
	maps.Copy(all, clean)
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if !slices.Equal(s[key], clean[key]) {
			fmt.Fprintf(&b, "  %s\n    clean run: %s\n    this run:  %s\n", key, summarize(clean[key]), summarize(s[key]))
		}
	}
	return b.String()
}

func summarize(descriptions []string) string {
	switch len(descriptions) {
	case 0:
		return "absent"
	case 1:
		return descriptions[0]
	}
	return fmt.Sprintf("%d objects: %s", len(descriptions), strings.Join(slices.Compact(slices.Clone(descriptions)), "; "))
}

var uidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// stableName hides the parts of a name that differ between runs: a UID, and
// what the server added to one of the generateName prefixes.
func stableName(name string, prefixes ...string) string {
	const longestPrefix, suffix = 58, 5
	for _, prefix := range prefixes {
		prefix = prefix[:min(len(prefix), longestPrefix)]
		if prefix != "" && len(name) == len(prefix)+suffix && strings.HasPrefix(name, prefix) {
			name = prefix + "?????"
		}
	}
	return uidPattern.ReplaceAllString(name, "UID")
}

// A namer gives a request the same name in every run.
type namer struct {
	mu       sync.Mutex
	prefixes map[string][]string // by resource
}

func (n *namer) learn(r wire.Request) {
	prefix := r.GenerateName()
	n.mu.Lock()
	defer n.mu.Unlock()
	if prefix == "" || slices.Contains(n.prefixes[r.Resource], prefix) {
		return
	}
	if n.prefixes == nil {
		n.prefixes = map[string][]string{}
	}
	n.prefixes[r.Resource] = append(n.prefixes[r.Resource], prefix)
}

func (n *namer) stable(r wire.Request) wire.Request {
	if prefix := r.GenerateName(); prefix != "" {
		r.Name = prefix + "?????"
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	r.Name = stableName(r.Name, n.prefixes[r.Resource]...)
	r.Namespace = stableName(r.Namespace, n.prefixes["namespaces"]...)
	return r
}

func (n *namer) target(r wire.Request) string {
	if r = n.stable(r); r.DryRun {
		return r.Target() + " dry-run"
	}
	return r.Target()
}
