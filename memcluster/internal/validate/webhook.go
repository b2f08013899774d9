package validate

import (
	"net/url"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/webhook"
)

func mutatingWebhooks(list at, hooks []v1.MutatingWebhook) {
	common := make([]v1.ValidatingWebhook, len(hooks))
	for i, w := range hooks {
		common[i] = webhook.Common(w)
		oneOf(list.index(i).child("reinvocationPolicy"), w.ReinvocationPolicy, v1.IfNeededReinvocationPolicy, v1.NeverReinvocationPolicy)
	}
	webhooks(list, common)
}

func webhooks(list at, hooks []v1.ValidatingWebhook) {
	names := seen[string]{}
	for i, w := range hooks {
		a := list.index(i)
		a.add(validation.IsFullyQualifiedName(a.path.Child("name"), w.Name)...)
		names.once(a.child("name"), w.Name)
		a.child("sideEffects").requiredIf(w.SideEffects == nil, "must specify one of None, NoneOnDryRun")
		oneOf(a.child("sideEffects"), w.SideEffects, v1.SideEffectClassNone, v1.SideEffectClassNoneOnDryRun)
		oneOf(a.child("failurePolicy"), w.FailurePolicy, v1.Fail, v1.Ignore)
		oneOf(a.child("matchPolicy"), w.MatchPolicy, v1.Equivalent, v1.Exact)
		between(a.child("timeoutSeconds"), w.TimeoutSeconds, 1, 30)
		a.child("namespaceSelector").selector(w.NamespaceSelector)
		a.child("objectSelector").selector(w.ObjectSelector)
		a.child("admissionReviewVersions").requiredIf(!slices.Contains(w.AdmissionReviewVersions, "v1") && !slices.Contains(w.AdmissionReviewVersions, "v1beta1"), "must specify one of v1, v1beta1")
		clientConfig(a.child("clientConfig"), w.ClientConfig)
		for j, rule := range w.Rules {
			a := a.child("rules").index(j)
			a.child("operations").requiredIf(len(rule.Operations) == 0, "")
			a.child("apiGroups").requiredIf(len(rule.APIGroups) == 0, "")
			a.child("apiVersions").requiredIf(len(rule.APIVersions) == 0, "")
			a.child("resources").requiredIf(len(rule.Resources) == 0, "")
			for k, operation := range rule.Operations {
				oneOf(a.child("operations").index(k), &operation, v1.OperationAll, v1.Connect, v1.Create, v1.Delete, v1.Update)
			}
		}
		for j, condition := range w.MatchConditions {
			a := a.child("matchConditions").index(j)
			a.child("name").required(condition.Name, qualifiedName)
			if err := webhook.CheckCondition(condition); err != nil {
				a.child("expression").invalidIf(true, condition.Expression, err.Error())
			}
		}
	}
}

func clientConfig(a at, c v1.WebhookClientConfig) {
	switch {
	case a.requiredIf((c.URL == nil) == (c.Service == nil), "exactly one of url or service is required"):
	case c.URL != nil:
		u, err := url.Parse(*c.URL)
		a.child("url").invalidIf(err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "", *c.URL, "must be of the form https://host[/path]")
	default:
		// The server blames each of the two for the other.
		a.child("service", "namespace").requiredIf(c.Service.Name == "", "service name is required")
		a.child("service", "name").requiredIf(c.Service.Namespace == "", "service namespace is required")
		a.child("service", "port").port(*c.Service.Port)
	}
}
