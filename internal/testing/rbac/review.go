package rbac

import (
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Review fills in the status of a question about who someone is or what they may do.
func (p Policy) Review(asker user.Info, review runtime.Object) error {
	access := func(spec authorizationv1.SubjectAccessReviewSpec, who user.Info, status *authorizationv1.SubjectAccessReviewStatus) error {
		var fault *field.Error
		switch r, other := spec.ResourceAttributes, spec.NonResourceAttributes; {
		case (r == nil) == (other == nil):
			fault = field.Invalid(field.NewPath("spec", "resourceAttributes"), r, "exactly one of nonResourceAttributes or resourceAttributes must be specified")
		case who.GetName() == "" && len(who.GetGroups()) == 0:
			fault = field.Invalid(field.NewPath("spec", "user"), "", "at least one of user or group must be specified")
		case r != nil:
			status.Allowed, status.Reason = p.Allows(authorizer.AttributesRecord{
				User: who, Verb: r.Verb, ResourceRequest: true, APIGroup: r.Group, Resource: r.Resource, Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name,
			})
		default:
			status.Allowed, status.Reason = p.Allows(authorizer.AttributesRecord{User: who, Verb: other.Verb, Path: other.Path})
		}
		if fault != nil {
			return apierrors.NewInvalid(review.GetObjectKind().GroupVersionKind().GroupKind(), "", field.ErrorList{fault})
		}
		return nil
	}
	switch r := review.(type) {
	case *authorizationv1.SubjectAccessReview:
		return access(r.Spec, &user.DefaultInfo{Name: r.Spec.User, Groups: r.Spec.Groups}, &r.Status)
	case *authorizationv1.LocalSubjectAccessReview:
		if r.Spec.ResourceAttributes == nil || r.Spec.ResourceAttributes.Namespace != r.Namespace {
			return apierrors.NewInvalid(r.GroupVersionKind().GroupKind(), "", field.ErrorList{field.Required(field.NewPath("spec", "resourceAttributes", "namespace"), "must match metadata.namespace")})
		}
		return access(r.Spec, &user.DefaultInfo{Name: r.Spec.User, Groups: r.Spec.Groups}, &r.Status)
	case *authorizationv1.SelfSubjectAccessReview:
		return access(authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: r.Spec.ResourceAttributes, NonResourceAttributes: r.Spec.NonResourceAttributes}, asker, &r.Status)
	case *authorizationv1.SelfSubjectRulesReview:
		if r.Spec.Namespace == "" {
			return apierrors.NewBadRequest("no namespace on request")
		}
		for _, rule := range p.Rules(asker, r.Spec.Namespace) {
			if len(rule.Resources) > 0 {
				r.Status.ResourceRules = append(r.Status.ResourceRules, authorizationv1.ResourceRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
			} else {
				r.Status.NonResourceRules = append(r.Status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
			}
		}
		r.Spec.Namespace = "" // the server does not repeat the question
		return nil
	case *authenticationv1.SelfSubjectReview:
		r.Status.UserInfo = UserInfo(asker)
		return nil
	}
	return fmt.Errorf("%T is no review", review)
}

// UserInfo returns a user as the API shows one.
func UserInfo(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}
