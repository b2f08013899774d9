package validate

import (
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/utils/ptr"
)

func template(a at, t *corev1.PodTemplateSpec) {
	templateMetadata(a, t)
	podSpec(a.child("spec"), &t.Spec)
	a.child("spec", "ephemeralContainers").forbiddenIf(len(t.Spec.EphemeralContainers) > 0, "ephemeral containers not allowed in pod template")
}

func templateMetadata(a at, t *corev1.PodTemplateSpec) {
	a.child("labels").labels(t.Labels)
	a.add(apivalidation.ValidateAnnotations(t.Annotations, a.path.Child("annotations"))...)
}

func podSpec(a at, spec *corev1.PodSpec) {
	containers(a, spec, volumes(a.child("volumes"), spec.Volumes))
	oneOf(a.child("restartPolicy"), &spec.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	oneOf(a.child("dnsPolicy"), &spec.DNSPolicy, corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	if spec.DNSPolicy == corev1.DNSNone && !a.child("dnsConfig").requiredIf(spec.DNSConfig == nil, "must provide `dnsConfig` when `dnsPolicy` is None") {
		a.child("dnsConfig", "nameservers").requiredIf(len(spec.DNSConfig.Nameservers) == 0, "must provide at least one DNS nameserver when `dnsPolicy` is None")
	}
	a.child("serviceAccountName").optional(spec.ServiceAccountName, dnsSubdomain)
	a.child("nodeName").optional(spec.NodeName, dnsSubdomain)
	a.child("priorityClassName").optional(spec.PriorityClassName, dnsSubdomain)
	a.child("hostname").optional(spec.Hostname, dnsLabel)
	a.child("subdomain").optional(spec.Subdomain, dnsLabel)
	if spec.RuntimeClassName != nil {
		a.child("runtimeClassName").matches(*spec.RuntimeClassName, dnsSubdomain)
	}
	between(a.child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	a.child("securityContext", "shareProcessNamespace").invalidIf(spec.HostPID && ptr.Deref(spec.ShareProcessNamespace, false), true, "ShareProcessNamespace and HostPID cannot both be enabled")
	for i, alias := range spec.HostAliases {
		a.child("hostAliases").index(i).child("ip").ip(alias.IP)
	}
	gates := seen[string]{}
	for i, gate := range spec.SchedulingGates {
		a.child("schedulingGates").index(i).matches(gate.Name, qualifiedName)
		gates.once(a.child("schedulingGates").index(i), gate.Name)
	}
	podSecurity(a.child("securityContext"), spec.SecurityContext)
	scheduling(a, spec)
}

func podSecurity(a at, s *corev1.PodSecurityContext) {
	between(a.child("runAsUser"), s.RunAsUser, 0, math.MaxInt32)
	between(a.child("runAsGroup"), s.RunAsGroup, 0, math.MaxInt32)
	between(a.child("fsGroup"), s.FSGroup, 0, math.MaxInt32)
	for i, group := range s.SupplementalGroups {
		between(a.child("supplementalGroups").index(i), &group, 0, math.MaxInt32)
	}
	oneOf(a.child("fsGroupChangePolicy"), s.FSGroupChangePolicy, corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	seccomp(a.child("seccompProfile"), s.SeccompProfile)
}

func pod(a at, p, old *corev1.Pod) {
	podSpec(a, &p.Spec)
	for i, v := range p.Spec.Volumes {
		for j, source := range ptr.Deref(v.Projected, corev1.ProjectedVolumeSource{}).Sources {
			a.child("volumes").index(i).child("projected", "sources").index(j).child("serviceAccountToken").
				forbiddenIf(source.ServiceAccountToken != nil && p.Spec.ServiceAccountName == "", "must not be specified when serviceAccountName is not set")
		}
	}
	for i, c := range p.Spec.Containers {
		a.child("containers").index(i).child("image").invalidIf(c.Image != strings.TrimSpace(c.Image), c.Image, "must not have leading or trailing whitespace")
	}
	if old != nil {
		podUpdate(a, &p.Spec, &old.Spec)
		return
	}
	a.child("ephemeralContainers").forbiddenIf(len(p.Spec.EphemeralContainers) > 0, "cannot be set on create; use the ephemeralcontainers subresource")
	a.child("nodeName").forbiddenIf(p.Spec.NodeName != "" && len(p.Spec.SchedulingGates) > 0, "cannot be set until all schedulingGates have been cleared")
}

func podUpdate(a at, spec, old *corev1.PodSpec) {
	// What may change is put back in a copy, which must then equal the old spec.
	rest := spec.DeepCopy()
	images := func(a at, list, old []corev1.Container) (sameLength bool) {
		if a.forbiddenIf(len(list) != len(old), "pod updates may not add or remove containers") {
			return false
		}
		for i := range list {
			list[i].Image = old[i].Image
		}
		return true
	}
	if !images(a.child("containers"), rest.Containers, old.Containers) || !images(a.child("initContainers"), rest.InitContainers, old.InitContainers) {
		return
	}
	deadline := spec.ActiveDeadlineSeconds
	if a.child("activeDeadlineSeconds").invalidIf(ptr.Deref(deadline, math.MaxInt64) > ptr.Deref(old.ActiveDeadlineSeconds, math.MaxInt64), deadline, "must be less than or equal to previous value") && deadline != nil {
		return
	}
	a.child("tolerations").forbiddenIf(slices.ContainsFunc(old.Tolerations, func(had corev1.Toleration) bool {
		return !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return had.MatchToleration(&t) })
	}), "existing toleration can not be modified except its tolerationSeconds")
	for i, gate := range spec.SchedulingGates {
		a.child("schedulingGates").index(i).child("name").forbiddenIf(!slices.Contains(old.SchedulingGates, gate), "only deletion is allowed")
	}
	rest.ActiveDeadlineSeconds, rest.Tolerations, rest.SchedulingGates = old.ActiveDeadlineSeconds, old.Tolerations, old.SchedulingGates
	if len(old.SchedulingGates) > 0 {
		for key, value := range old.NodeSelector {
			a.child("nodeSelector").invalidIf(spec.NodeSelector[key] != value, spec.NodeSelector, "only additions to spec.nodeSelector are allowed")
		}
		narrowedTerms(a.child("affinity", "nodeAffinity", requiredTerms, "nodeSelectorTerms"), nodeTermsOf(spec), nodeTermsOf(old))
		rest.NodeSelector, rest.Affinity = old.NodeSelector, withNodeAffinityOf(rest.Affinity, old.Affinity)
	}
	a.forbiddenIf(!equality.Semantic.DeepEqual(rest, old), "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,"+
		"`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)")
}

func nodeTermsOf(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return ptr.Deref(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms
}

// narrowedTerms lets a Pod that waits at a gate rule out nodes, but not gain any.
func narrowedTerms(a at, terms, old []corev1.NodeSelectorTerm) {
	if len(old) == 0 || a.invalidIf(len(terms) != len(old), terms, "no additions/deletions to non-empty NodeSelectorTerms list are allowed") {
		return
	}
	extends := func(list, had []corev1.NodeSelectorRequirement) bool {
		return len(list) >= len(had) && equality.Semantic.DeepEqual(list[:len(had)], had)
	}
	for i, term := range terms {
		a.index(i).invalidIf(!extends(term.MatchExpressions, old[i].MatchExpressions) || !extends(term.MatchFields, old[i].MatchFields), term, "only additions are allowed")
	}
}

// withNodeAffinityOf returns affinity as it would be had its node affinity not changed since old.
func withNodeAffinityOf(affinity, old *corev1.Affinity) *corev1.Affinity {
	merged := ptr.Deref(affinity, corev1.Affinity{})
	merged.NodeAffinity = ptr.Deref(old, corev1.Affinity{}).NodeAffinity
	if old == nil && merged == (corev1.Affinity{}) {
		return nil
	}
	return &merged
}
