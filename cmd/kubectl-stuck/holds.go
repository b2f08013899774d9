package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// holders is who keeps a hold on an object.
type holders struct {
	users []*object
	// unknown counts the objects of the same controller that have no ledger to tell whether they are users.
	unknown int
	// complete is unset if users may be out of sight.
	complete bool
}

// holdersOf looks in all namespaces, for the kinds that fit the name of the hold.
func (s *survey) holdersOf(ctx context.Context, used *object, hold string) holders {
	withoutHash := func(hold string) string { return hold[:max(strings.LastIndex(hold, "-"), 0)] }
	kinds := s.kindsWhere(func(k *kind) bool {
		return withoutHash(uses.HoldNames(k.gvk.GroupKind(), []string{""})[0]) == withoutHash(hold)
	})
	h := holders{complete: len(kinds) > 0 || len(s.silent) == 0}
	for _, l := range s.index.list(ctx, "", kinds...) {
		for _, c := range l.claims[used.ref()] {
			// While a finalizer is being renamed, its claims are kept by the hold of the former name.
			if c.hold == hold || !used.has(c.hold) {
				h.users = append(h.users, c.user)
			}
		}
		h.unknown, h.complete = h.unknown+len(l.unknownUsers[hold]), h.complete && l.covers("")
	}
	h.users = slices.Compact(h.users)
	return h
}

func (s *survey) explainHold(ctx context.Context, n *node, used *object) {
	switch h := s.holdersOf(ctx, used, n.Finalizer); {
	case len(h.users) > 0:
		n.Text += ": it is in use by"
		n.Children = s.objectNodes(ctx, h.users, false)
		adviseCauses(n.Children, causeNotDeleted, func(user *node) {
			user.advise("Make it stop using " + used.ref().String() + ". Or delete it, which also destroys what it stands for.")
		})
		adviseCauses(n.Children, causeCycle, func(user *node) { s.adviseOnCycleOfHolds(user, used) })
	case !h.complete:
		n.blame(causeUnlisted, "its users could not all be listed").advise("Ask as a user who can list them in all namespaces, once every API answers.")
		if note := used.Annotations[n.Finalizer]; strings.HasPrefix(note, "used by ") {
			n.Children = []*node{{Type: typeNote, Text: "its operator last noted that it is " + note}}
		}
	case h.unknown > 0:
		n.blame(causeHold, fmt.Sprintf("no ledger names it, but %s no ledger and may use it", count(h.unknown, "object has", "objects have"))).
			advise("Start their operator, which gives them ledgers.").
			advise("If it has gone for good, see what it costs to take the hold off:", s.command("stuck", used, "--release", n.Finalizer))
	default:
		n.blame(causeHold, "no ledger names it, so this hold is left over").
			advise("Start the operator that added it, which takes it off.").
			advise("If that has gone for good, see what it costs to take the hold off:", s.command("stuck", used, "--release", n.Finalizer))
	}
}

// adviseOnCycleOfHolds names the finalizer whose release breaks the cycle.
func (s *survey) adviseOnCycleOfHolds(n *node, used *object) {
	for _, name := range n.object.finalizers() {
		if l, _, _ := n.object.ledger(name); slices.ContainsFunc(l.Uses, func(c ledger.Claim) bool { return c.Ref == used.ref() }) {
			n.advise("None can go first. See what it costs to skip the cleanup of one:", s.command("stuck", n.object, "--release", name))
		}
	}
}
