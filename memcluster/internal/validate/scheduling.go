package validate

import (
	corev1 "k8s.io/api/core/v1"
)

func scheduling(a at, spec *corev1.PodSpec) {
	a.child("nodeSelector").labels(spec.NodeSelector)
	tolerations(a.child("tolerations"), spec.Tolerations)
	spreads := spec.TopologySpreadConstraints
	for i, spread := range spreads {
		a := a.child("topologySpreadConstraints").index(i)
		positive(a.child("maxSkew"), &spread.MaxSkew)
		positive(a.child("minDomains"), spread.MinDomains)
		a.child("topologyKey").required(spread.TopologyKey)
		a.child("labelSelector").selector(spread.LabelSelector)
		oneOf(a.child("whenUnsatisfiable"), &spread.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
		a.child("minDomains").invalidIf(spread.MinDomains != nil && spread.WhenUnsatisfiable != corev1.DoNotSchedule, spread.MinDomains, "can only be used with whenUnsatisfiable=DoNotSchedule")
		for _, later := range spreads[i+1:] {
			a.child("{topologyKey, whenUnsatisfiable}").invalidIf(later.TopologyKey == spread.TopologyKey && later.WhenUnsatisfiable == spread.WhenUnsatisfiable, spread.TopologyKey, "is repeated")
		}
	}
	if spec.Affinity == nil {
		return
	}
	a = a.child("affinity")
	if affinity := spec.Affinity.NodeAffinity; affinity != nil {
		nodeSelector(a.child("nodeAffinity", requiredTerms), affinity.RequiredDuringSchedulingIgnoredDuringExecution)
		for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
			a := a.child("nodeAffinity", preferredTerms).index(i)
			between(a.child("weight"), &term.Weight, 1, 100)
			nodeTerm(a.child("preference"), term.Preference)
		}
	}
	podAffinity(a.child("podAffinity"), spec.Affinity.PodAffinity)
	podAffinity(a.child("podAntiAffinity"), (*corev1.PodAffinity)(spec.Affinity.PodAntiAffinity))
}

const (
	requiredTerms  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTerms = "preferredDuringSchedulingIgnoredDuringExecution"
)

func tolerations(list at, values []corev1.Toleration) {
	for i, t := range values {
		a := list.index(i)
		a.child("key").optional(t.Key, qualifiedName)
		a.child("operator").invalidIf(t.Key == "" && t.Operator != corev1.TolerationOpExists, t.Operator, "operator must be Exists when `key` is empty")
		a.child("effect").invalidIf(t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute, t.Effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
		switch t.Operator {
		case "", corev1.TolerationOpEqual:
			a.child("operator").matches(t.Value, labelValue)
		case corev1.TolerationOpExists:
			a.child("operator").invalidIf(t.Value != "", t.Value, "value must be empty when `operator` is 'Exists'")
		default:
			oneOf(a.child("operator"), &t.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists)
		}
		if t.Effect != "" {
			taintEffect(a.child("effect"), t.Effect)
		}
	}
}

func taintEffect(a at, effect corev1.TaintEffect) {
	oneOf(a, &effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

func nodeSelector(a at, selector *corev1.NodeSelector) {
	if selector == nil {
		return
	}
	a = a.child("nodeSelectorTerms")
	a.requiredIf(len(selector.NodeSelectorTerms) == 0, "must have at least one node selector term")
	for i, term := range selector.NodeSelectorTerms {
		nodeTerm(a.index(i), term)
	}
}

func nodeTerm(a at, term corev1.NodeSelectorTerm) {
	for i, e := range term.MatchExpressions {
		a := a.child("matchExpressions").index(i)
		a.child("key").matches(e.Key, qualifiedName)
		switch values := a.child("values"); e.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			values.requiredIf(len(e.Values) == 0, "must be specified when `operator` is 'In' or 'NotIn'")
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			values.forbiddenIf(len(e.Values) > 0, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			values.requiredIf(len(e.Values) != 1, "must be a single value when `operator` is 'Lt' or 'Gt'")
		default:
			a.child("operator").invalidIf(true, e.Operator, "not a valid selector operator")
		}
	}
}

func podAffinity(a at, affinity *corev1.PodAffinity) {
	if affinity == nil {
		return
	}
	check := func(a at, term corev1.PodAffinityTerm) {
		a.child("labelSelector").selector(term.LabelSelector)
		a.child("namespaceSelector").selector(term.NamespaceSelector)
		a.child("topologyKey").required(term.TopologyKey, qualifiedName)
	}
	for i, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
		check(a.child(requiredTerms).index(i), term)
	}
	for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		between(a.child(preferredTerms).index(i).child("weight"), &term.Weight, 1, 100)
		check(a.child(preferredTerms).index(i).child("podAffinityTerm"), term.PodAffinityTerm)
	}
}
