package rights

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func roleOf(kind, namespace, name string) rbacv1.ClusterRole {
	return rbacv1.ClusterRole{
		TypeMeta: metav1.TypeMeta{Kind: kind}, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}},
	}
}

func clusterBinding(role rbacv1.ClusterRole, accounts ...string) rbacv1.RoleBinding {
	b := rbacv1.RoleBinding{
		TypeMeta: metav1.TypeMeta{Kind: "ClusterRoleBinding"}, ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef: rbacv1.RoleRef{Kind: role.Kind, Name: role.Name},
	}
	for _, name := range accounts {
		b.Subjects = append(b.Subjects, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: "system", Name: name})
	}
	return b
}

func TestManifestsThatWouldGiveMoreThanAClusterDoesAreRefused(t *testing.T) {
	t.Parallel()
	manager, agent, local := roleOf("ClusterRole", "", "manager"), roleOf("ClusterRole", "", "agent"), roleOf("Role", "shop", "local")
	for want, m := range map[string]Manifests{
		"several ServiceAccounts (agent, operator)": {[]rbacv1.ClusterRole{manager, agent}, []rbacv1.RoleBinding{clusterBinding(manager, "operator"), clusterBinding(agent, "agent")}},
		"ClusterRoleBinding local names a Role":     {[]rbacv1.ClusterRole{local}, []rbacv1.RoleBinding{clusterBinding(local, "operator")}},
		"ClusterRole manager is there twice":        {Roles: []rbacv1.ClusterRole{manager, {TypeMeta: manager.TypeMeta, ObjectMeta: manager.ObjectMeta}}},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := NewRole("rbac", m)
			expect.Error(t, err, want)
		})
	}
}

func TestSharedRolesAndExactCopiesAreAccepted(t *testing.T) {
	t.Parallel()
	manager, shared := roleOf("ClusterRole", "", "manager"), roleOf("ClusterRole", "", "shared")
	for _, m := range []Manifests{
		{[]rbacv1.ClusterRole{manager, shared}, []rbacv1.RoleBinding{clusterBinding(manager, "operator"), clusterBinding(shared, "agent"), clusterBinding(shared, "operator")}},
		{Roles: []rbacv1.ClusterRole{manager, manager, roleOf("Role", "a", "manager"), {TypeMeta: metav1.TypeMeta{Kind: "Role"}, ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "manager"}}}},
	} {
		_, err := NewRole("rbac", m)
		expect.NoError(t, err)
	}
}
