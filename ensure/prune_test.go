package ensure_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestOnlyTheSetsOwnObjectsArePruned(t *testing.T) {
	r := newRig(t)
	r.ensure(ensure.Set{Name: r.Namespace + "-other", Mandatory: objects(r.configMap("other", "1"))}, "created ConfigMap other")
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("old", "1"), r.configMap("taken", "1"), r.configMap("bare", "1"), r.service())},
		"created ConfigMap old", "created ConfigMap taken", "created ConfigMap bare", "created Service web")
	r.edit(r.configMap("taken", ""), takeOver)
	r.edit(r.configMap("bare", ""), `{"metadata":{"annotations":{"ctrlkit.dev/auto-update":null}}}`)
	marked := get(r, r.configMap("old", ""))
	for _, duplicate := range objects(r.configMap("copy", "1"), &corev1.Secret{ObjectMeta: r.Meta("old")},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: testenv.Namespace(t, r.Cluster), Name: "old"}}) {
		duplicate.SetLabels(marked.Labels)
		duplicate.SetAnnotations(marked.Annotations)
		r.Must(r.Client().Create(t.Context(), duplicate))
	}

	_, unserved := r.ownKind()
	set := ensure.Set{Mandatory: objects(r.configMap("new", "1")), Kinds: objects(&corev1.Secret{}, unserved)}
	r.ensure(set, "created ConfigMap new", "deleted ConfigMap old")
	set.Kinds = objects(&corev1.Service{})
	r.ensure(set, "deleted Service web")
	r.ensureQuietly(set)
	if r.exists(marked) || !r.exists(r.configMap("other", "")) {
		t.Error("the changes reported are not those made")
	}
}

func TestAnObjectThatAnotherDeletedFirstIsNoChange(t *testing.T) {
	r := newRig(t)
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1"), r.configMap("b", "1"))}, "created ConfigMap a", "created ConfigMap b")
	r.Inject(kittest.Fault{Before: func() { _ = r.Client().Delete(t.Context(), r.configMap("a", "")) }})
	r.ensure(ensure.Set{Kinds: objects(&corev1.ConfigMap{})}, "deleted ConfigMap b")
}

func TestTwoSetsDoNotFightOverAnObject(t *testing.T) {
	r := newRig(t)
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1"))}, "created ConfigMap a")
	rival := ensure.Set{Name: r.Namespace + "-rival", Mandatory: objects(r.configMap("a", "2"))}
	expect.Error(t, r.tryEnsure(rival), `belongs to set "`+r.Namespace+`"`)
	r.edit(r.configMap("a", ""), `{"metadata":{"labels":{"ctrlkit.dev/ensure-set":null}}}`)
	r.ensure(rival, "updated ConfigMap a")
	r.ensureQuietly(ensure.Set{Kinds: objects(&corev1.ConfigMap{})})
}

func TestCRDsAndNamespacesArePrunedOnlyIfNamedAndUnused(t *testing.T) {
	r := newRig(t)
	crd, gadget := r.ownKind()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace + "-old"}}
	kept := objects(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace + "-kept"}})
	gadget.SetNamespace(namespace.Name)
	r.ensure(ensure.Set{Mandatory: objects(crd, namespace, kept[0], gadget)},
		"created CustomResourceDefinition "+crd.Name, "created Namespace "+namespace.Name, "created Namespace "+r.Namespace+"-kept", "created Gadget "+namespace.Name+"/g")

	both := objects(&apiextensionsv1.CustomResourceDefinition{}, &corev1.Namespace{})
	r.ensureQuietly(ensure.Set{Mandatory: kept})
	r.ensureQuietly(ensure.Set{Mandatory: kept, Suggested: objects(gadget), Kinds: both})
	expect.Error(t, r.tryEnsure(ensure.Set{Mandatory: kept, Suggested: objects(r.configMap("Invalid", "")), Kinds: both}), "Invalid")
	r.ensure(ensure.Set{Mandatory: kept, Kinds: both}, "deleted CustomResourceDefinition "+crd.Name, "deleted Namespace "+namespace.Name)
}

func TestTheSmallestRulesSuffice(t *testing.T) {
	r := newRig(t)
	crd, _ := r.ownKind()
	inNamespace := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "create", "patch", "delete"}},
	}
	inCluster := []rbacv1.PolicyRule{
		{APIGroups: []string{"apiextensions.k8s.io"}, Resources: []string{"customresourcedefinitions"}, ResourceNames: []string{crd.Name}, Verbs: []string{"get", "create", "patch"}},
	}
	user := testenv.User(t, r.Cluster, r.Namespace, inNamespace...)
	testenv.Grant(t, r.Cluster, user, "", inCluster...)
	r.operator = r.clientFor(user)

	r.Must(r.Client().Create(t.Context(), r.configMap("theirs", "1")))
	r.ensure(ensure.Set{Mandatory: objects(crd), Suggested: objects(r.configMap("a", "1"), r.configMap("b", "1"), r.configMap("theirs", "2"))},
		"created CustomResourceDefinition "+crd.Name, "created ConfigMap a", "created ConfigMap b", "yielded ConfigMap theirs")
	set := ensure.Set{Mandatory: objects(crd, r.configMap("a", "2"))}
	r.ensure(set, "updated ConfigMap a", "deleted ConfigMap b")

	set.Kinds = objects(&corev1.Secret{})
	expect.Error(t, r.tryEnsure(set), "list Secret objects to prune them", "forbidden")
}
