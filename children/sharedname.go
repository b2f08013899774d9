package children

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file finds two sets that want one child, and two sets of one name that are hidden in
// the author's functions, where the checks at start cannot see them.

// desires is remembered for one pass: what each set has desired in it.
type desires map[setPlace]map[childKey]bool

type setPlace struct{ set, server string }

func (f family) place() setPlace { return setPlace{f.set, f.Server} }

// checkSoleSet fails each child that another set has desired in this pass. Both would take it over for ever.
func (in *inventory) checkSoleSet(wanted map[childKey]bool) {
	if in.pass == nil {
		return
	}
	var others desires
	object.Remember(in.pass.Scratch(), func(all *desires) {
		others, *all = *all, object.With(*all, in.family.place(), wanted)
	})
	for other, theirs := range others {
		for key := range theirs {
			if wanted[key] && other.set != in.family.set && other.server == in.family.Server {
				in.failed[key] = fmt.Errorf("%s belongs to set %q, and set %q desires it too: desire it in one only", key, other.set, in.family.set)
			}
		}
	}
}

// use is one call of a set.
type use struct {
	pass types.UID
	step string
}

// checkSoleStep stops a set whose name another step has used in the same pass.
func (in *inventory) checkSoleStep(ctx context.Context) error {
	last, now := in.memory.lastUse, use{controller.ReconcileIDFromContext(ctx), link.StepOf(ctx).Path}
	in.memory.lastUse = now
	in.memory.nameShared = in.memory.nameShared || now.pass != "" && last.pass == now.pass && last.step != now.step
	return in.sharedNameError()
}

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
	return in.sharedNameError()
}

func (in *inventory) sharedNameError() error {
	if in.memory.nameShared {
		return fmt.Errorf("two sets are named %q, and would prune each other's children: give each its own Name", in.family.set)
	}
	return nil
}
