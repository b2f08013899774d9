package main

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// This is the manual's story, told through the real kubectl.
func TestANamespaceWhoseOperatorHasGoneGoesAfterARelease(t *testing.T) {
	r := rigForKind(t, "Database", "shop")
	var made sync.Map
	stop := r.operate(external.Resource[*widget, bool]{
		Find: func(_ context.Context, req *request) (bool, bool, error) {
			_, found := made.Load(req.Object.UID)
			return found, found, nil
		},
		Create: func(_ context.Context, req *request) error {
			made.Store(req.Object.UID, true)
			return nil
		},
		Destroy: func(ctx context.Context, req *request, _ bool) (ctrlkit.Action, error) { return done(ctx, req) },
	})
	r.secret("login")
	orders := r.ready("orders", "login")
	stop()
	namespace := r.removeNamespace()
	r.wantCauses(r.report("namespace/shop"), causeNoController)

	got, err := r.shell(r.kubeconfig, "kubectl stuck namespace/shop")
	r.Must(err)
	age := regexp.MustCompile(`terminating for \w+`)
	if want := fenced(t, "docs/guides/stuck.md", "$ kubectl stuck namespace/shop\n"); age.ReplaceAllString(got, "") != age.ReplaceAllString(want, "") {
		t.Errorf("the manual should show:\n%s", got)
	}

	advised := regexp.MustCompile(`kubectl stuck .*`).FindString(got)
	plan := r.stuck(strings.Fields(advised)[2:]...)
	expect.Contains(t, plan, "its external resource is left behind", string(orders.UID), "hold on Secret shop/login comes off", "Nothing was changed", "1 external resource, 1 hold")
	r.wantFinalizers(orders, cleanup)
	got, err = r.shell(r.kubeconfig, advised+" --yes")
	r.Must(err)
	expect.Contains(t, got, "Took example.com/cleanup off 1 of 1 object")
	r.Gone(namespace)
}

func TestAFailingDeleteIsNamed(t *testing.T) {
	r := newRig(t)
	r.operate(funcs{OnCreateOrUpdate: done, OnDelete: func(context.Context, *request) (ctrlkit.Action, error) {
		return ctrlkit.Done(), errors.New("the bucket is not empty")
	}})
	w := r.ready("a", "-") // the server tracks no managers on an object that was created empty
	r.removeNamespace()
	r.reaches(w, "DeleteFailed")
	expect.Contains(t, r.stuck("ns", r.Namespace), "Ready=False (DeleteFailed)", "the bucket is not empty", "added by ctrlkit: its cleanup fails", "→ Remove the cause")
	r.wantCauses(r.report("-n", r.Namespace), causeDeleteFailed)
}

func TestAChainOfHoldsIsFollowedToItsEnd(t *testing.T) {
	r := newRig(t)
	r.operate(funcs{OnCreateOrUpdate: done, OnDelete: func(context.Context, *request) (ctrlkit.Action, error) {
		return ctrlkit.Pending("draining", 0), nil
	}})
	r.secret("login")
	r.ready("network", "login")
	r.ready("subnet", "- network")
	instance := r.ready("instance", "- subnet")
	r.removeNamespace()
	r.reaches(instance, "Deleting")

	for _, args := range [][]string{{"namespace/" + r.Namespace}, {"secret/login", "-n", r.Namespace}} {
		parsed := r.report(args...)
		r.wantCauses(parsed, causeDeleting)
		var chain []string
		walk(parsed.Items, func(n *node) {
			if n.Type == typeObject && n.Object.Kind != "Namespace" {
				chain = append(chain, n.Object.Name)
			}
		})
		if want := []string{"login", "network", "subnet", "instance"}; !slices.Equal(chain, want) {
			t.Errorf("%v shows %v, want %v", args, chain, want)
		}
	}
}

func TestAPlainControllersFinalizerIsNamedWithItsManager(t *testing.T) {
	r := newRig(t)
	settings := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"a": "b"}})
	settings.Finalizers = []string{foreign}
	r.Must(r.Client().Update(t.Context(), settings, client.FieldOwner("backup-operator")))
	r.removeNamespace()
	expect.Contains(t, r.stuck("namespace/"+r.Namespace), "ConfigMap "+r.Namespace+"/settings", "finalizer "+foreign+", added by backup-operator", "→ Check that this controller runs")
	r.wantCauses(r.report("namespace/"+r.Namespace), causeFinalizer)
}

// It has a server of its own, since no namespace can go there.
func TestAnUnavailableAPIServiceIsNamed(t *testing.T) {
	t.Parallel()
	testenv.Plane(t)
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: testapi.CRDs(), Collector: true})
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, plane.Stop()) })
	r := rigOn(t, plane.Config(), testapi.Scheme(), "")
	expect.Contains(t, r.stuck(), "Nothing is being deleted in the cluster.")

	apiService := testenv.Create(r, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": "v1.metrics.example.com"},
		"spec": map[string]any{
			"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": int64(100), "versionPriority": int64(100),
			"service": map[string]any{"namespace": "default", "name": "absent"},
		},
	}})
	r.Eventually("the API is known not to answer", func() bool {
		stdout, _, _ := r.try("-n", "default")
		return strings.Contains(stdout, "ServiceNotFound")
	})
	namespace := r.removeNamespace()
	for _, args := range [][]string{{}, {"namespace/" + r.Namespace}} {
		expect.Contains(t, r.stuck(args...), "Namespace "+r.Namespace, "NamespaceDeletionDiscoveryFailure", "API metrics.example.com/v1 does not answer",
			"Service default/absent", "never cleaned up", "kubectl delete apiservice/v1.metrics.example.com --kubeconfig=")
		r.wantCauses(r.report(args...), causeAPIUnavailable)
	}

	r.refuses("samples", "unless it is in [metrics.example.com/v1]")
	r.Namespace = "default"
	r.remove(r.withLedger(r.Meta("user"), r.using(schema.GroupKind{Group: "metrics.example.com", Kind: "Sample"}, "s")))
	r.refuses("widgets -n default --yes --release "+cleanup, "whose API does not answer")

	r.remove(apiService)
	r.Gone(namespace)
}
