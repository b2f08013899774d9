package dag

import (
	"context"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	stored "github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
)

// This file tells whether a BeforeDelete is being torn down when the walk has not reached it.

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

// repeatCalledOff sees to it that a backup which is no longer torn down runs again, also if this walk has not reached it.
func (w *walk[T]) repeatCalledOff(ctx context.Context) error {
	pass := link.PassOf(w.req)
	if pass == nil {
		return nil
	}
	var backups map[string]stored.Progress
	isRead := false
	for i, n := range w.nodes {
		s := &w.states[i]
		hasRun := s.result != nil && !s.result.unstarted
		if s.tornDown || hasRun && n.BeforeDelete == nil {
			continue // a nested graph that has run has seen to its own
		}
		if !isRead {
			backups, isRead = pass.Ledger().BeforeDelete, true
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
		return false // it is hidden in the author's function, and so is its TearDownIf
	}
	obj, err := w.objectWith(w.ledger.whole())
	if err != nil {
		return true
	}
	isOn, _ := switches.AnyOn(ctx, obj) // one that panics is logged, and a backup too many is better than one too few
	return !isOn
}
