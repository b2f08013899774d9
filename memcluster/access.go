package memcluster

import (
	"fmt"
	"net/http"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/rbac"
)

func (c *Cluster) policy() rbac.Policy { return rbac.Policy{Objects: typedReader{c}} }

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
	signer, _ := valueAt(old, "spec.signerName").(string)
	domain, _, _ := strings.Cut(signer, "/")
	for _, name := range []string{signer, domain + "/*"} {
		if allowed, _ := c.policy().Allows(authorizer.AttributesRecord{User: r.user, Verb: verb, ResourceRequest: true, APIGroup: signingRequests.Group, Resource: "signers", Name: name}); allowed {
			return nil
		}
	}
	return apierrors.NewForbidden(signingRequests, r.name, fmt.Errorf("user not permitted to %s requests with signerName %q", verb, signer))
}
