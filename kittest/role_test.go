package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func roleFile(t testing.TB, documents ...string) string {
	path := filepath.Join(t.TempDir(), "role.yaml")
	must(t, os.WriteFile(path, []byte(strings.Join(documents, "\n---\n")), 0o600))
	return path
}

func rbacObject(kind, metadata, rest string) string {
	return fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {%s}, %s}", kind, metadata, rest)
}

func clusterRole(rules ...string) string {
	return rbacObject("ClusterRole", "name: ours", "rules: ["+strings.Join(rules, ", ")+"]")
}

func coreRule(resource, verbs string) string {
	return fmt.Sprintf(`{apiGroups: [""], resources: [%s], verbs: [%s]}`, resource, verbs)
}

func under(t *testing.T, role string) (*kittest.Cluster, client.WithWatch) {
	opts := options
	opts.Role = role
	c := kittest.InMemory(t, opts)
	return c, operatorClient(t, c)
}

// chores has one request of each sort for which the server asks more, or less, than its verb.
func chores(ctx context.Context, cluster *rest.Config, ns string) error {
	c, err := client.New(cluster, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	named, w := metav1.ObjectMeta{Namespace: ns, Name: "a"}, widget(ns, "a")
	role := &rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}}}
	return errors.Join(
		c.Apply(ctx, corev1ac.ConfigMap("new", ns), client.FieldOwner("us")),
		c.Apply(ctx, corev1ac.Secret("old", ns).WithLabels(map[string]string{"a": "b"}), client.FieldOwner("us")),
		c.Create(ctx, w),
		c.Status().Patch(ctx, w, client.RawPatch(types.MergePatchType, []byte(`{"status":{"note":"a"}}`))),
		c.Create(ctx, role),
		c.Patch(ctx, role, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/rules/0/verbs/-","value":"delete"}]`))),
		c.Create(ctx, &rbacv1.RoleBinding{ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "given"}}),
		c.Patch(ctx, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "mighty"}}, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":["a.dev/b"]}}`))),
		c.Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{}}}),
	)
}

// choresIn makes a namespace with what the chores expect to find.
func choresIn(t *testing.T, c *kittest.Cluster) string {
	ns := testenv.Namespace(t, c)
	role := func(name, resource, verb string) *rbacv1.Role {
		return &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: name}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{verb}}}}
	}
	for _, obj := range []client.Object{&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "old"}}, role("given", "services", "list"), role("mighty", "*", "*")} {
		must(t, c.Client().Create(t.Context(), obj))
	}
	return ns
}

func TestRulesAreEnoughForARealServerAndEachIsNeededThereAsUnderARole(t *testing.T) {
	t.Parallel()
	c := kittest.InMemory(t, options)
	must(t, chores(t.Context(), c.Config(), choresIn(t, c)))
	rules := c.Rules()
	got, err := yaml.Marshal(rules)
	must(t, err)
	var want []rbacv1.PolicyRule
	must(t, yaml.UnmarshalStrict([]byte(`[`+strings.Join([]string{
		coreRule("configmaps", "create, patch"), coreRule("pods", "delete, get"), coreRule("secrets", "patch"), coreRule("services", "list"),
		`{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}`,
		`{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [create, patch]}`,
		`{apiGroups: [test.ctrlkit.dev], resources: [widgets], verbs: [create]}`,
		`{apiGroups: [test.ctrlkit.dev], resources: [widgets/status], verbs: [patch]}`,
	}, ",")+`]`), &want))
	if fmt.Sprint(rules) != fmt.Sprint(want) {
		t.Fatalf("got the rules\n%s", got)
	}

	var all []rbac.Right
	for _, rule := range rules {
		all = append(all, rbac.RightsOf(rule)...)
	}
	server, _ := testenv.New(t)
	must(t, chores(t.Context(), server.Config(), choresIn(t, server)))
	if fmt.Sprint(server.Rules()) != fmt.Sprint(want) {
		t.Errorf("on a real server, the rules are %v", server.Rules())
	}
	for _, without := range append(slices.Clone(all), rbac.Right{}) {
		var kept []rbacv1.PolicyRule
		for _, r := range all {
			if r != without {
				kept = append(kept, rbacv1.PolicyRule{APIGroups: []string{r.Group}, Resources: []string{r.Resource}, Verbs: []string{r.Verb}})
			}
		}
		listed, err := yaml.Marshal(kept)
		must(t, err)
		guarded, _ := under(t, roleFile(t, "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: a}\nrules:\n"+string(listed)))
		ns := choresIn(t, server)
		onReal, underRole := chores(t.Context(), testenv.User(t, server, ns, kept...), ns), chores(t.Context(), guarded.Config(), choresIn(t, guarded))
		if lacks := without != (rbac.Right{}); apierrors.IsForbidden(onReal) != lacks || apierrors.IsForbidden(underRole) != lacks || (onReal == nil) != (underRole == nil) {
			t.Errorf("without %v, the real server says: %v\nand the Role: %v", without, onReal, underRole)
		}
	}
}

func TestRulesHaveWhatAnyServerAndAnyFaultWouldAskFor(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		op := operatorClient(t, c)
		events, err := op.Watch(t.Context(), &corev1.SecretList{}, client.InNamespace(ns), &client.ListOptions{Raw: &metav1.ListOptions{
			SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
		}})
		must(t, err)
		events.Stop()
		c.Inject(kittest.Fault{Refuse: http.StatusConflict})
		expect.Error(t, op.Delete(t.Context(), configMap(ns, "a")), "refused")
		other := c.Config()
		other.Impersonate.UserName = "system:serviceaccount:a:b"
		tenant, err := client.New(other, client.Options{Mapper: op.RESTMapper()})
		must(t, err)
		expect.Error(t, tenant.List(t.Context(), &corev1.PodList{}), `"system:serviceaccount:a:b" cannot list`)
		var got []string
		for _, rule := range c.Rules() {
			got = append(got, fmt.Sprint(rule.Resources, rule.Verbs))
		}
		if want := "[[configmaps] [delete] [secrets] [list watch] [serviceaccounts] [impersonate]]"; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestWhatARoleLacksIsRefusedAndNotDone(t *testing.T) {
	t.Parallel()
	var c *kittest.Cluster
	s := spyOn(t, func(tb testing.TB) {
		c = kittest.InMemory(tb, kittest.Options{Role: roleFile(t, clusterRole(coreRule("configmaps", "patch"),
			`{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [create]}`,
			`{apiGroups: [""], resources: [secrets], resourceNames: [ours], verbs: [get]}`))})
		ctx, op := t.Context(), operatorClient(t, c)
		apply := client.RawPatch(types.ApplyYAMLPatchType, []byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`))
		expect.Error(t, op.Patch(ctx, configMap("default", "a"), apply, client.FieldOwner("us")), `cannot create resource "configmaps" in API group "" in the namespace "default"`)
		role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"apps"}, Resources: []string{"*"}, Verbs: []string{"get"}}}}
		expect.Error(t, op.Create(ctx, role), "forbidden")
		if exists(t, c, "default", "a") || c.Client().Get(ctx, client.ObjectKeyFromObject(role), role) == nil {
			t.Error("a write that was refused has been made")
		}
		for name, allowed := range map[string]bool{"ours": true, "theirs": false} {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Name: name},
			}}
			expect.NoError(t, op.Create(ctx, review))
			if err := op.Get(ctx, client.ObjectKey{Namespace: "default", Name: name}, &corev1.Secret{}); apierrors.IsForbidden(err) == allowed || review.Status.Allowed != allowed {
				t.Errorf("getting %s: %v, and the review says %t", name, err, review.Status.Allowed)
			}
		}
	})
	wantText(t, s.output.String(), "does not allow the operator to create configmaps, get *.apps, get secrets",
		`- {apiGroups: [""], resources: [configmaps], verbs: [create]}`, `- {apiGroups: [apps], resources: ["*"], verbs: [get]}`,
		`// +kubebuilder:rbac:groups="",resources=configmaps,verbs=create`)
	wantText(t, fmt.Sprint(c.Writes()), "apply configmaps default/a: 403")
}

func TestTheVerbsEscalateAndBindStandInForWhatIsGiven(t *testing.T) {
	t.Parallel()
	_, op := under(t, roleFile(t, clusterRole(`{apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, escalate]}`,
		`{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [cluster-admin], verbs: [bind]}`)))
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }
	must(t, op.Create(t.Context(), &rbacv1.Role{ObjectMeta: named("a"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}}}))
	must(t, op.Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: named("a"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}}))
	expect.Error(t, op.Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: named("b"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "a"}}), `cannot get resource "pods"`)
	expect.Error(t, op.Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: named("c"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "absent"}}), `cannot bind resource "roles"`)
}

func TestAFolderGivesWhatItsBindingsWould(t *testing.T) {
	t.Parallel()
	binding := func(kind, metadata, ref, subject string) string {
		return rbacObject(kind, metadata, fmt.Sprintf("roleRef: {%s}, subjects: [{kind: %s, name: us, namespace: system}]", ref, subject))
	}
	lists := func(resource string) string { return "rules: [" + coreRule(resource, "list") + "]" }
	dir := t.TempDir()
	for name, documents := range map[string][]string{
		"kustomization.yaml": {"resources: [role.yaml]"},
		"role.yaml":          {"# generated", rbacObject("ClusterRole", "name: manager", lists("pods")), binding("ClusterRoleBinding", "name: a", "kind: ClusterRole, name: manager", "ServiceAccount")},
		"election.yml":       {rbacObject("Role", "name: election", lists("configmaps")), binding("RoleBinding", "name: b", "kind: Role, name: election", "ServiceAccount")},
		"narrowed.yaml":      {rbacObject("ClusterRole", "name: narrowed", lists("services")), binding("RoleBinding", "name: c, namespace: shop", "kind: ClusterRole, name: narrowed", "ServiceAccount")},
		"editor.yaml":        {rbacObject("ClusterRole", "name: editor", lists("secrets")), binding("ClusterRoleBinding", "name: d", "kind: ClusterRole, name: editor", "Group")},
		"gathered.yaml": {
			rbacObject("ClusterRole", "name: whole", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: of-ours}}]}"),
			rbacObject("ClusterRole", "name: part, labels: {part: of-ours}", lists("podtemplates")), binding("ClusterRoleBinding", "name: e", "kind: ClusterRole, name: whole", "ServiceAccount"),
		},
	} {
		// As an editor on Windows saves it.
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("\ufeff"+strings.Join(documents, "\r\n---\r\n")+"\r\n"), 0o600))
	}
	_, op := under(t, dir)
	for list, want := range map[client.ObjectList]string{
		&corev1.PodList{}: "[all shop system]", &corev1.PodTemplateList{}: "[all shop system]", &corev1.ConfigMapList{}: "[system]", &corev1.ServiceList{}: "[shop]", &corev1.SecretList{}: "[]",
	} {
		var got []string
		for _, place := range []string{"all", "shop", "system"} {
			if op.List(t.Context(), list, client.InNamespace(strings.TrimPrefix(place, "all"))) == nil {
				got = append(got, place)
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%T can be listed in %v, want %v", list, got, want)
		}
	}
}

func TestARoleThatCannotBeReadNamesTheCauseAndTheFix(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{
		"config/absent.yaml":    "relative to the package under test",
		t.TempDir():             "holds no Role and no ClusterRole",
		roleFile(t, "rules: ["): "role.yaml: error converting YAML",
		roleFile(t, clusterRole(`{verbs: [get], resources: [pods]}`)):                                                 "ClusterRole ours: rule 1 allows nothing",
		roleFile(t, clusterRole(`{verbs: [get], apiGroups: [""], resources: [pods], resourceName: [a]}`)):             `unknown field "resourceName"`,
		roleFile(t, clusterRole(coreRule("pods", "get")), rbacObject("RoleBinding", "name: a", "roleRef: {name: b}")): "none gives one of its roles to a ServiceAccount",
	} {
		wantFailure(t, func(tb testing.TB) { kittest.InMemory(tb, kittest.Options{Role: path}) }, "Options.Role", want)
	}
}

func TestABindingIsNeverOverlooked(t *testing.T) {
	t.Parallel()
	role := rbacObject("ClusterRole", "name: manager", "rules: ["+coreRule("pods", "list")+"]")
	binding := rbacObject("RoleBinding", "name: b, namespace: shop", "roleRef: {kind: ClusterRole, name: manager}, subjects: [{kind: ServiceAccount, name: us}]")
	text := role + "\n---\n" + binding + "\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	for _, saved := range []string{wide, strings.ReplaceAll(text, "\n", "\r")} {
		file := filepath.Join(t.TempDir(), "role.yaml")
		must(t, os.WriteFile(file, []byte(saved), 0o600))
		if _, op := under(t, file); op.List(t.Context(), &corev1.PodList{}) == nil {
			t.Errorf("the binding in %.20q was not read", saved)
		}
	}
}
