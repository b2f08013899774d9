package memcluster

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
)

func (c *Cluster) policy() rbac.Policy {
	return rbac.Policy{Objects: typedReader{c}, AllowAll: c.settings.AllowAll}
}

// authorizeCreate is for an update or an apply that turns out to create its object.
func (c *Cluster) authorizeCreate(r *request) error {
	if r.internal() || r.method == http.MethodPost {
		return nil
	}
	return c.policy().Check(authorizer.AttributesRecord{
		User: r.user, Verb: "create", ResourceRequest: true, APIGroup: r.kind.gvk.Group, Resource: r.kind.plural, Namespace: r.namespace, Name: r.name,
	})
}

// authorizeGrant keeps a user from giving away more than they hold. old is nil on create.
func (c *Cluster) authorizeGrant(r *request, obj, old *object) error {
	if r.kind.gvk.Group != rbacv1.GroupName || r.internal() || rbac.Privileged(r.user) {
		return nil
	}
	// Owners and finalizers alone may be changed by one who could not have written the rest.
	if old != nil && !differs(obj, old, "rules", "aggregationRule", "subjects", "roleRef", "metadata.labels", "metadata.annotations") {
		return nil
	}
	return c.policy().CheckGrant(r.user, r.kind.typed(obj), r.name)
}

// authorizeSigner lets a user approve or sign a request only with that right on its signer.
func (c *Cluster) authorizeSigner(r *request, obj, old *object) error {
	if r.kind.resource() != signingRequests || r.internal() || r.subresource != "approval" && !differs(obj, old, "status") {
		return nil
	}
	verb := map[string]string{"approval": "approve", "status": "sign"}[r.subresource]
	if !c.settings.Plugins.On(map[string]memconfig.Plugin{"approve": memconfig.CertificateApproval, "sign": memconfig.CertificateSigning}[verb]) {
		return nil
	}
	signer, _ := valueAt(old, "spec.signerName").(string)
	domain, _, _ := strings.Cut(signer, "/")
	for _, name := range []string{signer, domain + "/*"} {
		if allowed, _ := c.policy().Allows(authorizer.AttributesRecord{User: r.user, Verb: verb, ResourceRequest: true, APIGroup: signingRequests.Group, Resource: "signers", Name: name}); allowed {
			return nil
		}
	}
	return apierrors.NewForbidden(signingRequests, r.name, fmt.Errorf("user not permitted to %s requests with signerName %q", verb, signer))
}

// authorizeOwners lets only one who could delete an object change its owners, and only one who could
// put a finalizer on an owner make that owner wait for it. old is nil on create.
func (c *Cluster) authorizeOwners(r *request, obj, old *object) error {
	if r.internal() || !c.settings.Plugins.On(memconfig.OwnerPermissions) || old != nil && !differs(obj, old, "metadata.ownerReferences") {
		return nil
	}
	may := func(verb string, k *kind, subresource, name string) bool {
		asked := authorizer.AttributesRecord{User: r.user, Verb: verb, ResourceRequest: true, APIGroup: k.gvk.Group, Resource: k.plural, Subresource: subresource, Name: name}
		if !k.clusterScoped {
			asked.Namespace = r.namespace
		}
		allowed, _ := c.policy().Allows(asked)
		return allowed
	}
	refuse := func(why string) error {
		return apierrors.NewForbidden(r.kind.resource(), obj.GetName(), errors.New(why))
	}
	var had []metav1.OwnerReference
	if old != nil {
		if had = old.GetOwnerReferences(); !may("delete", r.kind, r.subresource, r.name) {
			return refuse("cannot set an ownerRef on a resource you can't delete")
		}
	}
	blocks := func(ref metav1.OwnerReference) bool { return ptr.Deref(ref.BlockOwnerDeletion, false) }
	for _, ref := range obj.GetOwnerReferences() {
		if !blocks(ref) || rbac.Privileged(r.user) || slices.ContainsFunc(had, func(h metav1.OwnerReference) bool { return h.UID == ref.UID && blocks(h) }) {
			continue
		}
		if owner := c.kindFor(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)); owner == nil || !may("update", owner, "finalizers", ref.Name) {
			return refuse("cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on")
		}
	}
	return nil
}
