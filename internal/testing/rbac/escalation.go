package rbac

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

var everything = []rbacv1.PolicyRule{
	{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}},
	{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}},
}

// CheckGrant refuses a role or a binding that gives away rights which its writer does not hold.
// urlName is the name in the request's path, which a POST does not have.
func (p Policy) CheckGrant(who user.Info, obj runtime.Object, urlName string) error {
	may := func(verb string, resource schema.GroupResource, namespace, name string) bool {
		allowed, _ := p.Allows(authorizer.AttributesRecord{User: who, Verb: verb, ResourceRequest: true, APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace, Name: name})
		return allowed
	}
	role := func(resource schema.GroupResource, namespace, name string, rules []rbacv1.PolicyRule) error {
		if may("escalate", resource, namespace, urlName) {
			return nil
		}
		return p.checkHeld(who, resource, namespace, name, rules)
	}
	binding := func(resource schema.GroupResource, namespace, name string, ref rbacv1.RoleRef) error {
		if may("bind", resourceOf(ref), namespace, ref.Name) {
			return nil
		}
		rules, found := p.rulesOf(ref, namespace)
		if !found {
			return apierrors.NewNotFound(resource, ref.Name)
		}
		return p.checkHeld(who, resource, namespace, name, rules)
	}
	switch o := obj.(type) {
	case *rbacv1.Role:
		return role(rbacv1.Resource("roles"), o.Namespace, o.Name, o.Rules)
	case *rbacv1.ClusterRole:
		if o.AggregationRule != nil { // it could gather any rule
			return role(rbacv1.Resource("clusterroles"), "", o.Name, everything)
		}
		return role(rbacv1.Resource("clusterroles"), "", o.Name, o.Rules)
	case *rbacv1.RoleBinding:
		return binding(rbacv1.Resource("rolebindings"), o.Namespace, o.Name, o.RoleRef)
	case *rbacv1.ClusterRoleBinding:
		return binding(rbacv1.Resource("clusterrolebindings"), "", o.Name, o.RoleRef)
	}
	return nil
}

func (p Policy) checkHeld(who user.Info, resource schema.GroupResource, namespace, name string, rules []rbacv1.PolicyRule) error {
	held := p.Rules(who, namespace)
	var missing []string
	for _, rule := range rules {
		for _, r := range RightsOf(rule) {
			if !r.HeldIn(held) {
				missing = append(missing, strings.TrimSpace(fmt.Sprint(r.Verb, " ", r.URL, schema.GroupResource{Group: r.Group, Resource: r.Resource}, " ", r.Name)))
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	return apierrors.NewForbidden(resource, name, fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held: %s",
		who.GetName(), who.GetGroups(), strings.Join(slices.Compact(missing), ", ")))
}

// RightsOf returns each right that a rule gives. A wildcard stays as it is.
func RightsOf(rule rbacv1.PolicyRule) []Right {
	names := rule.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	var rights []Right
	for _, verb := range rule.Verbs {
		for _, url := range rule.NonResourceURLs {
			rights = append(rights, Right{Verb: verb, URL: url})
		}
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, name := range names {
					rights = append(rights, Right{Verb: verb, Group: group, Resource: resource, Name: name})
				}
			}
		}
	}
	return rights
}
