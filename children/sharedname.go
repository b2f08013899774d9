package children

import (
	"context"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/controller"
)

// remember notes which children this pass has asked for.
func (in *inventory) remember(ctx context.Context, wanted map[childKey]bool) {
	pass := controller.ReconcileIDFromContext(ctx)
	for key := range wanted {
		if known, ok := in.memory.records[key]; ok {
			known.wantedIn = pass
			in.memory.records[key] = known
		}
	}
}

// checkSoleUser stops two sets of one name, which would prune each other's
// children for ever. A set has no identity, so the sign is that this one would
// prune what was desired earlier in the same pass.
func (in *inventory) checkSoleUser(ctx context.Context, wanted map[childKey]bool, incomplete bool) error {
	if pass := controller.ReconcileIDFromContext(ctx); pass != "" && !incomplete {
		for key, known := range in.memory.records {
			if known.wantedIn == pass && !wanted[key] && in.kinds[key.kind] != nil {
				in.memory.nameShared = true
			}
		}
	}
	if in.memory.nameShared {
		return fmt.Errorf("two sets are named %q, and would prune each other's children: give each its own Name", in.family.set)
	}
	return nil
}
