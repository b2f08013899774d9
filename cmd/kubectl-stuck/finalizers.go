package main

import (
	"context"
	"slices"
	"strings"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// finalizerLine names a finalizer and who added it.
func finalizerLine(o *object, name string) *node {
	n := &node{Type: typeFinalizer, Finalizer: name, Managers: o.managers[name], Text: "finalizer " + name}
	switch {
	case o.addedByKit(name) && len(n.Managers) == 1: // its manager only repeats the name
		n.Text += ", added by ctrlkit"
	case len(n.Managers) > 0:
		n.Text += ", added by " + strings.Join(n.Managers, " and ")
	case !isBuiltIn(name):
		n.Text += ", with no record of who added it"
	}
	return n
}

func (s *survey) finalizerNode(ctx context.Context, o *object, name string, st status) *node {
	n := finalizerLine(o, name)
	switch {
	case isHold(name):
		s.explainHold(ctx, n, o)
	case isBuiltIn(name):
		s.explainBuiltIn(ctx, n, o)
	default:
		s.explainController(n, o, st)
	}
	return n
}

func isHold(finalizer string) bool { return strings.HasPrefix(finalizer, ledger.HoldPrefix) }

// explainController judges an operator's finalizer. Only ctrlkit's conditions have a known meaning.
func (s *survey) explainController(n *node, o *object, st status) {
	_, hasLedger, unreadable := o.ledger(n.Finalizer)
	paused := slices.ContainsFunc(st.conditions, func(c condition) bool { return c.Type == "Paused" && c.Status == "True" })
	answered := slices.ContainsFunc(st.conditions, func(c condition) bool { return c.current })
	switch {
	case unreadable != nil:
		n.blame(causeBadLedger, "its ledger is damaged, or of a later release").advise("Update this plugin first. If its controller cannot read it either, that does nothing while " + unreadable.Error() + ".")
		return
	case !o.addedByKit(n.Finalizer) && !hasLedger:
		n.blame(causeFinalizer, "its controller has not taken it off").advise("Check that this controller runs, and read its log.")
	case len(uses.HoldsOn(o)) > 0:
		n.Text += ": its cleanup waits until the users have gone"
		return
	case paused:
		n.blame(causePaused, "its controller is paused for this object").advise("Resume it, and its cleanup runs.")
		return
	case len(slices.DeleteFunc(o.finalizers(), func(name string) bool { return !o.addedByKit(name) })) > 1:
		n.blame(causeFinalizer, "it is one of several controllers, any of which the conditions may be from").advise("Check that this one runs, and read its log.")
	case st.says("DeleteFailed"):
		n.blame(causeDeleteFailed, "its cleanup fails").advise("Remove the cause that the condition names. Its operator then tries again, if it still runs.")
	case st.says("Deleting"):
		n.blame(causeDeleting, "its cleanup has begun, and waits").advise("Look at what the condition names, and check that its operator still runs.")
	case answered && !st.says("InUse"): // with no hold left, a running controller would have replaced that reason
		n.blame(causeFinalizer, "its controller has seen the deletion").advise("Do as the condition says, and read the operator's log.")
	case len(st.conditions) > 0:
		n.blame(causeNoController, "no controller has reported on its cleanup").advise("Start its operator, which then cleans up. If that runs, its first Delete may not have returned; or check its lease, namespaces and shard.")
	default:
		n.blame(causeFinalizer, "no condition says why it is still there").advise("Check that its operator runs, and read its log and the object's events.")
	}
	n.advise("If the operator has gone for good, see what it costs to skip the cleanup:", s.command("stuck", o, "--release", n.Finalizer))
}
