package main

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAUserInAnotherNamespaceIsFound(t *testing.T) {
	r := newRig(t)
	elsewhere := testenv.Namespace(t, r.Cluster)
	r.withLedger(metav1.ObjectMeta{Namespace: elsewhere, Name: "far"}, r.using(secretKind, "login"))
	r.withLedger(r.Meta("near"), r.using(secretKind, "login"))
	r.remove(r.secret("login", widgetHold))
	expect.Contains(t, r.stuck("secret", "login"), "Widget "+elsewhere+"/far is not being deleted", "also destroys what it stands for")
	// This lists the widgets of the namespace first, and must not find those again among the others.
	r.wantCauses(r.report("-n", r.Namespace), causeNotDeleted, causeNotDeleted)
	if got := strings.Count(r.stuck("-n", r.Namespace), "/near"); got != 1 {
		t.Errorf("the user in the same namespace is shown %d times", got)
	}
}

func TestACycleOfHoldsEndsAndItsAdviceBreaksIt(t *testing.T) {
	r := newRig(t)
	a, b := r.withLedger(r.Meta("a", widgetHold), r.using(widgetKind, "b")), r.withLedger(r.Meta("b", widgetHold), r.using(widgetKind, "a"))
	r.remove(a, b)
	expect.Contains(t, r.stuck("widgets"), fmt.Sprintf("a cycle: Widget %[1]s/a waits for Widget %[1]s/b waits for Widget %[1]s/a", r.Namespace),
		"kubectl stuck widgets.test.ctrlkit.dev/a -n "+r.Namespace+" --release "+cleanup)
	r.wantCauses(r.report("widgets"), causeCycle)
	r.stuck("widgets.test.ctrlkit.dev/a", "--release", cleanup, "--yes")
	r.wantFinalizers(b, cleanup)
}

func TestALongChainIsCutWithTheCommandThatGoesOn(t *testing.T) {
	r := newRig(t)
	for i := range maxDepth + 2 {
		r.remove(r.withLedger(r.Meta(fmt.Sprint("w", i), widgetHold), r.using(widgetKind, fmt.Sprint("w", i-1))))
	}
	expect.Contains(t, r.stuck("widget/w0"), "the chain goes on", fmt.Sprint("kubectl stuck widgets.test.ctrlkit.dev/w", maxDepth))
}

func TestOnlyBlockingDependentsAreShownUnderAForegroundDeletion(t *testing.T) {
	r := newRig(t)
	r.needControllers()
	owner := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("owner")})
	var dependents []*corev1.Secret
	for name, blocks := range map[string]bool{"blocker": true, "bystander": false} {
		meta := r.Meta(name, foreign)
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID, BlockOwnerDeletion: &blocks}}
		dependents = append(dependents, testenv.Create(r, &corev1.Secret{ObjectMeta: meta}))
	}
	r.awaitCollector(&corev1.Secret{ObjectMeta: r.Meta("garbage")})
	r.Must(r.Client().Delete(t.Context(), owner, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	for _, dependent := range dependents {
		testenv.Await(r, dependent, func(s *corev1.Secret) bool { return s.DeletionTimestamp != nil })
	}
	got := r.stuck("cm/owner")
	expect.Contains(t, got, "foregroundDeletion", "waits for its dependents", "/blocker", foreign)
	if strings.Contains(got, "bystander") {
		t.Error("a dependent that does not block is shown")
	}
}

func TestACycleThroughAnOwnerEndsFromEitherSide(t *testing.T) {
	r := newRig(t)
	r.needControllers()
	owner, meta := r.withLedger(r.Meta("owner"), r.using(widgetKind, "part")), r.Meta("part", widgetHold)
	meta.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, testapi.GroupVersion.WithKind("Widget"))}
	r.remove(testenv.Create(r, &widget{ObjectMeta: meta}))
	r.awaitCollector(&widget{ObjectMeta: r.Meta("garbage")})
	r.Must(r.Client().Delete(t.Context(), owner, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	expect.Contains(t, r.stuck("widget/owner"), "a cycle: ", "None can go first")
	expect.Contains(t, r.stuck("widget/part"), "a cycle: ", "Set blockOwnerDeletion to false")
}

// awaitCollector returns once the garbage collector has seen all objects of garbage's kind. Until then it would let their owner go.
func (r *rig) awaitCollector(garbage client.Object) {
	garbage.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "absent", UID: "absent"}})
	r.Gone(testenv.Create(r, garbage))
}

func TestACRDWaitsForItsObjects(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Relic")
	testenv.InstallCRD(t, crd)
	relic := &unstructured.Unstructured{Object: map[string]any{"apiVersion": crd.Spec.Group + "/v1", "kind": "Relic"}}
	relic.SetNamespace(r.Namespace)
	relic.SetName("old")
	relic.SetFinalizers([]string{foreign})
	r.remove(testenv.Create(r, relic), &apiextensionsv1.CustomResourceDefinition{ObjectMeta: crd.ObjectMeta})
	expect.Contains(t, r.stuck("crd", crd.Name), "waits for the objects of its kind", "Relic "+r.Namespace+"/old, terminating", foreign)
}

func TestKubernetesOwnWaitsComeWithNoAdviceToRelease(t *testing.T) {
	r := newRig(t)
	pod := &corev1.Pod{ObjectMeta: r.Meta("web"), Spec: corev1.PodSpec{NodeName: "lost", Containers: []corev1.Container{{Name: "web", Image: "web"}}}}
	r.remove(testenv.Create(r, pod), r.secret("guarded", claimProtection))
	if got := r.stuck("-n", r.Namespace); strings.Contains(got, "--release") {
		t.Error("it suggests a release")
	}
	r.wantCauses(r.report("-n", r.Namespace), causeGracePeriod, causeKubernetes)
}

func TestADamagedLedgerIsNamed(t *testing.T) {
	r := newRig(t)
	meta := r.Meta("a", cleanup)
	meta.Annotations = map[string]string{ledger.Key(cleanup): "{"}
	r.remove(testenv.Create(r, &widget{ObjectMeta: meta}))
	r.wantCauses(r.report("widgets"), causeBadLedger)
	expect.Contains(t, r.stuck("widgets", "--release", cleanup), "its ledger cannot be read", "its holds stay")
}

func TestAForbiddenKindIsNamedAndTheRestIsShown(t *testing.T) {
	r := newRig(t)
	r.remove(r.secret("login", widgetHold), testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("hidden", foreign)}))
	user := testenv.User(t, r.Cluster, r.Namespace, rbacv1.PolicyRule{
		APIGroups: []string{"", testapi.GroupVersion.Group}, Resources: []string{"secrets", "widgets"}, Verbs: []string{"get", "list", "patch"},
	})
	as := "--as=" + user.Impersonate.UserName
	for _, args := range [][]string{{as}, {as, "-n", r.Namespace}} {
		expect.Contains(t, r.stuck(args...), "Secret "+r.Namespace+"/login", "You may not list: ", "configmaps", "Outside the namespace "+r.Namespace)
		parsed := r.report(args...)
		r.wantCauses(parsed, causeUnlisted)
		if !slices.ContainsFunc(parsed.Unlisted, func(g gap) bool { return g.Resource == "configmaps" && g.Forbidden && g.ListedIn == "" }) {
			t.Errorf("configmaps are not among %v", parsed.Unlisted)
		}
	}
	r.refuses(as+" configmaps", "forbidden", "ask as a user who can")
	r.refuses(as+" secret/login --yes --release "+widgetHold, "could not all be listed")
	r.refuses(as+" secrets -A --yes --release "+widgetHold, "forbidden")
}

func TestManyObjectsAreListedInPagesAndHideNoOtherCause(t *testing.T) {
	r := newRig(t)
	const workers, each = 8, 65 // more than one page
	var creating sync.WaitGroup
	for worker := range workers {
		creating.Go(func() {
			for i := range each {
				testenv.Create(r, &widget{ObjectMeta: r.Meta(fmt.Sprint("a", worker, "-", i), foreign)})
			}
		})
	}
	creating.Wait()
	testenv.Create(r, &widget{ObjectMeta: r.Meta("z", "example.com/rare")})
	r.Must(r.Client().DeleteAllOf(t.Context(), &widget{}, client.InNamespace(r.Namespace)))

	expect.Contains(t, r.stuck("widgets"), "example.com/rare", fmt.Sprintf("and %d more", workers*each+1-10))
	var pages, gets int
	for _, req := range r.requests() {
		if strings.HasSuffix(req.URL.Path, "/widgets") {
			pages++
		} else if strings.Contains(req.URL.Path, "/widgets/") {
			gets++
		}
	}
	if pages != 2 || gets != 10 {
		t.Errorf("got %d pages and %d whole objects, want 2 and 10", pages, gets)
	}
	expect.Contains(t, r.stuck("widgets", "--release", foreign), fmt.Sprintf("off %d objects", workers*each), fmt.Sprintf("and %d more", workers*each-10))
}
