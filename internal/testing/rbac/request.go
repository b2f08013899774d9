package rbac

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Admin is the user that envtest's config authenticates as.
var Admin = &user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}}

// impersonated returns the user whom the headers name, as they name it.
func impersonated(header http.Header) *user.DefaultInfo {
	who := &user.DefaultInfo{
		Name:   header.Get(authenticationv1.ImpersonateUserHeader),
		UID:    header.Get(authenticationv1.ImpersonateUIDHeader),
		Groups: slices.Clone(header.Values(authenticationv1.ImpersonateGroupHeader)),
	}
	for name, values := range header {
		if key, ok := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); ok {
			key = strings.ToLower(key)
			if unescaped, err := url.PathUnescape(key); err == nil {
				key = unescaped
			}
			if who.Extra == nil {
				who.Extra = map[string][]string{}
			}
			who.Extra[key] = values
		}
	}
	return who
}

// Identify returns the user whom the headers impersonate, if the caller may do that, or else the caller.
func (p Policy) Identify(caller user.Info, header http.Header) (user.Info, error) {
	who := impersonated(header)
	if who.Name == "" {
		if who.UID != "" || len(who.Groups)+len(who.Extra) > 0 {
			return nil, apierrors.NewBadRequest("to impersonate groups, a UID or extras, name a user too")
		}
		return caller, nil
	}
	for _, part := range Impersonation(header) {
		part.User = caller
		if err := p.Check(part); err != nil {
			return nil, err
		}
	}
	if namespace, _, err := serviceaccount.SplitUsername(who.Name); err == nil && len(who.Groups) == 0 {
		who.Groups = serviceaccount.MakeGroupNames(namespace)
	}
	everyone := user.AllAuthenticated
	if who.Name == user.Anonymous {
		everyone = user.AllUnauthenticated
	}
	if !slices.Contains(who.Groups, everyone) && !slices.Contains(who.Groups, user.AllUnauthenticated) {
		who.Groups = append(who.Groups, everyone)
	}
	return who, nil
}

// Impersonation returns what the sender of these headers must be allowed, if they impersonate anyone.
func Impersonation(header http.Header) []authorizer.AttributesRecord {
	if header.Get(authenticationv1.ImpersonateUserHeader) == "" {
		return nil
	}
	who := impersonated(header)
	parts := []authorizer.AttributesRecord{{Resource: "users", Name: who.Name}}
	if namespace, name, err := serviceaccount.SplitUsername(who.Name); err == nil {
		parts[0] = authorizer.AttributesRecord{Resource: "serviceaccounts", Namespace: namespace, Name: name}
	}
	for _, group := range who.Groups {
		parts = append(parts, authorizer.AttributesRecord{Resource: "groups", Name: group})
	}
	for key, values := range who.Extra {
		for _, value := range values {
			parts = append(parts, authorizer.AttributesRecord{APIGroup: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value})
		}
	}
	if who.UID != "" {
		parts = append(parts, authorizer.AttributesRecord{APIGroup: authenticationv1.GroupName, Resource: "uids", Name: who.UID})
	}
	for i := range parts {
		parts[i].Verb, parts[i].ResourceRequest = "impersonate", true
	}
	return parts
}

var paths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// CheckRequest returns a Forbidden error unless who may make the request.
func (p Policy) CheckRequest(who user.Info, req *http.Request) error {
	if Privileged(who) {
		return nil
	}
	info, err := paths.NewRequestInfo(req)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return p.Check(authorizer.AttributesRecord{
		User: who, Verb: info.Verb, ResourceRequest: info.IsResourceRequest, Path: info.Path,
		APIGroup: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
	})
}

// Check returns a Forbidden error unless a is allowed.
func (p Policy) Check(a authorizer.Attributes) error {
	if allowed, _ := p.Allows(a); allowed {
		return nil
	}
	return Forbidden(a.GetUser().GetName(), RightFor(a), a.GetNamespace())
}

// Forbidden is the refusal of a user who lacks a right. Its text is the server's, which programs parse.
func Forbidden(who string, r Right, namespace string) *apierrors.StatusError {
	what := fmt.Sprintf("resource %q in API group %q at the cluster scope", r.Resource, r.Group)
	switch {
	case r.URL != "":
		what = fmt.Sprintf("path %q", r.URL)
	case namespace != "":
		what = fmt.Sprintf("resource %q in API group %q in the namespace %q", r.Resource, r.Group, namespace)
	}
	resource, _, _ := strings.Cut(r.Resource, "/")
	return apierrors.NewForbidden(schema.GroupResource{Group: r.Group, Resource: resource}, r.Name, fmt.Errorf("User %q cannot %s %s", who, r.Verb, what)) //nolint:staticcheck // the server's text
}
