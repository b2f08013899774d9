package defaults

import (
	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func validatingWebhook(w *v1.ValidatingWebhook) {
	pointer(&w.FailurePolicy, v1.Fail)
	pointer(&w.TimeoutSeconds, 10)
	matching(&w.MatchPolicy, &w.NamespaceSelector, &w.ObjectSelector)
	each(w.Rules, rule)
	clientConfig(&w.ClientConfig)
}

func mutatingWebhook(w *v1.MutatingWebhook) {
	pointer(&w.FailurePolicy, v1.Fail)
	pointer(&w.TimeoutSeconds, 10)
	pointer(&w.ReinvocationPolicy, v1.NeverReinvocationPolicy)
	matching(&w.MatchPolicy, &w.NamespaceSelector, &w.ObjectSelector)
	each(w.Rules, rule)
	clientConfig(&w.ClientConfig)
}

func matchResources(m *v1.MatchResources) {
	if m == nil {
		return
	}
	matching(&m.MatchPolicy, &m.NamespaceSelector, &m.ObjectSelector)
	named := func(r *v1.NamedRuleWithOperations) { rule(&r.RuleWithOperations) }
	each(m.ResourceRules, named)
	each(m.ExcludeResourceRules, named)
}

func matching(policy **v1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	pointer(policy, v1.Equivalent)
	pointer(namespaces, metav1.LabelSelector{})
	pointer(objects, metav1.LabelSelector{})
}

func rule(r *v1.RuleWithOperations) { pointer(&r.Scope, v1.AllScopes) }

func clientConfig(c *v1.WebhookClientConfig) {
	if c.Service != nil {
		pointer(&c.Service.Port, 443)
	}
}
