package testenv

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// Webhook serves a mutating webhook on loopback for the creates and updates of a
// resource, such as "widgets/status", in one namespace. admit may change the object, or
// deny it with a 403. Webhook returns once the server calls it.
func Webhook(t testing.TB, c *kittest.Cluster, namespace, resource string, admit func(admission.Request, *unstructured.Unstructured) error) {
	t.Helper()
	const probe = "webhook-probe"
	var called atomic.Bool
	server := httptest.NewUnstartedServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		obj := &unstructured.Unstructured{}
		if req.Name == probe || obj.UnmarshalJSON(req.Object.Raw) != nil {
			called.Store(true)
			return admission.Allowed("")
		}
		if err := admit(req, obj); err != nil {
			return admission.Denied(err.Error())
		}
		changed, _ := json.Marshal(obj) // it came from JSON
		return admission.PatchResponseFromRaw(req.Object.Raw, changed)
	})})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	rule := func(resource string) admissionv1.RuleWithOperations {
		return admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource}},
		}
	}
	config := &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: namespace + "-"},
		Webhooks: []admissionv1.MutatingWebhook{{
			Name: "test.ctrlkit.dev",
			ClientConfig: admissionv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules:             []admissionv1.RuleWithOperations{rule(resource), rule("limitranges")},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			SideEffects:       new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}
	expect.NoError(t, c.Client().Create(t.Context(), config))
	t.Cleanup(func() { _ = c.Client().Delete(context.Background(), config) }) // it only concerns this namespace
	expect.Eventually(t, "the webhook is called", func() bool {
		_ = c.Client().Create(t.Context(), &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: probe}}, client.DryRunAll)
		return called.Load()
	})
}
