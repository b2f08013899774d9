package children_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These are the rules that docs/children.md lists.
var (
	parentRules = []rbacv1.PolicyRule{
		{APIGroups: []string{"test.ctrlkit.dev"}, Resources: []string{"widgets"}, Verbs: []string{"get", "list", "watch", "patch"}},
		{APIGroups: []string{"test.ctrlkit.dev"}, Resources: []string{"widgets/status"}, Verbs: []string{"patch"}},
	}
	childRule = rbacv1.PolicyRule{
		APIGroups: []string{""},
		Resources: []string{"configmaps"},
		Verbs:     []string{"get", "list", "watch", "create", "patch", "delete"},
	}
)

func (r *rig) register(inner reconciler) {
	r.Start(r.t, func(ctx context.Context, _ *rest.Config) error {
		mgr, err := manager.New(r.server, manager.Options{
			Scheme: testapi.Scheme(), Logger: logr.FromSlogHandler(slog.DiscardHandler), Metrics: metrics.Options{BindAddress: "0"},
			Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{r.namespace: {}}},
		})
		if err != nil {
			return err
		}
		if err := ctrlkit.Register(mgr, r.recorded(inner), config{Name: r.namespace, Finalizer: finalizer, Condition: "Ready"}); err != nil {
			return err
		}
		return mgr.Start(ctx)
	})
}

func TestTheDocumentedRulesSuffice(t *testing.T) {
	r := newRig(t)
	r.server = testenv.User(t, r.Cluster, r.namespace, append(parentRules, childRule)...)
	create(r, &corev1.ConfigMap{ObjectMeta: r.meta("adopted"), Data: map[string]string{"key": ""}})
	s := adopting(listed())
	s.Kinds[0].Update = children.Recreate
	r.start(s)
	p := r.ready(r.parent("p", "adopted replaced=1 pruned"))
	r.setValue(p, "adopted replaced=2")
	r.ready(p)
	r.delete(p)
	r.gone(p)
	for _, p := range r.history() {
		r.must(p.err)
	}
}

func TestAMissingVerbIsNamedAndWorksOnceGranted(t *testing.T) {
	for _, verb := range []string{"list", "watch", "create", "patch"} {
		t.Run(verb, func(t *testing.T) {
			r := newRig(t)
			rule := *childRule.DeepCopy()
			rule.Verbs = slices.DeleteFunc(rule.Verbs, func(v string) bool { return v == verb })
			r.server = testenv.User(t, r.Cluster, r.namespace, append(parentRules, rule)...)
			r.start(listed())
			p := r.blocked(r.parent("p", "a"), "cannot "+verb, "configmaps")
			testenv.Grant(t, r.Cluster, r.server, r.namespace, childRule)
			r.nudge(p)
			r.ready(p)
		})
	}
}

func TestUnderANamespacedRoleASetKeepsToTheParentsNamespace(t *testing.T) {
	r := newRig(t)
	other := testenv.Namespace(t, r.Cluster)
	r.server = testenv.User(t, r.Cluster, r.namespace, append(parentRules, childRule)...)
	testenv.Grant(t, r.Cluster, r.server, other, childRule)
	refusals := func() int {
		return len(slices.DeleteFunc(r.Requests(), func(req kittest.Request) bool {
			return req.Resource != "configmaps" || req.Code != http.StatusForbidden
		}))
	}
	r.register(listed())
	p := r.ready(r.parent("p", "a"))
	first := refusals()
	r.ready(r.parent("q", "b"))
	if first == 0 || refusals() != first {
		t.Errorf("%d refused requests for one parent and %d for two", first, refusals())
	}

	// It may write there, but would not look there after a restart.
	far := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "far"}}
	r.setValue(p, "a "+other+"/far")
	r.blocked(p, "all namespaces", "cannot list configmaps")
	if r.exists(far) {
		t.Fatal("a child was created where it could not be found again")
	}
	testenv.Grant(t, r.Cluster, r.server, "", childRule)
	r.nudge(p)
	r.ready(p)
	r.delete(p)
	r.gone(p)
	if r.exists(far) {
		t.Error("the child outlived its parent")
	}
}

func TestALiteralUnderANamespacedRoleWorks(t *testing.T) {
	r := newRig(t)
	c, err := client.New(testenv.User(t, r.Cluster, r.namespace, childRule), client.Options{Scheme: testapi.Scheme()})
	r.must(err)
	req := &request{Object: r.parent("p", "a b"), Client: c}
	_, err = listed().CreateOrUpdate(t.Context(), req)
	r.must(err)

	requests := r.since(false)
	req.Object.Spec.Value = "a"
	_, err = listed().CreateOrUpdate(t.Context(), req)
	r.must(err)
	r.expect(requests(), "delete configmaps b")
	if action, err := listed().Delete(t.Context(), req); action != ctrlkit.Done() || err != nil || r.exists(&corev1.ConfigMap{ObjectMeta: r.meta("a")}) {
		t.Errorf("Delete gave %v, %v", action, err)
	}
}
