package kittest_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func startEnvtest(t *testing.T, webhooks envtest.WebhookInstallOptions) (*envtest.Environment, client.Client) {
	t.Helper()
	env := kittest.Envtest(&envtest.Environment{
		CRDs:                  testapi.CRDs(),
		WebhookInstallOptions: webhooks,
	})
	cfg, err := env.Start()
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, env.Stop()) })
	c, err := client.New(cfg, client.Options{Scheme: testapi.Scheme()})
	expect.NoError(t, err)
	return env, c
}

// widgetWebhook is as a manifest has it: behind a Service.
func widgetWebhook() *admissionregistrationv1.ValidatingWebhookConfiguration {
	return &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets"},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "widgets.test.dev", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionregistrationv1.SideEffectClassNone),
			ClientConfig: admissionregistrationv1.WebhookClientConfig{Service: &admissionregistrationv1.ServiceReference{Namespace: "system", Name: "hooks", Path: new("/validate")}},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"widgets"}},
			}},
		}},
	}
}

func namedWidget(name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func TestEnvtestInstallsCRDsAndCallsWebhooksWithNoBinaries(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	env, c := startEnvtest(t, envtest.WebhookInstallOptions{ValidatingWebhooks: []*admissionregistrationv1.ValidatingWebhookConfiguration{widgetWebhook()}})
	at := env.WebhookInstallOptions
	server := webhook.NewServer(webhook.Options{Host: at.LocalServingHost, Port: at.LocalServingPort, CertDir: at.LocalServingCertDir})
	server.Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		return admission.ValidationResponse(req.Name != "bad", "judged by name")
	})})
	stopped := make(chan error, 1)
	go func() { stopped <- server.Start(t.Context()) }()
	t.Cleanup(func() {
		if err := expect.Receive(t, "the webhook server to stop", stopped); !errors.Is(err, http.ErrServerClosed) {
			expect.NoError(t, err)
		}
	})
	expect.Eventually(t, "the webhook is served", func() bool { return server.StartedChecker()(nil) == nil })

	expect.NoError(t, c.Create(t.Context(), namedWidget("good")))
	expect.Error(t, c.Create(t.Context(), namedWidget("bad")), "denied the request: judged by name")
}

func TestEnvtestCallsNoWebhookBeyondLoopback(t *testing.T) {
	_, c := startEnvtest(t, envtest.WebhookInstallOptions{})
	configuration := widgetWebhook()
	// Were the guard gone, the unspecified address would still lead only to this server.
	own := httptest.NewTLSServer(http.NotFoundHandler())
	defer own.Close()
	address := strings.Replace(own.URL, "127.0.0.1", "0.0.0.0", 1)
	configuration.Webhooks[0].ClientConfig = admissionregistrationv1.WebhookClientConfig{URL: new(address + "/validate")}
	expect.NoError(t, c.Create(t.Context(), configuration))
	expect.Error(t, c.Create(t.Context(), namedWidget("a")), "loopback only", "WebhookInstallOptions")
}

func TestEnvtestCollectsNothing(t *testing.T) {
	_, c := startEnvtest(t, envtest.WebhookInstallOptions{})
	orphan := namedWidget("orphan")
	orphan.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: "gone"}}
	expect.NoError(t, c.Create(t.Context(), orphan))
	expect.NoError(t, c.Get(t.Context(), client.ObjectKeyFromObject(orphan), orphan))
}

func TestAnEnvtestUserIsHeldToItsRoles(t *testing.T) {
	env, c := startEnvtest(t, envtest.WebhookInstallOptions{})
	user, err := env.AddUser(envtest.User{Name: "ann"}, nil)
	expect.NoError(t, err)
	list := func() error {
		_, err := kubernetes.NewForConfigOrDie(user.Config()).CoreV1().Secrets(corev1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
		return err
	}
	expect.Error(t, list(), `User "ann" cannot list resource "secrets"`)

	meta := metav1.ObjectMeta{Namespace: corev1.NamespaceDefault, Name: "reader"}
	expect.NoError(t, c.Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"secrets"}}}}))
	expect.NoError(t, c.Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "ann"}}}))
	expect.NoError(t, list())
}

func TestUnderEnvtestAWatcherSeesAWriteBeforeItsWriterGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := kubernetes.NewForConfigOrDie(kittest.Envtest(&envtest.Environment{}).Config).CoreV1().Secrets(corev1.NamespaceDefault)
		w, err := api.Watch(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		defer w.Stop()
		for range 20 {
			_, err := api.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "a"}}, metav1.CreateOptions{})
			expect.NoError(t, err)
			select {
			case <-w.ResultChan():
			default:
				t.Fatal("the write returned before its event was ready")
			}
		}
	})
}
