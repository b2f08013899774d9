package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// maxDepth ends a chain of objects before its indentation outgrows everything else.
const maxDepth = 32

// explain builds the trees.
func (s *survey) explain(ctx context.Context) (*report, error) {
	roots, err := s.roots(ctx)
	if err != nil {
		return nil, err
	}
	r := &report{Items: s.objectNodes(ctx, roots, true)}
	if s.kind == nil {
		for _, version := range s.silent {
			if _, told := s.apiServices[version]; !told {
				r.Items = append(r.Items, s.silentAPINode(ctx, version))
			}
		}
	}
	r.Unlisted = s.unlisted()
	switch {
	case len(roots) > 0:
	case s.kind != nil:
		r.Summary = fmt.Sprintf("No %s are being deleted %s.", s.kind, s.scope())
	case len(r.Unlisted)+len(s.silent) > 0:
		r.Summary = fmt.Sprintf("Nothing that could be listed is being deleted %s.", s.scope())
	default:
		r.Summary = fmt.Sprintf("Nothing is being deleted %s.", s.scope())
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return r, nil
}

// objectNodes explains as many objects as the limit allows. With once, it leaves out those that are shown
// already. That suits a list of contents, where an object that is also a cause of another needs no second line.
func (s *survey) objectNodes(ctx context.Context, objects []*object, once bool) (nodes []*node) {
	more := 0
	for _, o := range inTellingOrder(objects) {
		switch {
		case once && s.shown[o.ref()] && !slices.Contains(s.path, o.ref()):
		case s.opts.limit > 0 && len(nodes) == s.opts.limit:
			more++
		default:
			nodes = append(nodes, s.objectNode(ctx, o))
		}
	}
	return withMore(nodes, more)
}

// inTellingOrder puts one object of each sort before the second of any, so that a thousand with one cause do not
// hide another cause. Among those, the top of a chain goes first, so that the chain is shown as one.
func inTellingOrder(objects []*object) []*object {
	type place struct{ round, rank int }
	places, seen := map[*object]place{}, map[string]int{}
	for _, o := range objects {
		sort := fmt.Sprint(o.kind, o.terminating(), o.finalizers())
		p := place{round: seen[sort]}
		switch {
		case o.kind.is(namespaceKind):
		case !o.terminating():
			p.rank = 4
		case !o.waitsForOthers():
			p.rank = 3
		case len(o.OwnerReferences) > 0 || o.usesAny():
			p.rank = 2
		default:
			p.rank = 1
		}
		places[o] = p
		seen[sort]++
	}
	return slices.SortedStableFunc(slices.Values(objects), func(a, b *object) int {
		return cmp.Or(cmp.Compare(places[a].round, places[b].round), cmp.Compare(places[a].rank, places[b].rank))
	})
}

func (o *object) usesAny() bool {
	return slices.ContainsFunc(o.Finalizers, func(name string) bool {
		l, _, _ := o.ledger(name)
		return len(l.Uses) > 0
	})
}

func (s *survey) objectNode(ctx context.Context, o *object) *node {
	n, ref := nodeFor(o), o.ref()
	switch start := slices.Index(s.path, ref); {
	case start >= 0:
		return s.cycleNode(o, start)
	case s.shown[ref]:
		n.Text += ": shown above"
		return n
	case len(s.path) == maxDepth:
		n.Text += ": the chain goes on"
		return n.advise("See the rest:", s.command("stuck", o))
	}
	s.shown[ref] = true
	if !o.terminating() {
		return s.liveNode(o)
	}
	s.path = append(s.path, ref)
	defer func() { s.path = s.path[:len(s.path)-1] }()

	if wait := time.Until(o.DeletionTimestamp.Time); wait > 0 && o.kind.is(podKind) {
		n.Text += ", with " + duration.HumanDuration(wait) + " of its grace period left"
	} else {
		n.Text += ", terminating for " + duration.HumanDuration(max(-wait, 0))
	}
	st := s.readStatus(ctx, o)
	if o.kind.is(namespaceKind) {
		n.Children = s.namespaceNodes(ctx, o, st)
	} else {
		n.Children = s.conditionNodes(st)
	}
	names, more := limited(o.finalizers(), s.opts.limit)
	for _, name := range names {
		n.Children = append(n.Children, s.finalizerNode(ctx, o, name, st))
	}
	n.Children = withMore(n.Children, more)
	if len(names) == 0 && !o.kind.is(namespaceKind) {
		n.Children = append(n.Children, s.noFinalizerNode(o))
	}
	return n
}

// liveNode is for an object that is not being deleted: one that was named, or one that another waits for.
func (s *survey) liveNode(o *object) *node {
	n := nodeFor(o)
	n.Text += " is not being deleted"
	if len(s.path) == 0 {
		names, more := limited(o.finalizers(), s.opts.limit)
		for _, name := range names {
			n.Children = append(n.Children, finalizerLine(o, name))
		}
		n.Children = withMore(n.Children, more)
		return n
	}
	n.Cause = causeNotDeleted
	return n
}

// cycleNode ends a path that has come back to o.
func (s *survey) cycleNode(o *object, start int) *node {
	var names []string
	for _, ref := range append(slices.Clone(s.path[start:]), o.ref()) {
		names = append(names, ref.String())
	}
	n := nodeFor(o)
	n.Cause, n.Text = causeCycle, "a cycle: "+strings.Join(names, " waits for ")
	return n
}

func (s *survey) noFinalizerNode(o *object) *node {
	n := &node{Type: typeNote, Cause: causeGracePeriod, Text: "it has no finalizer"}
	if !o.kind.is(podKind) {
		return n.advise("Ask again. If it stays, the last delete was cut off, so repeat it:", s.command("delete", o))
	}
	n.Text += ", and waits for its kubelet to stop its containers"
	return n.advise("If it outlasts its grace period, see to its node. A forced delete can leave it running there, beside its successor.", s.command("get", o, "-o", "wide"))
}

// adviseCauses gives advice to those of the objects under one finalizer that have a cause of their own.
func adviseCauses(nodes []*node, c cause, advise func(*node)) {
	for _, n := range nodes {
		if n.Cause == c {
			advise(n)
		}
	}
}
