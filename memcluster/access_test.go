package memcluster_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var (
	roles           = namespaced("rbac.authorization.k8s.io/v1", "Role", "roles")
	roleBindings    = namespaced("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
	serviceAccounts = namespaced("v1", "ServiceAccount", "serviceaccounts")
	tokenRequests   = resource{serviceAccounts.path, "authentication.k8s.io/v1", "TokenRequest"}
	ownAccess       = clusterScoped("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
)

func (a *api) accountName() string { return "system:serviceaccount:" + a.namespace + ":us" }

// actWith binds the rules to a service account, which makes the requests from then on.
func (a *api) actWith(rules string) {
	a.Helper()
	a.create(roles, `{metadata: {name: ours}, rules: [%s, {verbs: [list], apiGroups: [""], resources: [podtemplates]}]}`, rules).is(201)
	a.create(roleBindings, `{metadata: {name: ours}, roleRef: {kind: Role, name: ours}, subjects: [{kind: ServiceAccount, name: us}]}`).is(201)
	a.header = http.Header{"Impersonate-User": {a.accountName()}}
	a.await(namespaced("v1", "PodTemplate", "podtemplates"), "", found)
}

func TestAnImpersonatedUserIsHeldToItsRoles(t *testing.T) {
	conform(t, func(a *api) {
		a.create(configMaps, `{metadata: {name: x}}`).is(201)
		a.create(secrets, `{metadata: {name: ours}}`).is(201)
		a.create(widgets, `{metadata: {name: x}}`).is(201)
		a.actWith(`{verbs: [get, patch], apiGroups: [""], resources: [configmaps]}, {verbs: ["*"], apiGroups: [""], resources: [secrets], resourceNames: [ours]},
			{verbs: [patch], apiGroups: ["*"], resources: ["*/status"]}`)
		a.get(configMaps, "x").is(200)
		a.get(configMaps, "").is(403).says(fmt.Sprintf(`User %q cannot list resource "configmaps" in API group "" in the namespace %q`, a.accountName(), a.namespace))
		a.get(configMaps, "?watch=true").is(403)
		a.delete(configMaps, "x").is(403)
		a.apply(configMaps, "x", "us", `{data: {a: b}}`).is(200)
		a.apply(configMaps, "new", "us", `{}`).is(403).says("cannot create")
		a.get(secrets, "ours").is(200)
		a.get(secrets, "theirs").is(403)
		a.get(secrets, "?fieldSelector=metadata.name%3Dours").is(200)
		a.merge(widgets, "x/status", `{status: {observedGeneration: 1}}`).is(200)
		a.merge(widgets, "x", `{}`).is(403)
		a.get(clusterScoped("v1", "ConfigMap", "namespaces/default/configmaps"), "x").is(403)
		a.unrecorded("GET", "/apis", "", "").is(200) // by a standard role
	})
}

func TestNobodyGrantsMoreThanTheyHold(t *testing.T) {
	conform(t, func(a *api) {
		a.actWith(`{verbs: [create], apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings]}, {verbs: [get], apiGroups: [""], resources: [pods]}`)
		const role, binding = `{metadata: {name: %s}, rules: [{verbs: [%[1]s], apiGroups: [""], resources: [pods]}]}`, `{metadata: {name: %s}, roleRef: {kind: %s, name: %[1]s}}`
		a.create(roles, role, "get").is(201)
		a.create(roles, role, "delete").is(403).says("not currently held")
		a.create(roleBindings, binding, "ours", "Role").is(409)
		a.create(roleBindings, binding, "cluster-admin", "ClusterRole").is(403)
	})
}

func TestAccessReviewsAgreeWithTheRoles(t *testing.T) {
	conform(t, func(a *api) {
		a.only = []string{"spec", "status.allowed", "status.reason", "status.userInfo.username", "status.userInfo.groups"}
		const asked = `resourceAttributes: {namespace: %s, verb: %s, resource: pods}`
		a.create(ownAccess, `{spec: {`+asked+`}}`, a.namespace, "delete").is(201).has("status.allowed", "true")
		a.actWith(`{verbs: [get], apiGroups: [""], resources: [pods]}`)
		a.create(ownAccess, `{spec: {`+asked+`}}`, a.namespace, "get").is(201).has("status.allowed", "true")
		a.create(ownAccess, `{spec: {`+asked+`}}`, a.namespace, "delete").is(201).has("status.allowed", "false")
		a.create(ownAccess, `{spec: {nonResourceAttributes: {verb: get, path: /apis}}}`).is(201).has("status.allowed", "true")
		a.create(ownAccess, `{}`).is(422)
		a.create(clusterScoped("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews"), `{}`).is(201).has("status.userInfo.username", a.accountName())
		rules := a.create(clusterScoped("authorization.k8s.io/v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews"), `{spec: {namespace: %s}}`, a.namespace).is(201)
		expect.Contains(a, rules.field("status.resourceRules.resources"), "[pods]")

		a.header = nil
		for _, r := range []resource{clusterScoped("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews"), namespaced("authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews")} {
			a.create(r, `{spec: {user: %q, `+asked+`}}`, a.accountName(), a.namespace, "get").is(201).has("status.allowed", "true")
			a.create(r, `{spec: {user: stranger, `+asked+`}}`, a.namespace, "get").is(201).has("status.allowed", "false")
		}
	})
}

func (a *api) post(r resource, target, format string, args ...any) answer {
	a.Helper()
	return a.do("POST", r.at(target), "application/json", a.manifest(r, target, format, args...))
}

func TestATokenStandsForItsAccount(t *testing.T) {
	conform(t, func(a *api) {
		a.create(serviceAccounts, `{metadata: {name: us}}`).is(201)
		a.only = []string{"kind", "spec.expirationSeconds", "status.authenticated", "status.user.username", "status.user.groups"}
		a.post(tokenRequests, "absent/token", `{}`).is(404)
		a.post(tokenRequests, "us/token", `{spec: {expirationSeconds: 1}}`).is(422)
		a.post(tokenRequests, "us/token", `{spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: absent}}}`).is(404)
		forVault := a.post(tokenRequests, "us/token", `{spec: {audiences: [vault]}}`).is(201).field("status.token")
		reviews := clusterScoped("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
		a.create(reviews, `{spec: {token: %s, audiences: [vault]}}`, forVault).is(201).has("status.user.username", a.accountName())
		a.create(reviews, `{spec: {token: %s}}`, forVault).is(201).has("status.authenticated", "")
		a.create(reviews, `{spec: {token: made-up}}`).is(201).has("status.authenticated", "")

		cfg := rest.CopyConfig(a.config)
		cfg.CertData, cfg.KeyData, cfg.BearerToken = nil, nil, a.post(tokenRequests, "us/token", `{}`).is(201).field("status.token")
		dial(a.T, cfg).get(namespaces, "").is(403).says(a.accountName())
	})
}

// A real server remembers its verdict on a token for ten seconds, and issues none for under ten minutes.
func TestATokenEndsWithItsAccountOrItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := inMemory(t)
		for why, end := range map[string]func(){
			"expired":     func() { time.Sleep(2 * time.Hour) },
			"invalidated": func() { a.delete(serviceAccounts, "us").is(200) },
		} {
			a.apply(serviceAccounts, "us", "us", `{}`)
			cfg := rest.CopyConfig(a.config)
			cfg.BearerToken = a.post(tokenRequests, "us/token", `{}`).is(201).field("status.token")
			dial(t, cfg).unrecorded("GET", "/version", "", "").is(200)
			end()
			dial(t, cfg).unrecorded("GET", "/version", "", "").is(401).says(why)
		}
	})
}

func TestImpersonatingTakesTheRightTo(t *testing.T) {
	conform(t, func(a *api) {
		a.create(serviceAccounts, `{metadata: {name: us}}`).is(201)
		cfg := rest.CopyConfig(a.config)
		cfg.CertData, cfg.KeyData = nil, nil
		cfg.BearerToken = a.unrecorded("POST", tokenRequests.at("us/token"), "application/json", a.manifest(tokenRequests, "us", `{}`)).is(201).field("status.token")
		a.actWith(`{verbs: [impersonate], apiGroups: [""], resources: [serviceaccounts], resourceNames: [them]}`)
		us, them := dial(a.T, cfg), "system:serviceaccount:"+a.namespace+":them"
		us.header = http.Header{"Impersonate-User": {them}}
		us.get(namespaces, "").is(403).says(fmt.Sprintf("User %q cannot list", them))
		us.header = http.Header{"Impersonate-User": {them}, "Impersonate-Group": {"system:masters"}}
		us.get(namespaces, "").is(403).says(`cannot impersonate resource "groups"`)
		us.header = http.Header{"Impersonate-User": {"admin"}}
		us.get(namespaces, "").is(403).says(`cannot impersonate resource "users"`)
	})
}
