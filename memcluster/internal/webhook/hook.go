package webhook

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/object"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/utils/ptr"
)

// Hook is one webhook of a configuration, of either kind.
type Hook struct {
	spec       v1.ValidatingWebhook // the fields that both kinds have
	reinvoke   bool
	conditions func() matchconditions.Matcher
}

// Hooks returns the webhooks of a mutating or a validating configuration, in order.
func Hooks(configuration runtime.Object) []*Hook {
	var hooks []*Hook
	switch c := configuration.(type) {
	case *v1.ValidatingWebhookConfiguration:
		for _, w := range c.Webhooks {
			hooks = append(hooks, newHook(w, false))
		}
	case *v1.MutatingWebhookConfiguration:
		for _, w := range c.Webhooks {
			hooks = append(hooks, newHook(Common(w), ptr.Deref(w.ReinvocationPolicy, "") == v1.IfNeededReinvocationPolicy))
		}
	}
	return hooks
}

// Common returns the fields that a mutating webhook shares with a validating one.
func Common(w v1.MutatingWebhook) v1.ValidatingWebhook {
	return v1.ValidatingWebhook{
		Name: w.Name, ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: w.FailurePolicy, MatchPolicy: w.MatchPolicy,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector, SideEffects: w.SideEffects,
		TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions, MatchConditions: w.MatchConditions,
	}
}

func newHook(spec v1.ValidatingWebhook, reinvoke bool) *Hook {
	return &Hook{spec: spec, reinvoke: reinvoke, conditions: sync.OnceValue(func() matchconditions.Matcher {
		return matchconditions.NewMatcher(compile(spec.MatchConditions...), spec.FailurePolicy, "webhook", "admit", spec.Name)
	})}
}

var compiler = sync.OnceValue(func() cel.ConditionCompiler {
	return cel.NewConditionCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
})

func compile(conditions ...v1.MatchCondition) cel.ConditionEvaluator {
	var expressions []cel.ExpressionAccessor
	for _, condition := range conditions {
		expressions = append(expressions, new(matchconditions.MatchCondition(condition)))
	}
	return compiler().CompileCondition(expressions, cel.OptionalVariableDeclarations{HasAuthorizer: true}, environment.StoredExpressions)
}

// CheckCondition returns why a match condition does not compile, or nil.
func CheckCondition(condition v1.MatchCondition) error {
	if errs := compile(condition).CompilationErrors(); len(errs) > 0 {
		return errs[0]
	}
	return nil
}

func (h *Hook) timeout() time.Duration {
	return time.Duration(ptr.Deref(h.spec.TimeoutSeconds, 10)) * time.Second
}

func (h *Hook) failsOpen() bool { return ptr.Deref(h.spec.FailurePolicy, v1.Fail) == v1.Ignore }

// GetParsedObjectSelector is for the library's matcher.
func (h *Hook) GetParsedObjectSelector() (labels.Selector, error) {
	return metav1.LabelSelectorAsSelector(h.spec.ObjectSelector)
}

// version returns the version in which the hook's rules ask for the request, if they do.
func (h *Hook) version(r *Request) (Version, bool) {
	matches := func(rule v1.RuleWithOperations, v Version) bool {
		return (&rules.Matcher{Rule: rule, Attr: r.attributes(v)}).Matches()
	}
	if slices.ContainsFunc(h.spec.Rules, func(rule v1.RuleWithOperations) bool { return matches(rule, r.Version) }) {
		return r.Version, true
	}
	if ptr.Deref(h.spec.MatchPolicy, v1.Equivalent) == v1.Equivalent {
		for _, rule := range h.spec.Rules {
			for _, v := range r.Equivalents {
				if matches(rule, v) {
					return v, true
				}
			}
		}
	}
	return Version{}, false
}

// selects applies the hook's namespace and object selectors.
func (h *Hook) selects(r *Request) (bool, error) {
	namespaces, err := metav1.LabelSelectorAsSelector(h.spec.NamespaceSelector)
	if err != nil {
		return false, err
	}
	switch isNamespace := r.Resource.Group == "" && r.Resource.Resource == "namespaces"; {
	case isNamespace && r.Subresource == "" && r.Object != nil:
		if !namespaces.Matches(labels.Set(r.Object.GetLabels())) {
			return false, nil
		}
	case r.Namespace != "" && !namespaces.Matches(r.NamespaceLabels):
		return false, nil
	}
	selected, failure := new(object.Matcher).MatchObjectSelector(h, r.attributes(r.Version))
	if failure != nil {
		return false, failure
	}
	return selected, nil
}

// invocation is a request as one hook sees it.
type invocation struct {
	version     Version
	object, old *Object
}

// match returns nil if the hook is not to be called.
func (h *Hook) match(ctx context.Context, r *Request) (*invocation, error) {
	version, ok := h.version(r)
	if !ok {
		return nil, nil
	}
	if selected, err := h.selects(r); !selected {
		return nil, err
	}
	call := &invocation{version: version}
	var err error
	if call.object, err = r.convert(r.Object, version.Kind); err != nil {
		return nil, err
	}
	if call.old, err = r.convert(r.OldObject, version.Kind); err != nil {
		return nil, err
	}
	if len(h.spec.MatchConditions) == 0 {
		return call, nil
	}
	converted := *r
	converted.Object, converted.OldObject = call.object, call.old
	versioned, err := admission.NewVersionedAttributes(converted.attributes(r.Version), version.Kind, nil) // it has nothing left to convert
	if err != nil {
		return nil, err
	}
	result := h.conditions().Match(ctx, versioned, nil, r.Authorizer)
	if result.Error != nil {
		return nil, admission.NewForbidden(r.attributes(r.Version), result.Error)
	}
	if !result.Matches {
		return nil, nil
	}
	return call, nil
}
