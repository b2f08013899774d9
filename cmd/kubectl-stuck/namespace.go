package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// namespaceNodes explains what keeps a namespace, apart from the finalizers in its metadata.
func (s *survey) namespaceNodes(ctx context.Context, namespace *object, st status) []*node {
	var left []*object
	complete := true
	for _, l := range s.index.list(ctx, namespace.Name, s.kindsWhere(func(k *kind) bool { return k.resource.Namespaced })...) {
		left, complete = append(left, l.in(namespace.Name)...), complete && l.covers(namespace.Name)
	}
	st.conditions = slices.DeleteFunc(st.conditions, func(c condition) bool {
		sumsUpTheTree := c.Type == string(corev1.NamespaceContentRemaining) || c.Type == string(corev1.NamespaceFinalizersRemaining)
		return c.Status != string(corev1.ConditionTrue) || sumsUpTheTree && complete && len(left) > 0
	})
	causes := s.contentNodes(ctx, left, "The namespace controller has yet to delete it. It may wait for Pods to go first; a refusal shows in the conditions above.")
	causes = append(causes, s.silentAPINodes(ctx)...)
	for _, name := range st.specFinalizers {
		if name != string(corev1.FinalizerKubernetes) {
			n := &node{Type: typeFinalizer, Finalizer: name, Text: "finalizer " + name + ", in the spec"}
			causes = append(causes, n.blame(causeFinalizer, "its controller has not taken it off").advise("Check that this controller runs, and read its log."))
		}
	}
	switch n := (&node{Type: typeNote}); {
	case len(causes) > 0:
	case len(left) > 0:
		n.Text = "what is left in it is shown above"
		causes = append(causes, n)
	case !complete:
		n.Cause, n.Text = causeUnlisted, "nothing is left in it, among the kinds that could be listed"
		causes = append(causes, n.advise("See to the kinds that are named at the end."))
	case len(namespace.Finalizers) == 0:
		n.Cause, n.Text = causeKubernetes, "nothing is left in it, and the namespace controller has yet to notice"
		causes = append(causes, n.advise(checkCollector))
	}
	return append(s.conditionNodes(st), causes...)
}

// contentNodes explains what is left of a namespace or a CRD.
func (s *survey) contentNodes(ctx context.Context, left []*object, ifNotDeleted string) []*node {
	nodes := s.objectNodes(ctx, left, true)
	adviseCauses(nodes, causeNotDeleted, func(n *node) { n.advise(ifNotDeleted) })
	adviseCauses(nodes, causeCycle, func(n *node) {
		n.advise("None can go first. Take away the owner reference or the use by which it waits for what contains it:", s.command("edit", n.object))
	})
	return nodes
}
