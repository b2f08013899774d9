// Package rbac decides who may do what, from the roles and bindings in a cluster.
package rbac

import (
	"fmt"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Objects reads a cluster. What it returns must not be changed.
type Objects interface {
	// Get returns nil if there is no such object.
	Get(resource schema.GroupResource, namespace, name string) runtime.Object
	// List returns the objects in order of their names.
	List(resource schema.GroupResource, namespace string) []runtime.Object
}

// Policy answers from the present state of a cluster's RBAC objects.
type Policy struct {
	Objects  Objects
	AllowAll bool // whatever those objects say
}

// grant is the rules that one binding gives to a user.
type grant struct {
	rules  []rbacv1.PolicyRule
	source string
}

func (p Policy) grants(who user.Info, namespace string) []grant {
	var grants []grant
	add := func(kind, name, namespace string, subjects []rbacv1.Subject, ref rbacv1.RoleRef) {
		i := slices.IndexFunc(subjects, func(s rbacv1.Subject) bool { return names(s, namespace, who) })
		if i < 0 {
			return
		}
		subject := subjects[i].Name
		if subjects[i].Kind == rbacv1.ServiceAccountKind {
			subject += "/" + accountNamespace(subjects[i], namespace)
		}
		rules, _ := p.rulesOf(ref, namespace)
		grants = append(grants, grant{rules, fmt.Sprintf("%s %q of %s %q to %s %q", kind, name, ref.Kind, ref.Name, subjects[i].Kind, subject)})
	}
	for _, obj := range p.Objects.List(rbacv1.Resource("clusterrolebindings"), "") {
		b := obj.(*rbacv1.ClusterRoleBinding)
		add("ClusterRoleBinding", b.Name, "", b.Subjects, b.RoleRef)
	}
	if namespace != "" {
		for _, obj := range p.Objects.List(rbacv1.Resource("rolebindings"), namespace) {
			b := obj.(*rbacv1.RoleBinding)
			add("RoleBinding", b.Name+"/"+namespace, namespace, b.Subjects, b.RoleRef)
		}
	}
	return grants
}

func accountNamespace(s rbacv1.Subject, bindingNamespace string) string {
	if s.Namespace == "" {
		return bindingNamespace
	}
	return s.Namespace
}

func names(s rbacv1.Subject, bindingNamespace string, who user.Info) bool {
	switch s.Kind {
	case rbacv1.UserKind:
		return s.Name == who.GetName()
	case rbacv1.GroupKind:
		return slices.Contains(who.GetGroups(), s.Name)
	}
	return serviceaccount.MatchesUsername(accountNamespace(s, bindingNamespace), s.Name, who.GetName())
}

func resourceOf(ref rbacv1.RoleRef) schema.GroupResource {
	return rbacv1.Resource(strings.ToLower(ref.Kind) + "s")
}

func (p Policy) rulesOf(ref rbacv1.RoleRef, namespace string) (rules []rbacv1.PolicyRule, found bool) {
	if ref.Kind != "Role" {
		namespace = ""
	}
	switch role := p.Objects.Get(resourceOf(ref), namespace, ref.Name).(type) {
	case *rbacv1.Role:
		return role.Rules, true
	case *rbacv1.ClusterRole:
		return role.Rules, true
	}
	return nil, false
}

// Rules returns all the rules that apply to a user in a namespace.
func (p Policy) Rules(who user.Info, namespace string) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	for _, g := range p.grants(who, namespace) {
		rules = append(rules, g.rules...)
	}
	return rules
}

// Privileged reports whether a user is above RBAC.
func Privileged(who user.Info) bool {
	return slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup)
}

// Allows reports whether the request is allowed, and which binding says so.
func (p Policy) Allows(a authorizer.Attributes) (allowed bool, reason string) {
	if p.AllowAll || Privileged(a.GetUser()) {
		return true, ""
	}
	wanted := RightFor(a)
	for _, g := range p.grants(a.GetUser(), a.GetNamespace()) {
		if wanted.HeldIn(g.rules) {
			return true, "RBAC: allowed by " + g.source
		}
	}
	return false, ""
}

// Right is one verb on one thing: a URL, or else a resource, which may name a subresource after a slash.
type Right struct{ Verb, Group, Resource, Name, URL string }

// RightFor returns the right that a request takes.
func RightFor(a authorizer.Attributes) Right {
	if !a.IsResourceRequest() {
		return Right{Verb: a.GetVerb(), URL: a.GetPath()}
	}
	return Right{Verb: a.GetVerb(), Group: a.GetAPIGroup(), Resource: path.Join(a.GetResource(), a.GetSubresource()), Name: a.GetName()}
}

// HeldIn reports whether any of the rules gives the right.
func (r Right) HeldIn(rules []rbacv1.PolicyRule) bool {
	has := func(list []string, item string) bool {
		return slices.Contains(list, item) || slices.Contains(list, "*")
	}
	_, subresource, _ := strings.Cut(r.Resource, "/")
	return slices.ContainsFunc(rules, func(rule rbacv1.PolicyRule) bool {
		switch {
		case !has(rule.Verbs, r.Verb):
			return false
		case r.URL != "":
			return slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool {
				return pattern == r.URL || strings.HasSuffix(pattern, "*") && strings.HasPrefix(r.URL, strings.TrimRight(pattern, "*"))
			})
		}
		return has(rule.APIGroups, r.Group) &&
			(has(rule.Resources, r.Resource) || subresource != "" && slices.Contains(rule.Resources, "*/"+subresource)) &&
			(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, r.Name))
	})
}
