package memcluster

import (
	"context"
	"errors"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/webhook"
)

var (
	mutatingWebhooks   = admissionregistrationv1.Resource("mutatingwebhookconfigurations")
	validatingWebhooks = admissionregistrationv1.Resource("validatingwebhookconfigurations")
)

// errStale makes a request start again, because what it had read changed while it called a webhook.
var errStale = errors.New("the cluster changed during the request")

// unlocked runs a call to a webhook, which may itself call the cluster. Anything may have changed
// when it returns, so a write checks what it rests on with stillCurrent before it is stored.
func (c *Cluster) unlocked(call func() error) error {
	c.mu.Unlock()
	defer c.mu.Lock()
	return call()
}

// stillCurrent reports whether the request's kind is served as it was, and at holds current.
func (c *Cluster) stillCurrent(r *request, at location, current *record) bool {
	t := c.tables[at.resource]
	return t != nil && t.kind == r.kind.stored && c.lookup(at) == current
}

// hooksFor returns the webhooks of one kind of configuration, in the order of the configurations' names.
// The cluster's own writes meet none, since they must finish inside the request that caused them.
func (c *Cluster) hooksFor(r *request, configurations schema.GroupResource) []*webhook.Hook {
	plugin := memconfig.ValidatingWebhooks
	if configurations == mutatingWebhooks {
		plugin = memconfig.MutatingWebhooks
	}
	if c.webhooks == nil || r.internal() || r.admitted || !c.settings.Plugins.On(plugin) {
		return nil
	}
	hooks, known := c.hooks[configurations]
	if !known {
		for _, configuration := range (typedReader{c}).List(configurations, "") {
			hooks = append(hooks, webhook.Hooks(configuration)...)
		}
		c.hooks[configurations] = hooks
	}
	return hooks
}

// callMutating returns obj as the mutating webhooks leave it. obj is nil for a delete, and old for a create.
func (c *Cluster) callMutating(r *request, obj, old *object) (*object, error) {
	hooks := c.hooksFor(r, mutatingWebhooks)
	if len(hooks) == 0 {
		return obj, nil
	}
	review := c.review(r, obj, old)
	if err := c.unlocked(func() error { return c.webhooks.Mutate(r.ctx, hooks, review) }); err != nil || review.Object == obj {
		return obj, err
	}
	mutated := review.Object
	if err := managedfields.ValidateManagedFields(mutated.GetManagedFields()); err != nil {
		mutated.SetManagedFields(obj.GetManagedFields())
		r.warn("a mutating webhook left .metadata.managedFields invalid, and its change to them was dropped: %v", err)
	}
	return mutated, r.place(mutated)
}

// callValidating returns the first refusal of a validating webhook.
func (c *Cluster) callValidating(r *request, obj, old *object) error {
	hooks := c.hooksFor(r, validatingWebhooks)
	if len(hooks) == 0 {
		return nil
	}
	review := c.review(r, obj, old)
	return c.unlocked(func() error { return c.webhooks.Validate(r.ctx, hooks, review) })
}

// callWebhooks is for a request that has nothing to do between the two phases.
func (c *Cluster) callWebhooks(r *request, obj, old *object) (*object, error) {
	obj, err := c.callMutating(r, obj, old)
	if err != nil {
		return nil, err
	}
	return obj, c.callValidating(r, obj, old)
}

func (c *Cluster) review(r *request, obj, old *object) *webhook.Request {
	version := func(k *kind) webhook.Version {
		return webhook.Version{Resource: k.gvk.GroupVersion().WithResource(k.plural), Kind: k.bodyKind(r.subresource).gvk}
	}
	review := &webhook.Request{
		Version: version(r.kind), Namespace: r.namespace, Name: r.name, Subresource: r.subresource,
		DryRun: r.dryRun, User: r.user, Object: obj, OldObject: old,
		Warn: func(text string) { r.warn("%s", text) },
		Convert: func(obj *object, to schema.GroupVersionKind) (*object, error) {
			converted, err := c.convertUnlocked(r, r.kind.version(to), obj)
			if err != nil {
				return nil, err
			}
			return converted[0], nil
		},
		Decode: func(data []byte, as schema.GroupVersionKind) (*object, error) {
			k := r.kind.version(as)
			if k == nil {
				k = r.kind.bodyKind(r.subresource)
			}
			obj, _, err := k.decode(data)
			return obj, err
		},
		Authorizer: authorizer.AuthorizerFunc(func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if allowed, reason := c.policy().Allows(a); allowed {
				return authorizer.DecisionAllow, reason, nil
			}
			return authorizer.DecisionNoOpinion, "", nil
		}),
	}
	for _, k := range r.kind.versions {
		if k != r.kind {
			review.Equivalents = append(review.Equivalents, version(k))
		}
	}
	review.Operation, review.Options = r.operation(obj, old)
	if review.Name == "" && obj != nil {
		review.Name = obj.GetName()
	}
	if r.kind.resource() == namespaces {
		review.Namespace = review.Name
	}
	if namespace := c.lookup(location{resource: namespaces, name: review.Namespace}); namespace != nil {
		review.NamespaceLabels = namespace.obj.GetLabels()
	}
	return review
}

// operation tells what a webhook is asked about. To a webhook, a patch is a create or an update.
func (r *request) operation(obj, old *object) (admission.Operation, runtime.Object) {
	kind := func(name string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: name}
	}
	sent := r.writeOptions
	switch {
	case obj == nil:
		opts := r.deleteOptions.DeepCopy()
		opts.TypeMeta = kind("DeleteOptions")
		return admission.Delete, opts
	case old == nil:
		return admission.Create, &metav1.CreateOptions{TypeMeta: kind("CreateOptions"), DryRun: sent.DryRun, FieldManager: sent.FieldManager, FieldValidation: sent.FieldValidation}
	}
	sent.TypeMeta = kind("UpdateOptions")
	return admission.Update, &sent
}

// admitToPlace refuses a new object whose namespace or definition is absent or on its way out.
func (c *Cluster) admitToPlace(r *request, obj *object) error {
	if definition := c.lookup(definitionOf(r.kind.resource())); r.kind.custom != nil && definition != nil && definition.terminating() {
		return apierrors.NewForbidden(r.kind.resource(), obj.GetName(), errors.New("create not allowed while custom resource definition is terminating"))
	}
	if r.kind.clusterScoped || !c.settings.Plugins.On(memconfig.NamespaceLifecycle) {
		return nil
	}
	return c.admitToNamespace(r, obj)
}
