package kittest_test

import (
	"context"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

const widgetRules = `{apiGroups: [test.ctrlkit.dev], resources: [widgets], verbs: [list, watch]}, {apiGroups: [test.ctrlkit.dev], resources: [widgets/status], verbs: [update]}`

func withRole(t *testing.T, documents ...string) kittest.Options {
	opts := options
	opts.Role = roleFile(t, documents...)
	return opts
}

// tidiesUp deletes a Secret only after a write has failed, and ignores what comes of that.
func tidiesUp() operator {
	return eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		result, err := markReady(ctx, c, w)
		if err != nil {
			_ = c.Delete(ctx, &corev1.Secret{ObjectMeta: configMap(w.Namespace, w.Name).ObjectMeta})
		}
		return result, err
	})
}

func TestExploreFindsTheRuleThatOnlyAFailureNeeds(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.Explore(t, withRole(t, clusterRole(widgetRules)), trialOf(tidiesUp(), createWidget))
		return
	}
	output, state := subprocess(t, t.Name()+"$")
	if state.Success() {
		t.Error("it passed")
	}
	wantText(t, output, "cause 1 of 1", "the role does not allow the operator to delete secrets", "DELETE /api/v1/namespaces/default/secrets/a",
		`- {apiGroups: [""], resources: [secrets], verbs: [delete]}`, `// +kubebuilder:rbac:groups="",resources=secrets,verbs=delete`)
}

func TestExploreListsTheRulesThatNoRunUsed(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		role := clusterRole(widgetRules, coreRule("secrets", "delete, get"), `{apiGroups: [apps], resources: ["*"], verbs: ["*"]}`)
		kittest.Explore(t, withRole(t, role), trialOf(tidiesUp(), createWidget))
		return
	}
	output, state := subprocess(t, t.Name()+"$")
	_, unused, _ := strings.Cut(strings.Join(strings.Fields(output), " "), "no run used these rules")
	const want = `ClusterRole ours: - {apiGroups: [""], resources: [secrets], verbs: [get]} - {apiGroups: [apps], resources: ["*"], verbs: ["*"]} ---`
	if !state.Success() || !strings.Contains(unused, want) {
		t.Errorf("want a pass that lists %s\n%s", want, output)
	}
}

func TestTheCleanRunNamesAllThatItLacks(t *testing.T) {
	t.Parallel()
	_, err := kittest.Verdicts(t, withRole(t, clusterRole(coreRule("pods", "get"))), trialOf(tidiesUp(), createWidget))
	expect.Error(t, err, "to list widgets.test.ctrlkit.dev, update widgets.test.ctrlkit.dev/status, watch widgets.test.ctrlkit.dev",
		"// +kubebuilder:rbac:groups=test.ctrlkit.dev,resources=widgets,verbs=list;watch")
}

func TestAnOperatorMayTryAllNamespacesIfItThenMakesDoWithOne(t *testing.T) {
	t.Parallel()
	opts := withRole(t, clusterRole(widgetRules), rbacObject("Role", "name: a, namespace: default", "rules: ["+coreRule("secrets", "list")+"]"))
	trial := func(fallsBack bool) func() kittest.Trial {
		return trialOf(func(ctx context.Context, cluster *rest.Config) error {
			c, err := client.New(cluster, client.Options{})
			if err == nil && c.List(ctx, &corev1.SecretList{}) != nil && fallsBack {
				err = c.List(ctx, &corev1.SecretList{}, client.InNamespace("default"))
			}
			if err != nil {
				return err
			}
			return eachWidget(markReady)(ctx, cluster)
		}, createWidget)
	}
	surviveAll(t, opts, trial(true))
	_, err := kittest.Verdicts(t, opts, trial(false))
	expect.Error(t, err, "to list secrets", "takes a ClusterRole and a ClusterRoleBinding")
}

func TestExploreAdvisesOnWhatOnlySomeClustersAsk(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.Explore(t, withRole(t, clusterRole(widgetRules, coreRule("configmaps", "create"))), trialOf(eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
			child := configMap(w.Namespace, w.Name)
			if err := controllerutil.SetControllerReference(w, child, scheme); err != nil {
				return reconcile.Result{}, err
			}
			return reconcile.Result{}, client.IgnoreAlreadyExists(c.Create(ctx, child))
		}), createWidget))
		return
	}
	output, state := subprocess(t, t.Name()+"$/^step1_refused")
	if wantText(t, output, "as on OpenShift", "resources=widgets/finalizers,verbs=update"); !state.Success() {
		t.Errorf("it failed:\n%s", output)
	}
}

func TestAMissingRuleIsNamedThoughTheClusterDiffersToo(t *testing.T) {
	t.Parallel()
	// After a failed write it leaves a note, and gives up.
	op := eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		if _, err := markReady(ctx, c, w); err != nil {
			_ = c.Create(ctx, configMap(w.Namespace, w.Name))
		}
		return reconcile.Result{}, nil
	})
	var reports string
	for v := range kittest.Matching(t, withRole(t, clusterRole(widgetRules)), trialOf(op, createWidget), "refused") {
		reports += v.Report
	}
	wantText(t, reports, "the role does not allow the operator to create configmaps")
}
