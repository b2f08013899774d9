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

// These are the rules that docs/config.md lists.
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
	r.Start(r.T, func(ctx context.Context, _ *rest.Config) error {
		mgr, err := manager.New(r.Server, manager.Options{
			Scheme: testapi.Scheme(), Logger: logr.FromSlogHandler(slog.DiscardHandler), Metrics: metrics.Options{BindAddress: "0"},
			Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{r.Namespace: {}}},
		})
		if err != nil {
			return err
		}
		if err := ctrlkit.Register(mgr, r.recorded(inner), config{Name: r.Namespace, Finalizer: finalizer, Condition: "Ready"}); err != nil {
			return err
		}
		return mgr.Start(ctx)
	})
}

func TestTheDocumentedRulesSuffice(t *testing.T) {
	r := newRig(t)
	r.Server = testenv.User(t, r.Cluster, r.Namespace, append(parentRules, childRule)...)
	testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("adopted"), Data: map[string]string{"key": ""}})
	s := adopting(listed())
	s.Kinds[0].Update = children.Recreate
	r.start(s)
	p := r.ready(r.parent("p", "adopted replaced=1 pruned"))
	r.setValue(p, "adopted replaced=2")
	r.ready(p)
	r.delete(p)
	r.Gone(p)
	for _, p := range r.history() {
		r.Must(p.err)
	}
}

func TestAMissingVerbIsNamedAndWorksOnceGranted(t *testing.T) {
	for _, verb := range []string{"list", "watch", "create", "patch"} {
		t.Run(verb, func(t *testing.T) {
			r := newRig(t)
			rule := *childRule.DeepCopy()
			rule.Verbs = slices.DeleteFunc(rule.Verbs, func(v string) bool { return v == verb })
			r.Server = testenv.User(t, r.Cluster, r.Namespace, append(parentRules, rule)...)
			r.start(listed())
			p := r.blocked(r.parent("p", "a"), "cannot "+verb, "configmaps")
			testenv.Grant(t, r.Cluster, r.Server, r.Namespace, childRule)
			r.nudge(p)
			r.ready(p)
		})
	}
}

func TestUnderANamespacedRoleASetKeepsToTheParentsNamespace(t *testing.T) {
	r := newRig(t)
	other := testenv.Namespace(t, r.Cluster)
	r.Server = testenv.User(t, r.Cluster, r.Namespace, append(parentRules, childRule)...)
	testenv.Grant(t, r.Cluster, r.Server, other, childRule)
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
	testenv.Grant(t, r.Cluster, r.Server, "", childRule)
	r.nudge(p)
	r.ready(p)
	r.delete(p)
	r.Gone(p)
	if r.exists(far) {
		t.Error("the child outlived its parent")
	}
}

func TestALiteralUnderANamespacedRoleWorks(t *testing.T) {
	r := newRig(t)
	c, err := client.New(testenv.User(t, r.Cluster, r.Namespace, childRule), client.Options{Scheme: testapi.Scheme()})
	r.Must(err)
	req := &request{Object: r.parent("p", "a b"), Client: c}
	_, err = listed().CreateOrUpdate(t.Context(), req)
	r.Must(err)

	requests := r.since(false)
	req.Object.Spec.Value = "a"
	_, err = listed().CreateOrUpdate(t.Context(), req)
	r.Must(err)
	r.expect(requests(), "delete configmaps b")
	if action, err := listed().Delete(t.Context(), req); action != ctrlkit.Done() || err != nil || r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("a")}) {
		t.Errorf("Delete gave %v, %v", action, err)
	}
}
