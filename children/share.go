package children

import (
	"crypto/sha256"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/apply"
)

// maxShared bounds the table of field sets. Dropping it only ends their sharing.
const maxShared = 512

var shared struct {
	sync.Mutex
	sets map[[sha256.Size]byte]map[string]any
}

// shareManagedFields makes cached children point to one copy of equal field sets.
// The drift check needs managedFields, which as maps can outweigh the rest of an
// object, and which are nearly the same for every parent.
func shareManagedFields(obj any) (any, error) {
	if child, ok := obj.(*unstructured.Unstructured); ok {
		metadata, _ := child.Object["metadata"].(map[string]any)
		entries, _ := metadata["managedFields"].([]any)
		for _, entry := range entries {
			entry, _ := entry.(map[string]any)
			fields, _ := entry["fieldsV1"].(map[string]any)
			shareBelow(fields)
		}
	}
	return obj, nil
}

func shareBelow(fields map[string]any) {
	for name, value := range fields {
		switch set, ok := value.(map[string]any); {
		case !ok, name == "f:ownerReferences": // keyed by the parent's UID
		case name == "f:metadata":
			shareBelow(set)
		default:
			fields[name] = share(set)
		}
	}
}

func share(set map[string]any) map[string]any {
	sum := apply.Sum(set)
	shared.Lock()
	defer shared.Unlock()
	if known, ok := shared.sets[sum]; ok {
		return known
	}
	if shared.sets == nil || len(shared.sets) >= maxShared {
		shared.sets = map[[sha256.Size]byte]map[string]any{}
	}
	shared.sets[sum] = set
	return set
}
