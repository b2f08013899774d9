package testenv_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestUserHasOnlyTheGrantedRules(t *testing.T) {
	c, ns := testenv.New(t)
	rule := func(resource string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"list"}}
	}
	user := testenv.User(t, c, ns, rule("configmaps"))
	cl, err := client.New(user, client.Options{})
	expect.NoError(t, err)
	expect.NoError(t, cl.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(ns)))
	if err := cl.List(t.Context(), &corev1.ConfigMapList{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing in all namespaces: %v, want forbidden", err)
	}
	if err := cl.List(t.Context(), &corev1.SecretList{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing Secrets: %v, want forbidden", err)
	}
	testenv.Grant(t, c, user, "", rule("secrets"))
	expect.NoError(t, cl.List(t.Context(), &corev1.SecretList{}))
	if requests := c.Requests(); requests[len(requests)-1].String() != "list secrets: 200" {
		t.Errorf("the user's requests were not recorded: %v", requests)
	}
}

func TestChildrenOfAWidgetAreCollected(t *testing.T) {
	c, ns := testenv.New(t)
	if !testenv.Plane(t).Collecting() {
		t.Skip("kube-controller-manager is not installed")
	}
	parent := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "parent"}}
	expect.NoError(t, c.Client().Create(t.Context(), parent))
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "child",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(parent, testapi.GroupVersion.WithKind("Widget"))}}}
	expect.NoError(t, c.Client().Create(t.Context(), child))
	expect.NoError(t, c.Client().Delete(t.Context(), parent))
	kittest.WaitGone(t, c, child)
}

func TestInstalledCRDIsServedAndSurvivesARestart(t *testing.T) {
	c, ns := testenv.New(t)
	testenv.InstallCRD(t, testapi.CRD(ns+".example.com", "Gadget"))
	gadget := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": ns + ".example.com/v1", "kind": "Gadget", "metadata": map[string]any{"namespace": ns, "name": "a"},
	}}
	expect.NoError(t, c.Client().Create(t.Context(), gadget))
	expect.NoError(t, testenv.Plane(t).RestartAPIServer(t.Context(), func() {
		if err := c.Client().List(t.Context(), &corev1.SecretList{}); err == nil {
			t.Error("the server answered while it was down")
		}
	}))
	if got := kittest.WaitFor(t, c, gadget, nil); got.GetUID() != gadget.GetUID() {
		t.Errorf("UID %s after the restart, want %s", got.GetUID(), gadget.GetUID())
	}
}
