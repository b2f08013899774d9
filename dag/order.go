package dag

import (
	"context"
	"slices"

	"github.com/ctrlkit/ctrlkit/internal/link"
)

// This file tells the sets of children where they stand among the steps whose cleanup may need them.

type order struct {
	// precedes, follows and precedesData are those of link.Order, within this graph.
	precedes, follows, precedesData bool
	// listsData is set if one of the step's sets does, and isOwnCode if its Run is the author's.
	listsData, isOwnCode bool
	// idleSets are those of the step's sets after which no cleanup of a step's own comes: that may be a backup, which needs their data.
	idleSets []string
}

// ordersIn works out which steps come before, and which after, one that has cleanup of its own.
func (g *Graph[T]) ordersIn(in *link.Setting) []order {
	if known := g.orders.Load(); known != nil {
		return *known
	}
	orders, cleansUp := make([]order, len(g.nodes)), make([]bool, len(g.nodes))
	for i, n := range g.nodes {
		for _, part := range link.Describe(n.Run, in, link.Step{}) {
			orders[i].listsData = orders[i].listsData || part.ListsData
			orders[i].isOwnCode = orders[i].isOwnCode || part.MayHideSets && part.Step == ""
			if part.Set != "" {
				orders[i].idleSets = append(orders[i].idleSets, part.Set)
			} else if part.Cleanup != "" {
				cleansUp[i], orders[i].idleSets = true, nil
			}
		}
		orders[i].follows = slices.ContainsFunc(n.dependencies, func(before int) bool { return cleansUp[before] || orders[before].follows })
	}
	for i, n := range slices.Backward(g.nodes) {
		orders[i].precedes = slices.ContainsFunc(n.dependents, func(after int) bool { return cleansUp[after] || orders[after].precedes })
		orders[i].precedesData = slices.ContainsFunc(n.dependents, func(after int) bool { return orders[after].listsData || orders[after].precedesData })
		if orders[i].precedes {
			orders[i].idleSets = nil
		}
	}
	g.orders.Store(&orders)
	return orders
}

// placeOf returns where a step runs in this walk.
func (w *walk[T]) placeOf(step int) link.Step {
	place := w.place.Below(w.nodes[step].Name)
	place.IsEarly = place.IsEarly || w.place.Precedes && w.states[step].tornDown && !w.deleting
	place.Precedes, place.Follows = place.Precedes || w.orders[step].precedes, place.Follows || w.orders[step].follows
	place.PrecedesData, place.IsOwnCode = place.PrecedesData || w.orders[step].precedesData, w.orders[step].isOwnCode
	place.MayBeHeldBack = place.MayBeHeldBack || len(w.nodes[step].dependencies) > 0
	place.EarlierGoes = place.EarlierGoes || slices.ContainsFunc(w.nodes[step].dependencies, func(i int) bool { return w.states[i].tornDown })
	place.LaterDataWaits = place.LaterDataWaits || w.states[step].laterDataWaits
	return place
}

// noteTornDown names the idle sets of a step and of all after it, before any of them has Delete.
func (w *walk[T]) noteTornDown(first int) {
	pass := link.PassOf(w.req)
	if pass == nil || len(pass.Setting().Remote) < 2 || w.place.Precedes {
		return
	}
	goes := make([]bool, len(w.nodes))
	for i, n := range w.nodes {
		if goes[i] = i == first || slices.ContainsFunc(n.dependencies, func(before int) bool { return goes[before] }); goes[i] {
			link.NoteTornDown(pass, w.orders[i].idleSets...)
		}
	}
}

// handOnPrunings goes by the order of the steps, and not of their calls: a teardown in a nested graph is over before a later step begins.
func (w *walk[T]) handOnPrunings(ctx context.Context) {
	pass := link.PassOf(w.req)
	if pass == nil {
		return
	}
	var all link.Prunings
	for _, s := range w.states {
		if s.result != nil && !s.tornDown {
			all.Add(false, s.result.prunings...)
		}
	}
	for _, s := range slices.Backward(w.states) {
		if s.result != nil && s.tornDown {
			all.Add(true, s.result.prunings...)
		}
	}
	link.PruningsOf(ctx, pass).Add(w.deleting, all.InOrder()...)
}
