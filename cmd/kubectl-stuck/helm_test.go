package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/template"

	authenticationv1 "k8s.io/api/authentication/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// The test stands in for Helm and the kubelet: it renders and applies the manual's recipe, and runs the Job's command
// with a token of its ServiceAccount.
func TestTheHelmHookCleansUpOrSaysWhyNot(t *testing.T) {
	r := rigForKind(t, "Gadget", "")
	const opening = "apiVersion: v1\nkind: ServiceAccount\n"
	text := strings.ReplaceAll(opening+fenced(t, "examples/guides/ship/uninstall-hook.yaml", opening), "widgets", "gadgets") // other tests have widgets
	recipe, err := template.New("").Option("missingkey=error").Parse(text)
	r.Must(err)
	var rendered strings.Builder
	r.Must(recipe.Execute(&rendered, map[string]map[string]string{
		"Release": {"Name": "gadgets", "Namespace": r.Namespace}, "Values": {"uninstallImage": "example.com/tools"},
	}))
	manifests := filepath.Join(t.TempDir(), "hook.yaml")
	r.Must(os.WriteFile(manifests, []byte(rendered.String()), 0o600))
	if out, err := r.shell(r.kubeconfig, "kubectl create -f "+manifests); err != nil {
		t.Fatal(err, out)
	}
	job := testenv.Get(r, &batchv1.Job{ObjectMeta: r.Meta("gadgets-uninstall")})
	expect.Contains(t, job.Annotations["helm.sh/hook"], "pre-delete")
	pod, token := job.Spec.Template.Spec, &authenticationv1.TokenRequest{}
	r.Must(r.Client().SubResource("token").Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: r.Meta(pod.ServiceAccountName)}, token))
	server := testenv.Plane(t).Config()
	kubeconfig := writeKubeconfig(t, &clientcmdapi.Cluster{Server: server.Host, CertificateAuthorityData: server.CAData}, token.Status.Token, r.Namespace)
	r.Eventually("the role is in force", func() bool {
		_, err := r.shell(kubeconfig, "kubectl auth can-i delete gadgets.example.com -A")
		return err == nil
	})
	script := pod.Containers[0].Command[2]

	var mended atomic.Bool
	var cleaned sync.Map
	r.operate(funcs{OnCreateOrUpdate: done, OnDelete: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		if !mended.Load() {
			return ctrlkit.Done(), errors.New("the provider is down")
		}
		cleaned.Store(req.Object.Name, true)
		return ctrlkit.Done(), nil
	}})
	login := r.secret("login")
	network, subnet := r.ready("network", "login"), r.ready("subnet", "- network")
	r.remove(subnet)
	r.reaches(subnet, "DeleteFailed")
	out, err := r.shell(kubeconfig, strings.Replace(script, "--timeout=4m", "--timeout=1s", 1))
	if err == nil {
		t.Error("the hook succeeded while objects were left")
	}
	expect.Contains(t, out, "in use by", "the provider is down", "its cleanup fails")

	mended.Store(true)
	if out, err := r.shell(kubeconfig, script); err != nil {
		t.Fatal(err, out)
	}
	for _, w := range []*widget{network, subnet} {
		if _, ok := cleaned.Load(w.Name); !ok {
			t.Errorf("the hook ended before %s was cleaned up", w.Name)
		}
	}
	testenv.Await(r, login, func(s *corev1.Secret) bool { return len(s.Finalizers) == 0 })
}
