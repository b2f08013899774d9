package children

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
)

// childKey names an object. It has no version: all versions serve one object.
type childKey struct {
	kind            schema.GroupKind
	namespace, name string
}

func keyOf(kind schema.GroupKind, obj client.Object) childKey {
	return childKey{kind, obj.GetNamespace(), obj.GetName()}
}

func (k childKey) objectKey() client.ObjectKey {
	return client.ObjectKey{Namespace: k.namespace, Name: k.name}
}

// path is the form that marks store.
func (k childKey) path() string { return child.Path(k.kind, k.objectKey()) }

func (k childKey) String() string {
	if k.namespace == "" {
		return k.kind.Kind + " " + k.name
	}
	return k.kind.Kind + " " + k.namespace + "/" + k.name
}

// sortedKeys keeps messages stable, and with them the parent's status.
func sortedKeys[V any](m map[childKey]V) []childKey {
	return slices.SortedFunc(maps.Keys(m), func(a, b childKey) int {
		return cmp.Or(cmp.Compare(a.kind.Kind, b.kind.Kind), cmp.Compare(a.kind.Group, b.kind.Group),
			cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	})
}

func (k childKey) holdsData() bool { return apply.HoldsData(k.kind) }
func (k childKey) isSecret() bool  { return k.kind == apply.Secret }
