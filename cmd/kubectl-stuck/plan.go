package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// plan is what a release gives up.
type plan struct {
	nodes []*node
	// These count over all objects, also those beyond the limit.
	externals, sets, unknown int
	lifted                   sets.Set[ledger.Ref]

	chosen sets.Set[ledger.Ref]
	// stays says for each used object whether a user that is not released keeps its hold.
	stays map[ledger.Ref]bool
}

// plan returns an error for a release that must not be done.
func (s *survey) plan(ctx context.Context, chosen []*object) (*plan, error) {
	p := &plan{lifted: sets.New[ledger.Ref](), chosen: sets.New[ledger.Ref](), stays: map[ledger.Ref]bool{}}
	for _, o := range chosen {
		p.chosen.Insert(o.ref())
	}
	if err := s.checkWhatStays(ctx, p, chosen); err != nil {
		return nil, err
	}
	giveUp := s.cleanupGivenUp
	if isHold(s.opts.release) {
		giveUp = s.holdGivenUp
	}
	// The ledgers go with the release, so its output is the last record of what is left behind.
	limit := s.opts.limit
	if s.opts.yes {
		limit = 0
	}
	for _, o := range chosen {
		losses, err := giveUp(ctx, p, o)
		if err != nil {
			return nil, err
		}
		n := nodeFor(o)
		n.Children = withMore(limited(losses, limit))
		p.nodes = append(p.nodes, n)
	}
	for i, o := range chosen {
		going := []string{s.opts.release}
		if p.lifted.Has(o.ref()) {
			going = append(going, o.holdOf(s.opts.release))
		}
		p.nodes[i].Text += fate(o, going)
	}
	p.nodes = withMore(limited(p.nodes, limit))
	return p, ctx.Err()
}

// checkWhatStays refuses beforehand what Release would refuse half-way: to take a hold off while a neighbour that stays may need it.
func (s *survey) checkWhatStays(ctx context.Context, p *plan, chosen []*object) error {
	namespaces, holdsAny := sets.New[string](), false
	for _, o := range chosen {
		l, _, _ := o.ledger(s.opts.release)
		namespaces, holdsAny = namespaces.Insert(o.Namespace), holdsAny || len(l.MayHold()) > 0
		if user := s.liveUserOf(ctx, p, o); user != nil && !isHold(s.opts.release) {
			return fmt.Errorf("%s would lose its cleanup and still be stuck, since %s uses it: delete that first, or name the objects to release", o.ref(), user.ref())
		}
	}
	if !holdsAny {
		return nil
	}
	all := s.index.list(ctx, "", s.kind)[0]
	if !all.covers("") {
		return fmt.Errorf("the holds that would come off may be needed by %s in other namespaces: release them as a user who can list those in all", s.kind)
	}
	for _, o := range all.unknownUsers[chosen[0].holdOf(s.opts.release)] {
		if namespaces.Has(o.Namespace) && !p.chosen.Has(o.ref()) {
			return fmt.Errorf("%s stays, and has no ledger to tell whether it needs the holds that would come off: release it too, or let its operator give it one", o.ref())
		}
	}
	return nil
}

// liveUserOf returns a user that would go on holding a terminating object, or nil.
func (s *survey) liveUserOf(ctx context.Context, p *plan, o *object) *object {
	for _, hold := range uses.HoldsOn(o) {
		for _, user := range s.holdersOf(ctx, o, hold).users {
			if o.terminating() && !user.terminating() && !p.chosen.Has(user.ref()) {
				return user
			}
		}
	}
	return nil
}

// fate says what becomes of an object without some finalizers.
func fate(o *object, going []string) string {
	others := slices.DeleteFunc(o.finalizers(), func(name string) bool { return slices.Contains(going, name) })
	switch {
	case !o.terminating():
		return " stays, since it is not being deleted"
	case len(others) > 0:
		return " still waits for " + strings.Join(others, ", ")
	case o.kind.is(namespaceKind):
		return " goes once it is empty"
	}
	return " goes, and the garbage collector deletes what it owns"
}

func (s *survey) cleanupGivenUp(ctx context.Context, p *plan, o *object) (losses []*node, err error) {
	lose := func(t nodeType, format string, args ...any) *node {
		losses = append(losses, &node{Type: t, Text: fmt.Sprintf(format, args...)})
		return losses[len(losses)-1]
	}
	l, found, unreadable := o.ledger(s.opts.release)
	switch {
	case unreadable != nil:
		p.unknown++
		lose(typeNote, "its ledger cannot be read: whatever its controller has made is left behind, and its holds stay")
	case !found:
		p.unknown++
		lose(typeNote, "it has no ledger to tell what is lost: whatever its controller would clean up is left behind")
	case l.Unstarted:
		lose(typeNote, "its controller has nothing to clean up for it")
	default:
		lose(typeNote, "its controller's cleanup does not run, nor any last step such as a backup")
	}
	for _, step := range slices.Sorted(maps.Keys(l.Creates)) {
		p.externals++
		resource := "its external resource"
		if strings.Trim(step, "/") != "" { // only a graph has steps
			resource = "the external resource of the step " + step
		}
		n := lose(typeExternal, "%s is left behind", resource)
		uids := string(o.UID)
		if l.FormerUID != "" {
			uids += " or " + string(l.FormerUID)
		}
		n.advise("It stays at its provider, where it may bear the UID " + uids + ". Remove it there only if it is no longer wanted.")
	}
	for _, name := range slices.Sorted(maps.Keys(l.Sets)) {
		p.sets++
		set, fate := l.Sets[name], "those that it does not own are left behind"
		if set.Server != "" {
			fate = "they are left behind, in the cluster " + set.Server
		}
		label := string(o.UID)
		if l.RestoredFrom != "" {
			label += " or " + string(l.RestoredFrom)
		}
		lose(typeSet, "the children of the set %q (%s) are not taken down: %s", name, strings.Join(set.Kinds, ", "), fate).
			advise(fmt.Sprintf("Find them by the label %s=%s.", child.UIDLabel, label))
	}
	for _, used := range l.MayHold() {
		// Release would take the kind for uninstalled, and drop the only record of the hold.
		if s.isSilent(used.GroupKind().Group) && len(s.kindsWhere(func(k *kind) bool { return k.is(used.GroupKind()) })) == 0 {
			return nil, fmt.Errorf("%s holds %s, whose API does not answer: bring that back or remove its APIService, and then release", o.ref(), used)
		}
		if s.holdStays(ctx, p, used, o.holdOf(s.opts.release)) {
			lose(typeHold, "its hold on %s stays, for a user that is not released", used)
		} else {
			p.lifted.Insert(used)
			lose(typeHold, "its hold on %s comes off, so that can be deleted, or goes now if it has been", used)
		}
	}
	return losses, nil
}

func (s *survey) holdStays(ctx context.Context, p *plan, used ledger.Ref, hold string) bool {
	if _, known := p.stays[used]; !known {
		claims := s.index.list(ctx, "", s.kind)[0].claims[used]
		p.stays[used] = slices.ContainsFunc(claims, func(c claim) bool { return c.hold == hold && !p.chosen.Has(c.user.ref()) })
	}
	return p.stays[used]
}

// holdGivenUp lets only a hold go that no ledger stands behind.
func (s *survey) holdGivenUp(ctx context.Context, _ *plan, o *object) ([]*node, error) {
	switch h := s.holdersOf(ctx, o, s.opts.release); {
	case len(h.users) > 0:
		return nil, fmt.Errorf("%s is still used by %s, whose cleanup may need it: delete or release its users, and the hold comes off too", o.ref(), h.users[0].ref())
	case !h.complete:
		return nil, fmt.Errorf("%s may still be in use, since its users could not all be listed: release it as a user who can list them in all namespaces, once every API answers", o.ref())
	case h.unknown > 0:
		return []*node{{Type: typeHold, Text: count(h.unknown, "object has", "objects have") + " no ledger and may use it, and may fail to clean up without it"}}, nil
	}
	return []*node{{Type: typeHold, Text: "no ledger names it as used"}}, nil
}

// totals is a sentence with a space before it, or empty.
func (p *plan) totals() string {
	var parts []string
	for _, total := range []struct {
		n            int
		one, several string
	}{
		{p.externals, "external resource", "external resources"},
		{p.sets, "set of children", "sets of children"},
		{len(p.lifted), "hold", "holds"},
		{p.unknown, "cleanup of which no ledger tells", "cleanups of which no ledger tells"},
	} {
		if total.n > 0 {
			parts = append(parts, count(total.n, total.one, total.several))
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return " That gives up " + strings.Join(parts, ", ") + "."
}
