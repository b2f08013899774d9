package main

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	claimProtection  = "kubernetes.io/pvc-protection"
	volumeProtection = "kubernetes.io/pv-protection"
	crdCleanup       = "customresourcecleanup.apiextensions.k8s.io"

	checkCollector = "Ask again. If it stays, read the log of kube-controller-manager."
)

// isBuiltIn reports whether a finalizer has one of the names or domains that Kubernetes keeps for itself.
func isBuiltIn(finalizer string) bool {
	switch finalizer {
	case string(corev1.FinalizerKubernetes), metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents:
		return true
	}
	domain, _, _ := strings.Cut("."+finalizer, "/")
	return strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io")
}

// explainBuiltIn never suggests taking the finalizer off.
func (s *survey) explainBuiltIn(ctx context.Context, n *node, o *object) {
	switch n.Finalizer {
	case metav1.FinalizerDeleteDependents:
		s.explainForeground(ctx, n, o)
	case crdCleanup:
		s.explainCRD(ctx, n, o)
	case metav1.FinalizerOrphanDependents:
		n.blame(causeKubernetes, "the garbage collector has yet to detach its dependents").advise(checkCollector + " Without this finalizer they would be deleted.")
	case claimProtection:
		n.blame(causeKubernetes, "it stays while a Pod uses it").
			advise(`Find the Pods under "Used By". Once they have gone the claim goes, and by its reclaim policy the data too.`, s.command("describe", o))
	case volumeProtection:
		n.blame(causeKubernetes, "it stays while a claim is bound to it").
			advise("Find that claim. Once it is deleted the volume goes, and by its reclaim policy the data too.", s.command("get", o))
	default:
		n.blame(causeKubernetes, "a part of Kubernetes, or a cloud or storage driver, has yet to clean up").
			advise("Read its events, and that controller's log. Without this finalizer, what it guards would be left behind.", s.command("describe", o))
	}
}

func (s *survey) explainForeground(ctx context.Context, n *node, owner *object) {
	var blockers []*object
	complete := true
	for _, l := range s.index.list(ctx, owner.Namespace, s.kindsWhere(func(k *kind) bool { return k.resource.Namespaced || owner.Namespace == "" })...) {
		blockers, complete = append(blockers, l.blockers[owner.UID]...), complete && l.covers(owner.Namespace)
	}
	switch {
	case len(blockers) > 0:
		n.Text += ": it waits for its dependents"
		n.Children = s.objectNodes(ctx, blockers, false)
		adviseCauses(n.Children, causeNotDeleted, func(child *node) { child.advise("The garbage collector has yet to delete it. " + checkCollector) })
		adviseCauses(n.Children, causeCycle, func(child *node) {
			child.advise("Set blockOwnerDeletion to false in its reference to "+owner.ref().String()+", which then goes first:", s.command("edit", child.object))
		})
	case !complete:
		n.blame(causeUnlisted, "no dependent blocks it, among the kinds that could be listed").advise("See to the kinds that are named at the end.")
	default:
		n.blame(causeKubernetes, "no dependent blocks it, and the garbage collector has yet to notice").advise(checkCollector)
		n.Children = s.silentAPINodes(ctx)
	}
}

func (s *survey) explainCRD(ctx context.Context, n *node, crd *object) {
	var left []*object
	complete := true
	for _, l := range s.index.list(ctx, "", s.kindsWhere(func(k *kind) bool { return k.String() == crd.Name })...) {
		left, complete = append(left, l.objects...), complete && l.covers("")
	}
	switch {
	case len(left) > 0:
		n.Text += ": it waits for the objects of its kind"
		n.Children = s.contentNodes(ctx, left, "The API server has yet to delete it. Ask again, and read the conditions of the CRD.")
	case !complete:
		n.blame(causeUnlisted, "it waits for the objects of its kind, which could not be listed").advise("See to the kinds that are named at the end.")
	default:
		n.blame(causeKubernetes, "no object of its kind is found").advise("Ask again. If it stays, read its conditions and the log of kube-apiserver.")
	}
}
