package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// TestMain is the plugin when kubectl starts this program under the plugin's name.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "kubectl-stuck" {
		main()
	}
	testenv.Main(m)
}

type (
	widget  = testapi.Widget
	request = ctrlkit.Request[*widget]
	funcs   = ctrlkit.Funcs[*widget]
)

const (
	cleanup = "example.com/cleanup"
	foreign = "other.example.com/keep"
)

var (
	widgetKind = testapi.GroupVersion.WithKind("Widget").GroupKind()
	widgetHold = uses.HoldNames(widgetKind, []string{cleanup})[0]
)

// rig is a namespace on a real server, which the plugin reaches through a proxy that notes its requests.
type rig struct {
	*testenv.Rig
	t          *testing.T
	scheme     *runtime.Scheme
	kubeconfig string

	mu   sync.Mutex
	sent []*http.Request
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigOn(t, testenv.Plane(t).Config(), testapi.Scheme(), "")
}

// rigForKind serves the type widget as a kind of example.com, which no other test has.
func rigForKind(t *testing.T, kind, namespace string) *rig {
	t.Parallel()
	version, scheme := schema.GroupVersion{Group: "example.com", Version: "v1"}, runtime.NewScheme()
	testenv.InstallCRD(t, testapi.CRD(version.Group, kind))
	expect.NoError(t, clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(version.WithKind(kind), &widget{})
	scheme.AddKnownTypeWithName(version.WithKind(kind+"List"), &testapi.WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
	return rigOn(t, testenv.Plane(t).Config(), scheme, namespace)
}

func rigOn(t *testing.T, server *rest.Config, scheme *runtime.Scheme, namespace string) *rig {
	r := &rig{Rig: testenv.NewRig(t, kittest.Connect(t, server, kittest.Options{Scheme: scheme})), t: t, scheme: scheme}
	r.Namespace = testenv.Create(r, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, GenerateName: "test-"}}).Name
	target, err := url.Parse(server.Host)
	r.Must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(server)
	r.Must(err)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		r.sent = append(r.sent, req.Clone(t.Context()))
		r.mu.Unlock()
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(front.Close)
	r.kubeconfig = writeKubeconfig(t, &clientcmdapi.Cluster{Server: front.URL}, "", r.Namespace)
	return r
}

func writeKubeconfig(t *testing.T, server *clientcmdapi.Cluster, token, namespace string) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	expect.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test", Namespace: namespace}},
		CurrentContext: "test",
	}, path))
	return path
}

// try runs the plugin, and keeps the requests of this run only.
func (r *rig) try(args ...string) (stdout, stderr string, code int) {
	r.mu.Lock()
	r.sent = nil
	r.mu.Unlock()
	var out, errs strings.Builder
	code = run(r.t.Context(), append([]string{"--kubeconfig", r.kubeconfig}, args...), &out, &errs)
	return out.String(), errs.String(), code
}

func (r *rig) requests() []*http.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sent)
}

// stuck returns the output of a run that must succeed. Every such run is held to what the plugin promises of its requests.
func (r *rig) stuck(args ...string) string {
	r.t.Helper()
	stdout, stderr, code := r.try(args...)
	if code != 0 || stderr != "" {
		r.t.Fatalf("kubectl stuck %v: exit code %d: %s", args, code, stderr)
	}
	r.t.Logf("kubectl stuck %v\n%.6000s", args, stdout)
	if slices.Contains(args, "--yes") {
		return stdout
	}
	r.wantOnlyReads()
	listed := map[string]bool{}
	for _, req := range r.requests() {
		isList, query := req.URL.Query().Has("limit"), req.URL.Query()
		hasData := strings.Contains(req.URL.Path, "/secrets") || strings.Contains(req.URL.Path, "/configmaps")
		if (isList || hasData) && !strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata") {
			r.t.Errorf("%s asks for more than metadata", req.URL)
		}
		if page := req.URL.Path + query.Get("continue"); isList && listed[page] {
			r.t.Errorf("%s is listed twice", req.URL)
		} else {
			listed[page] = true
		}
	}
	return stdout
}

func (r *rig) wantOnlyReads() {
	r.t.Helper()
	for _, req := range r.requests() {
		if req.Method != http.MethodGet {
			r.t.Errorf("the plugin sent %s %s", req.Method, req.URL)
		}
	}
}

// refuses wants an error that has the parts, and no write.
func (r *rig) refuses(args string, parts ...string) {
	r.t.Helper()
	stdout, stderr, code := r.try(strings.Fields(args)...)
	if code != 1 || stdout != "" {
		r.t.Errorf("kubectl stuck %s: exit code %d, and the output %s", args, code, stdout)
	}
	expect.Contains(r.t, stderr, parts...)
	r.wantOnlyReads()
}

func (r *rig) report(args ...string) (parsed report) {
	r.t.Helper()
	r.Must(json.Unmarshal([]byte(r.stuck(append(args, "-o", "json")...)), &parsed))
	return parsed
}

// wantCauses compares the causes in the order of the tree, and wants each to come with advice.
func (r *rig) wantCauses(parsed report, want ...cause) {
	r.t.Helper()
	var got []cause
	walk(parsed.Items, func(n *node) {
		if n.Cause == "" {
			return
		}
		got = append(got, n.Cause)
		advised := false
		walk([]*node{n}, func(n *node) { advised = advised || len(n.Advice) > 0 })
		if !advised {
			r.t.Errorf("%q does not say what to do", n.Text)
		}
	})
	if !slices.Equal(got, want) {
		r.t.Errorf("got the causes %v, want %v", got, want)
	}
}

func walk(nodes []*node, visit func(*node)) {
	for _, n := range nodes {
		visit(n)
		walk(n.Children, visit)
	}
}

// shell runs a script with the real kubectl, and this program as its plugin.
func (r *rig) shell(kubeconfig, script string) (string, error) {
	kubectl, bin := testenv.Plane(r.t).Kubectl(), r.t.TempDir()
	if kubectl == "" {
		r.t.Skip("kubectl is not installed")
	}
	self, err := os.Executable()
	r.Must(err)
	r.Must(os.Symlink(self, filepath.Join(bin, "kubectl-stuck")))
	r.Must(os.Symlink(kubectl, filepath.Join(bin, "kubectl")))
	cmd := exec.CommandContext(r.t.Context(), "/bin/sh", "-c", script)
	cmd.Env = []string{"PATH=" + bin, "HOME=" + bin, "KUBECONFIG=" + kubeconfig}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// operate starts an operator whose objects use the Secret and the widget that the two words of spec.value name, or "-" for none.
func (r *rig) operate(reconciler ctrlkit.Reconciler[*widget]) (stop func()) {
	word := func(i int) func(*widget) []client.ObjectKey {
		return func(w *widget) []client.ObjectKey {
			if words := strings.Fields(w.Spec.Value); i < len(words) && words[i] != "-" {
				return []client.ObjectKey{{Name: words[i]}}
			}
			return nil
		}
	}
	return r.Start(r.t, func(ctx context.Context, cluster *rest.Config) error {
		return ctrlkit.Run(ctx, cluster, reconciler, ctrlkit.Config[*widget]{
			Scheme: r.scheme, Namespaces: []string{r.Namespace}, Finalizer: cleanup, Condition: "Ready",
			Uses: []ctrlkit.Use[*widget]{{Kind: &corev1.Secret{}, Keys: word(0)}, {Kind: &widget{}, Keys: word(1)}},
		})
	})
}

func done(context.Context, *request) (ctrlkit.Action, error) { return ctrlkit.Done(), nil }

func (r *rig) secret(name string, finalizers ...string) *corev1.Secret {
	return testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta(name, finalizers...)})
}

// ready creates a widget, and waits for the operator.
func (r *rig) ready(name, value string) *widget {
	return r.reaches(testenv.Create(r, &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: value}}), "Reconciled")
}

func (r *rig) reaches(w *widget, reason string) *widget {
	r.t.Helper()
	return testenv.Await(r, w, func(w *widget) bool {
		return slices.ContainsFunc(w.Status.Conditions, func(c metav1.Condition) bool { return c.Reason == reason })
	})
}

// withLedger creates a widget as an operator that has gone would have left it.
func (r *rig) withLedger(meta metav1.ObjectMeta, l ledger.Ledger) *widget {
	meta.Finalizers = append(meta.Finalizers, cleanup)
	w := testenv.Create(r, &widget{ObjectMeta: meta})
	changes, err := ledger.NewBook(widgetKind, []string{cleanup}).Changes(w, &l)
	r.Must(err)
	changes.ApplyTo(w)
	r.Must(r.Client().Update(r.t.Context(), w))
	return w
}

func (r *rig) using(kind schema.GroupKind, name string) ledger.Ledger {
	return ledger.Ledger{Uses: []ledger.Claim{{Ref: ledger.Ref{Kind: kind.String(), Namespace: r.Namespace, Name: name}, State: ledger.Held}}}
}

func (r *rig) remove(objects ...client.Object) {
	r.t.Helper()
	for _, obj := range objects {
		r.Must(r.Client().Delete(r.t.Context(), obj))
	}
}

// removeNamespace returns once the namespace controller has had its first try.
func (r *rig) removeNamespace() *corev1.Namespace {
	r.t.Helper()
	r.needControllers()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}
	r.remove(namespace)
	return testenv.Await(r, namespace, func(n *corev1.Namespace) bool { return len(n.Status.Conditions) > 0 })
}

func (r *rig) needControllers() {
	if !testenv.Plane(r.t).Collecting() {
		r.t.Skip("kube-controller-manager is not installed")
	}
}

func (r *rig) wantFinalizers(obj client.Object, want ...string) {
	r.t.Helper()
	obj.SetFinalizers(nil)
	r.Must(r.Client().Get(r.t.Context(), client.ObjectKeyFromObject(obj), obj))
	if got := obj.GetFinalizers(); !slices.Equal(got, want) {
		r.t.Errorf("%s has the finalizers %v, want %v", obj.GetName(), got, want)
	}
}

// fenced returns the first block of a page that begins so.
func fenced(t *testing.T, page, opening string) string {
	text, err := os.ReadFile(filepath.Join("../..", page))
	expect.NoError(t, err)
	_, block, found := strings.Cut(string(text), opening)
	if !found {
		t.Fatalf("%s has no %q", page, opening)
	}
	block, _, _ = strings.Cut(block, "```")
	return block
}
