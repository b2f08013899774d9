package testenv

import (
	"context"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/kittest"
)

// User returns c.Config() as a new user who is bound to exactly these rules, in
// one namespace or, if that is empty, in the whole cluster. Its requests are
// recorded by c and subject to c's faults.
func User(t testing.TB, c *kittest.Cluster, namespace string, rules ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	user := c.Config()
	user.Impersonate.UserName = "user-" + rand.String(8)
	Grant(t, c, user, namespace, rules...)
	return user
}

// Grant gives further rules to a config from User, and returns once they are in force.
func Grant(t testing.TB, c *kittest.Cluster, user *rest.Config, namespace string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	name := user.Impersonate.UserName
	id := name + "-" + rand.String(8)
	// A rule for a resource that does not exist shows when the authorizer has seen the role and its binding.
	marker := rbacv1.PolicyRule{APIGroups: []string{"marker.test"}, Resources: []string{id}, Verbs: []string{"get"}}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: id}, Rules: append([]rbacv1.PolicyRule{marker}, rules...)}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: id}
	subjects := []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}}
	meta := metav1.ObjectMeta{Name: id, Namespace: namespace}

	err := c.Client().Create(t.Context(), role)
	if err == nil && namespace == "" {
		err = c.Client().Create(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
	} else if err == nil {
		err = c.Client().Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
	}
	if err == nil {
		err = wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               name,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Group: marker.APIGroups[0], Resource: id, Verb: "get"},
			}}
			err := c.Client().Create(ctx, review)
			return review.Status.Allowed, err
		})
	}
	if err != nil {
		t.Fatalf("testenv: granting rules to %s: %v", name, err)
	}
}
