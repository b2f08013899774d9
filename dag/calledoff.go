package dag

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	stored "github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file tells whether a teardown has been called off, where the walk does not show that.

// describeStep gives each backup within a step the switches of that step.
func describeStep[T client.Object](nodes []node[T], step int, in *link.Setting, at link.Step) link.Description {
	parts := link.Describe(nodes[step].Run, in, at)
	for i, part := range parts {
		if part.IsBackup {
			parts[i].Switches = append(switchesOf(nodes, step), part.Switches...)
		}
	}
	return parts
}

// switchesOf returns the TearDownIf of a step and of all before it, in the order of creation.
func switchesOf[T client.Object](nodes []node[T], step int) (switches link.Switches) {
	isBefore := make([]bool, len(nodes))
	for i, n := range slices.Backward(nodes) {
		isBefore[i] = i == step || slices.ContainsFunc(n.dependents, func(after int) bool { return isBefore[after] })
		if isBefore[i] && n.TearDownIf != nil {
			switches = append(switches, func(obj client.Object) bool { return n.TearDownIf(obj.(T)) })
		}
	}
	slices.Reverse(switches)
	return switches
}

// noteSwitch lets a set ask the TearDownIf of a step again, about the server's copy, before it deletes data.
func (w *walk[T]) noteSwitch(step int) {
	pass := link.PassOf(w.req)
	if pass == nil {
		return
	}
	asked, err := w.objectWith(w.states[step].forward.tree)
	isCalledOff := func(newest client.Object) bool {
		obj := asked.DeepCopyObject().(T)
		pass.CarryEdits(obj, newest)
		return err != nil || !w.nodes[step].TearDownIf(obj)
	}
	object.Remember(pass.Scratch(), func(all *link.CallOffs) { all.Switches = append(all.Switches, isCalledOff) })
}

// describeAsCalled adds a problem to a backup whose TearDownIf is hidden from the graph around it. While that holds
// the step back, nobody would learn of a call-off, and the next teardown would go without its backup.
func (g *Graph[T]) describeAsCalled(in *link.Setting, at link.Step) link.Description {
	parts := g.describe(in, at)
	for i, part := range parts {
		if at.IsOwnCode && at.MayBeHeldBack && part.IsBackup && len(part.Switches) > 0 {
			parts[i].Problems = append(part.Problems, fmt.Errorf("dag.Step.BeforeDelete: its TearDownIf is in a graph that the step %q calls from a function or type of yours, "+
				"where a call-off could be missed: make that graph the step's Run, or move the TearDownIf to that step", at.Path[1:]))
		}
	}
	return parts
}

// repeatCalledOff sees to it that a backup which is no longer torn down runs again, also if this walk has not reached it.
func (w *walk[T]) repeatCalledOff(ctx context.Context) error {
	pass := link.PassOf(w.req)
	if pass == nil {
		return nil
	}
	backups := pass.Ledger().BeforeDelete
	for i, n := range w.nodes {
		s := &w.states[i]
		hasRun := s.result != nil && !s.result.unstarted
		if s.tornDown || hasRun && n.BeforeDelete == nil {
			continue // a nested graph that has run has seen to its own
		}
		for path, progress := range backups {
			isWithin := strings.HasPrefix(path+"/", w.place.Below(n.Name).Path+"/")
			if progress != stored.Finished || !isWithin || !hasRun && !w.isCalledOff(ctx, i, path) {
				continue
			}
			if err := pass.EditLedger(ctx, w.req.Object, func(l *stored.Ledger, _ bool) error { l.RepeatBeforeDelete(path); return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}

// isCalledOff decides for a backup within a step that is held back. That alone is no reason to repeat it, since its data may have gone.
func (w *walk[T]) isCalledOff(ctx context.Context, step int, path string) bool {
	switches := switchesOf(w.nodes, step)
	parts := describeStep(w.nodes, step, link.PassOf(w.req).Setting(), w.place.Below(w.nodes[step].Name))
	if i := slices.IndexFunc(parts, func(part link.Part) bool { return part.IsBackup && part.Step == path }); i >= 0 {
		switches = parts[i].Switches
	} else if len(switches) == 0 {
		return false // it is hidden in the author's function, which has called its Delete
	}
	obj, err := w.objectWith(w.ledger.whole())
	if err != nil {
		return true
	}
	isOn, _ := switches.AnyOn(ctx, obj) // one that panics is logged, and a backup too many is better than one too few
	return !isOn
}
