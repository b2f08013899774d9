package ensure_test

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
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
	r.ensure(set, "created ConfigMap new", "deleted Service web", "deleted ConfigMap old")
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
	r.ensureQuietly(ensure.Set{Mandatory: kept, Suggested: objects(gadget), Kinds: both})
	r.ensure(ensure.Set{Mandatory: kept}, "deleted Gadget "+namespace.Name+"/g")
	expect.Error(t, r.tryEnsure(ensure.Set{Mandatory: append(objects(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}, Rules: []rbacv1.PolicyRule{{}}}), kept...), Kinds: both}), "verbs")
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

func TestTwoInstallationsOfOneProgramLeaveEachOtherAlone(t *testing.T) {
	r := newRig(t)
	crd, _ := r.ownKind()
	other := testenv.Namespace(t, r.Cluster)
	installation := func(namespace string, names ...string) ensure.Set {
		set := ensure.Set{Name: r.Namespace, Mandatory: objects(crd)}
		for _, name := range names {
			set.Mandatory = append(set.Mandatory, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: namespace + "-" + name}},
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}},
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: namespace + "-" + name}})
		}
		return set
	}
	ours, theirs := installation(r.Namespace, "a", "b"), installation(other, "a", "b")
	for _, set := range []ensure.Set{ours, theirs} {
		_, err := set.Ensure(t.Context(), r.operator)
		r.Must(err)
	}
	r.ensureQuietly(ours)
	r.ensure(installation(r.Namespace, "a"), "deleted ClusterRole "+r.Namespace+"-b", "deleted ConfigMap default/"+r.Namespace+"-b", "deleted ConfigMap b")
	r.ensureQuietly(theirs)
	expect.Error(t, r.tryEnsure(ensure.Set{Kinds: objects(&corev1.ConfigMap{})}), "cannot tell which", other)
}

func TestTwoInstallationsWithAnObjectInCommonLeaveEachOtherAlone(t *testing.T) {
	r := newRig(t)
	crd, _ := r.ownKind()
	other := testenv.Namespace(t, r.Cluster)
	common := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: r.Namespace}}
	round := func(home string, shared client.Object, names ...string) (deleted []string) {
		t.Helper()
		set := ensure.Set{Name: r.Namespace, Mandatory: objects(common, shared), Kinds: objects(crd)}
		for _, name := range names {
			set.Mandatory = append(set.Mandatory, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: name}})
		}
		changes, err := set.EnsureFrom(t.Context(), r.operator, home)
		r.Must(err)
		for _, change := range changes {
			if change.Op == ensure.Deleted {
				deleted = append(deleted, change.Key.String())
			}
		}
		return deleted
	}
	both := func() {
		t.Helper()
		if deleted := append(round(r.Namespace, crd, "a", "b"), round(other, crd, "a", "b")...); len(deleted) > 0 {
			t.Errorf("deleted %v", deleted)
		}
	}
	both()
	before := len(r.Writes())
	if both(); len(r.Writes()) > before {
		t.Errorf("at rest they wrote %v", r.Writes()[before:])
	}
	// One of them drops a ConfigMap of its own, and the CRD that the other still has.
	if deleted := round(other, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: other}}, "a"); !slices.Equal(deleted, []string{other + "/b"}) {
		t.Errorf("deleted %v", deleted)
	}
	if deleted := round(r.Namespace, r.configMap("d", ""), "a", "b"); !slices.Equal(deleted, []string{"/" + crd.GetName()}) {
		t.Errorf("the last to drop the CRD deleted %v", deleted)
	}
}

func TestAKindAndANamespaceThatHaveLeftTheSetAreRemembered(t *testing.T) {
	r := newRig(t)
	far, role := r.configMap("far", "1"), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}
	far.Namespace = testenv.Namespace(t, r.Cluster)
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1"))}, "created ConfigMap a")
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1"), far, role)}, "created ConfigMap "+far.Namespace+"/far", "created ClusterRole "+role.Name)

	set := ensure.Set{Mandatory: objects(r.configMap("a", "2"))}
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Verb == "delete" }, Times: 2, Refuse: http.StatusInternalServerError})
	expect.Error(t, r.tryEnsure(set, "updated ConfigMap a"), "500")
	r.ensure(set, "deleted ClusterRole "+role.Name, "deleted ConfigMap "+far.Namespace+"/far")
	before := len(r.Requests())
	if r.ensureQuietly(set); len(r.Requests()) != before+1 {
		t.Errorf("it still looks for them: %v", r.Requests()[before:])
	}
}

func TestAKindIsPrunedThoughKindsNamesAVersionThatHasGone(t *testing.T) {
	r := newRig(t)
	crd, gadget := r.ownKind()
	r.ensure(ensure.Set{Mandatory: objects(crd, gadget)}, "created CustomResourceDefinition "+crd.Name, "created Gadget g")
	gadget.SetAPIVersion(crd.Spec.Group + "/v1beta1")
	r.ensure(ensure.Set{Kinds: objects(gadget)}, "deleted Gadget g")
}

func TestAClaimAndItsNamespaceStayUnlessKindsNamesClaims(t *testing.T) {
	r := newRig(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace + "-data"}}
	claim := testapi.Claim(namespace.Name, "data")
	r.ensure(ensure.Set{Mandatory: objects(claim, namespace, r.configMap("a", "1"))},
		"created Namespace "+namespace.Name, "created PersistentVolumeClaim "+namespace.Name+"/data", "created ConfigMap a")
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1")), Kinds: objects(&corev1.Namespace{})})
	r.ensure(ensure.Set{Mandatory: objects(r.configMap("a", "1")), Kinds: objects(claim, &corev1.Namespace{})},
		"deleted PersistentVolumeClaim "+namespace.Name+"/data", "deleted Namespace "+namespace.Name)
}

func TestWhatAHeldBackDeploymentUsesIsNotPruned(t *testing.T) {
	r := newRig(t)
	release := func(config string) ensure.Set {
		d := r.deployment()
		d.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: config}}}}
		return ensure.Set{Name: r.Namespace, Mandatory: objects(r.configMap(config, ""), &corev1.Secret{ObjectMeta: r.Meta("s"), StringData: map[string]string{"k": config}}, d)}
	}
	_, err := release("v1").Ensure(t.Context(), r.operator)
	r.Must(err)
	refusal := r.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: func(q kittest.Request) bool { return q.IsWrite() && q.Resource == "secrets" }})
	if _, err = release("v2").Ensure(t.Context(), r.operator); err == nil || !r.exists(r.configMap("v1", "")) {
		t.Fatalf("the old ConfigMap has gone, or the round has worked: %v", err)
	}
	refusal.Remove()
	if _, err = release("v2").Ensure(t.Context(), r.operator); err != nil || r.exists(r.configMap("v1", "")) {
		t.Errorf("it is still there: %v", err)
	}
}
