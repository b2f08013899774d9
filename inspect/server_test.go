package inspect_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/browser"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestBehindTheMetricsServerOnlyAReaderSeesWhatHoldsAnObject(t *testing.T) {
	b := browser.Start(t)
	cluster, namespace := testenv.New(t)
	o := &operator{Rig: testenv.NewRig(t, cluster), page: newPage(t, inspect.Options{})}
	o.Namespace = namespace
	defer o.stop()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	o.Must(err)
	o.Must(free.Close())
	cfg := usual()
	cfg.Namespaces, cfg.Manager = []string{namespace}, func(options *manager.Options) {
		options.Metrics = metricsserver.Options{
			BindAddress: free.Addr().String(), SecureServing: true, CertDir: t.TempDir(), FilterProvider: filters.WithAuthenticationAndAuthorization,
			ExtraHandlers: map[string]http.Handler{"/debug/passes": o.Inspector},
		}
	}
	start(o, both(obey), cfg)
	testenv.Await(o.Rig, o.widget("a", "", foreign), func(w *widget) bool { return len(w.Status.Conditions) > 0 })
	o.remove("a")

	// The server has made its own certificate. The proxy adds a token, as a person's would.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	defer transport.CloseIdleConnections()
	pageAs := func(name string) string {
		account, token := testenv.Create(o.Rig, &corev1.ServiceAccount{ObjectMeta: o.Meta(name)}), &authenticationv1.TokenRequest{}
		o.Must(o.Client().SubResource("token").Create(t.Context(), account, token))
		proxy := httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: free.Addr().String()})
			r.Out.Header.Set("Authorization", "Bearer "+token.Status.Token)
		}})
		t.Cleanup(proxy.Close)
		return proxy.URL + "/debug/passes"
	}
	role := testenv.Create(o.Rig, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: namespace}, Rules: []rbacv1.PolicyRule{{NonResourceURLs: []string{"/debug/passes"}, Verbs: []string{"get"}}},
	})
	testenv.Create(o.Rig, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: namespace}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: "reader"}},
	})
	reader := pageAs("reader")
	o.Eventually("it is released", func() bool { b.Open(reader); return strings.Contains(b.Text(), "1 released") })
	b.Click(namespace + "/a")
	expect.Contains(t, b.Text(), "held by "+foreign+" (added by kubectl)")

	b.Open(pageAs("stranger"))
	expect.Contains(t, b.Text(), "Authorization denied")
	reply, err := (&http.Client{Transport: transport}).Get("https://" + free.Addr().String() + "/debug/passes")
	o.Must(err)
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusUnauthorized {
		t.Errorf("with no token: %s: %s", reply.Status, body)
	}
}
