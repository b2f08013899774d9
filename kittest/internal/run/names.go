package run

import (
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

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
	return compare.HideUIDs(name)
}

// A namer gives a request or an object the same name in every run.
type namer struct {
	varying compare.Names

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
	r.Name = n.varying.Hide(stableName(r.Name, n.prefixes[r.Resource]...))
	r.Namespace = n.varying.Hide(stableName(r.Namespace, n.prefixes["namespaces"]...))
	return r
}

func (n *namer) target(r wire.Request) string {
	if r = n.stable(r); r.DryRun {
		return r.Target() + " dry-run"
	}
	return r.Target()
}

// place returns the namespace and name of obj, which is one of all.
func (n *namer) place(obj *unstructured.Unstructured, all []unstructured.Unstructured) (namespace, name string) {
	namespace = obj.GetNamespace()
	for _, other := range all {
		if other.GetKind() == "Namespace" && other.GetName() == obj.GetNamespace() {
			namespace = stableName(namespace, other.GetGenerateName())
		}
	}
	return n.varying.Hide(namespace), n.varying.Hide(stableName(obj.GetName(), obj.GetGenerateName()))
}

func (n *namer) key(obj *unstructured.Unstructured, all []unstructured.Unstructured) string {
	return obj.GroupVersionKind().GroupKind().String() + " " + path.Join(n.place(obj, all))
}
