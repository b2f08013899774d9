package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// sizeWebhook gives a Widget a size, and objects to some values.
type sizeWebhook struct{}

func (sizeWebhook) Default(_ context.Context, w *testapi.Widget) error {
	w.Spec.Size = max(w.Spec.Size, 3)
	return nil
}

func (sizeWebhook) ValidateCreate(_ context.Context, w *testapi.Widget) (admission.Warnings, error) {
	switch w.Spec.Value {
	case "huge":
		return nil, errors.New("it is too large")
	case "cheese":
		explode()
	}
	return nil, nil
}

func (h sizeWebhook) ValidateUpdate(ctx context.Context, _, w *testapi.Widget) (admission.Warnings, error) {
	return h.ValidateCreate(ctx, w)
}

func (sizeWebhook) ValidateDelete(context.Context, *testapi.Widget) (admission.Warnings, error) {
	return nil, errors.New("it is needed")
}

// setUp stands for what a kubebuilder main does between making its manager and starting it.
func setUp(mgr manager.Manager) error {
	hook := sizeWebhook{}
	return errors.Join(
		builder.WebhookManagedBy(mgr, &testapi.Widget{}).WithDefaulter(hook).WithValidator(hook).Complete(),
		builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), widgetReconciler{mgr.GetClient(), markReady})))
}

func widgetYAML(spec string) string {
	return fmt.Sprintf("{apiVersion: test.ctrlkit.dev/v1, kind: Widget, metadata: {name: a}, spec: {%s}}", spec)
}

const validateDeletes = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: own}
webhooks:
- name: widgets.test.ctrlkit.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: system, name: webhook-service, path: /validate-test-ctrlkit-dev-v1-widget}}
  rules: [{operations: [DELETE], apiGroups: [test.ctrlkit.dev], apiVersions: [v1], resources: [widgets]}]`

func TestWithNoManagerAWebhookConfigurationRefusesNothing(t *testing.T) {
	t.Parallel()
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		expect.NoError(t, allOf(kittest.Apply(validateDeletes), createWidget, deleteWidget)(t.Context(), c.Client()))
	})
}

func TestAManagersWebhooksAreInThePathWhileItIsUp(t *testing.T) {
	t.Parallel()
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		take := func(s step) error { return s(t.Context(), c.Client()) }
		stop := c.Start(t, kittest.Manager(scheme, setUp))
		synctest.Wait()
		expect.Error(t, take(kittest.Apply(widgetYAML("value: huge"))), "applying Widget a", "it is too large")
		expect.NoError(t, take(kittest.Apply(widgetYAML("value: small"))))
		kittest.WaitFor(t, c, widget("default", "a"), func(w *testapi.Widget) bool { return w.Spec.Size == 3 && len(w.Status.Conditions) > 0 })

		// The test's own rules replace the implied ones.
		expect.NoError(t, take(kittest.Apply(validateDeletes)))
		expect.NoError(t, take(kittest.Patch(widgetYAML("value: huge"))))
		expect.Error(t, take(kittest.Delete(widgetYAML(""))), "it is needed")

		stop()
		expect.Error(t, take(kittest.Patch(widgetYAML("value: small"))), "the operator is down")
	})
}

func TestAPanicInAWebhookFailsTheTrial(t *testing.T) {
	t.Parallel()
	_, err := kittest.Verdicts(t, options, trialOf(kittest.Manager(scheme, setUp), kittest.Apply(widgetYAML("value: cheese"))))
	expect.Error(t, err, "panic: out of cheese", "ValidateCreate")
}

// needsConfigMap admits a Widget only if the manager's cache has its ConfigMap.
func needsConfigMap(mgr manager.Manager) error {
	c := mgr.GetClient()
	mgr.GetWebhookServer().Register("/validate-test-ctrlkit-dev-v1-widget", &admission.Webhook{
		Handler: admission.HandlerFunc(func(ctx context.Context, req admission.Request) admission.Response {
			err := c.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: req.Name}, &corev1.ConfigMap{})
			return admission.ValidationResponse(err == nil, fmt.Sprint(err))
		}),
	})
	return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Owns(&corev1.ConfigMap{}).
		Complete(reconcile.AsReconciler(c, widgetReconciler{c, markReady}))
}

func TestAWebhookThatReadsACacheIsNoAlarm(t *testing.T) {
	t.Parallel()
	trial := trialOf(kittest.Manager(scheme, needsConfigMap), func(ctx context.Context, c client.Client) error {
		if err := kittest.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", widgetYAML(""))(ctx, c); err != nil {
			return errors.New(err.Error()) // a step need not wrap its errors
		}
		return nil
	})
	wantSurvived(t, trial, "refused")
	outcomes := map[string]string{}
	for v := range kittest.Matching(t, options, trial, "^step1_watch-held_(configmaps|widgets)$") {
		outcomes[v.Fault] = v.Outcome
	}
	if want := map[string]string{"step1_watch-held_configmaps": "untried", "step1_watch-held_widgets": "survived"}; !maps.Equal(outcomes, want) {
		t.Errorf("got %v, want %v", outcomes, want)
	}
}

func TestAStepThatFailsByItselfWhileAWatchIsBehindFailsTheRun(t *testing.T) {
	t.Parallel()
	trial := trialOf(kittest.Manager(scheme, setUp), allOf(createWidget, kittest.Sleep(time.Second), needsReady("it is late")))
	wantCaught(t, trial, "^step1_watch-held_widgets$", "it is late")
}

func TestAManagerThatCrashesBeforeItsIndexHasSyncedStartsAgain(t *testing.T) {
	t.Parallel()
	wantSurvived(t, trialOf(kittest.Manager(scheme, func(mgr manager.Manager) error {
		ctx := context.Background()
		err := mgr.GetFieldIndexer().IndexField(ctx, &testapi.Widget{}, "none", func(client.Object) []string { return nil })
		_ = mgr.GetClient().Create(ctx, configMap("default", "defaults"))
		return err
	}), createWidget), "crash")
}

func TestManagerSaysWhatItCannotDo(t *testing.T) {
	t.Parallel()
	expect.Error(t, kittest.Manager(scheme, nil)(t.Context(), &rest.Config{}), "needs a scheme and a setup function")
	c, _ := testenv.New(t)
	expect.Error(t, kittest.Manager(scheme, setUp)(t.Context(), c.Config()), "only the clusters of InMemory and Explore")
}

func TestStepsFromYAMLDoWhatKubectlWould(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, namespace string) {
		take := func(s step) error { return s(t.Context(), c.Client()) }
		manifest := func(name, rest string) string {
			return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {namespace: %s, name: %s}\n%s\n", namespace, name, rest)
		}
		file := filepath.Join(t.TempDir(), "both.yaml")
		expect.NoError(t, os.WriteFile(file, []byte("# two\n---\n"+manifest("a", "data: {p: p, q: q}")+"---\n"+manifest("b", "")), 0o600))

		expect.NoError(t, take(kittest.Apply(file)))
		expect.NoError(t, take(kittest.Patch(manifest("a", "data: {p: null, r: r}"))))
		kittest.WaitFor(t, c, configMap(namespace, "a"), func(cm *corev1.ConfigMap) bool { return fmt.Sprint(cm.Data) == "map[q:q r:r]" })
		expect.Error(t, take(kittest.Patch(manifest("b", "date: {}"))), "patching ConfigMap b", `unknown field "date"`)
		expect.NoError(t, take(kittest.Delete(file)))
		expect.Error(t, take(kittest.Delete(manifest("b", ""))), "not found")
	})
}

func TestABadStepNamesItsFix(t *testing.T) {
	t.Parallel()
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		for want, s := range map[string]step{
			"no source was given":                kittest.Apply(),
			"relative to the package under test": kittest.Apply("config/absent.yaml"),
			"or the path of a .yaml":             kittest.Apply("config/samples"),
			"holds no object":                    kittest.Apply("# nothing\n"),
			"needs apiVersion, kind and":         kittest.Delete("kind: Widget"),
			"add its CRD to Options.CRDs":        kittest.Apply("{apiVersion: a.b/v1, kind: C, metadata: {name: d}}"),
			"needs a time above zero":            kittest.Within(0, createWidget),
			"only works as a step of a Trial":    kittest.Within(time.Minute, createWidget),
		} {
			expect.Error(t, s(t.Context(), c.Client()), want)
		}
	})
}

// remembering has webhooks, and a ConfigMap for each Widget. The faulty one sees to that only for what happens while it is up.
func remembering(faulty bool, standbyPasses *atomic.Int64) operator {
	return func(ctx context.Context, cluster *rest.Config) error {
		var replicas atomic.Int64
		return kittest.Manager(scheme, func(mgr manager.Manager) error {
			isStandby, c := replicas.Add(1) > 1, mgr.GetClient()
			b := builder.ControllerManagedBy(mgr).For(&testapi.Widget{})
			if faulty {
				b.WithEventFilter(predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }})
			}
			pass := func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
				if isStandby {
					standbyPasses.Add(1)
				}
				return reconcile.Result{}, echo(ctx, c, w, fmt.Sprint("size-", w.Spec.Size))
			}
			return errors.Join(builder.WebhookManagedBy(mgr, &testapi.Widget{}).WithDefaulter(sizeWebhook{}).Complete(),
				b.Complete(reconcile.AsReconciler(c, widgetReconciler{c, pass})))
		})(ctx, cluster)
	}
}

func TestAStandbyServesTheWebhooksWhileTheOperatorIsDown(t *testing.T) {
	t.Parallel()
	var standbyPasses atomic.Int64
	wantSurvived(t, trialOf(remembering(false, &standbyPasses), createWidget, editWidget), "downtime")
	wantCaught(t, trialOf(remembering(true, &standbyPasses), createWidget, editWidget), "^step2_downtime$", "ConfigMap default/size-3: data.value")
	if n := standbyPasses.Load(); n > 0 {
		t.Errorf("the standby made %d passes", n)
	}
	// A standby has a cache of its own.
	wantSurvived(t, trialOf(kittest.Manager(scheme, needsConfigMap), given(configMap("default", "a")), editWidget), "downtime")
}
