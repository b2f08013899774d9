package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// suite is a stock envtest Environment that has started.
type suite struct {
	*testing.T
	env    *envtest.Environment
	admin  client.Client
	output *output
	seen   []string // must be the same on both sets of programs
}

func startSuite(t *testing.T, programs controlplane.Binaries, prepare func(*envtest.Environment)) *suite {
	t.Helper()
	s := &suite{T: t, output: &output{}, env: &envtest.Environment{
		UseExistingCluster: new(false), Scheme: testapi.Scheme(), ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		ControlPlane: envtest.ControlPlane{Etcd: &envtest.Etcd{Path: programs.Etcd}, APIServer: &envtest.APIServer{Path: programs.APIServer}},
	}}
	s.env.ControlPlane.APIServer.Err = s.output
	s.env.ControlPlane.APIServer.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	prepare(s.env)
	config, err := s.env.Start()
	if err != nil {
		t.Fatalf("%v; the server said: %s", err, s.output)
	}
	t.Cleanup(func() { expect.NoError(t, s.env.Stop()) })
	s.admin = s.clientFor(config)
	return s
}

// onBoth runs a suite on the real programs and on ours.
func onBoth(t *testing.T, prepare func(*envtest.Environment), body func(*suite)) {
	t.Parallel()
	seen := map[string][]string{}
	for name, programs := range map[string]func(*testing.T) controlplane.Binaries{"real": realPrograms, "memcluster": ourPrograms} {
		t.Run(name, func(t *testing.T) {
			s := startSuite(t, programs(t), prepare)
			body(s)
			seen[name] = s.seen
		})
	}
	if len(seen) == 2 && !slices.Equal(seen["real"], seen["memcluster"]) {
		t.Errorf("the two differ (-real +memcluster):\n%s", diff.Diff(seen["real"], seen["memcluster"]))
	}
}

func (s *suite) clientFor(config *rest.Config) client.Client {
	c, err := client.New(config, client.Options{Scheme: testapi.Scheme()})
	expect.NoError(s, err)
	return c
}

// userWith returns the client of a new user, once the rules in the default namespace are in force.
func (s *suite) userWith(name string, rules ...rbacv1.PolicyRule) client.Client {
	user, err := s.env.AddUser(envtest.User{Name: name, Groups: []string{"testers"}}, nil)
	expect.NoError(s, err)
	expect.NoError(s, s.admin.Create(s.Context(), &rbacv1.Role{ObjectMeta: named(name), Rules: append(rules, rule("list", "podtemplates"))}))
	expect.NoError(s, s.admin.Create(s.Context(), &rbacv1.RoleBinding{
		ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: name}},
	}))
	c := s.clientFor(user.Config())
	expect.Eventually(s, "the role is in force", func() bool {
		return c.List(s.Context(), &corev1.PodTemplateList{}, client.InNamespace("default")) == nil
	})
	return c
}

func rule(verbs, resource string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{""}, Resources: []string{resource}}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
}

// status returns the code of a GET.
func status(t *testing.T, config *rest.Config, path string) (code int) {
	t.Helper()
	kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath(path).Do(t.Context()).StatusCode(&code)
	return code
}

func TestAStockSuiteHasItsCRDsUsersAndWebhooks(t *testing.T) {
	onBoth(t, func(env *envtest.Environment) {
		env.CRDs = testapi.CRDs()
		env.WebhookInstallOptions.ValidatingWebhooks = []*admissionv1.ValidatingWebhookConfiguration{{
			ObjectMeta: metav1.ObjectMeta{Name: "secrets"},
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name: "secrets.test.dev", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
				ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Path: new("/secrets")}},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
				}},
			}},
		}}
	}, func(s *suite) {
		ctx, hooks := s.Context(), s.env.WebhookInstallOptions
		server := webhook.NewServer(webhook.Options{Host: hooks.LocalServingHost, Port: hooks.LocalServingPort, CertDir: hooks.LocalServingCertDir})
		server.Register("/secrets", &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
			return admission.Denied(fmt.Sprint("no secrets for ", req.UserInfo.Username, req.UserInfo.Groups))
		})})
		ended := make(chan error, 1)
		go func() { ended <- server.Start(ctx) }()
		s.Cleanup(func() { expect.NoError(s, <-ended) })

		expect.NoError(s, s.admin.Create(ctx, &testapi.Widget{ObjectMeta: named("a")}))
		ann := s.userWith("ann", rule("create", "secrets"))
		expect.Error(s, ann.Create(ctx, pod("a")), `User "ann" cannot create resource "pods"`)
		expect.Eventually(s, "the webhook denies", func() bool {
			err := ann.Create(ctx, &corev1.Secret{ObjectMeta: named("a")}, client.DryRunAll)
			return strings.Contains(fmt.Sprint(err), "no secrets for ann[testers system:authenticated]")
		})

		nobody := rest.AnonymousClientConfig(s.env.Config)
		wrongToken, stranger := rest.CopyConfig(nobody), rest.CopyConfig(nobody)
		wrongToken.BearerToken = "made-up"
		var err error
		stranger.CertData, stranger.KeyData, err = selfSigned()
		expect.NoError(s, err)
		// A client offers only a certificate whose issuer the server names, unless it is made to.
		pair, err := tls.X509KeyPair(stranger.CertData, stranger.KeyData)
		expect.NoError(s, err)
		insistent, err := rest.TLSConfigFor(nobody)
		expect.NoError(s, err)
		insistent.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		stranger = &rest.Config{Host: nobody.Host, Transport: &http.Transport{TLSClientConfig: insistent, DisableKeepAlives: true}}
		got := []int{status(s.T, nobody, "/healthz"), status(s.T, nobody, "/api/v1/secrets"), status(s.T, wrongToken, "/healthz"), status(s.T, stranger, "/healthz")}
		if want := []int{200, 403, 401, 401}; !slices.Equal(got, want) {
			s.Errorf("with no or wrong credentials: got %v, want %v", got, want)
		}

		account, token := &corev1.ServiceAccount{ObjectMeta: named("robot")}, &authenticationv1.TokenRequest{}
		expect.NoError(s, s.admin.Create(ctx, account))
		expect.NoError(s, s.admin.SubResource("token").Create(ctx, account, token))
		if want := []string{s.env.Config.Host}; !slices.Equal(token.Spec.Audiences, want) {
			s.Errorf("the token is for %q, want the issuer %q", token.Spec.Audiences, want)
		}
		nobody.BearerToken = token.Status.Token
		expect.Error(s, s.clientFor(nobody).Create(ctx, pod("a")), `User "system:serviceaccount:default:robot" cannot`)
	})
}

func TestFlagsChangeWhatTheyChangeOnTheRealServer(t *testing.T) {
	tokens := filepath.Join(t.TempDir(), "tokens.csv")
	expect.NoError(t, os.WriteFile(tokens, []byte("opensesame,bea,1,readers\n"), 0o600))
	onBoth(t, func(env *envtest.Environment) {
		env.ControlPlane.APIServer.Configure().
			Set("service-cluster-ip-range", "172.20.4.0/28").Set("service-node-port-range", "20000-20009").
			Set("allow-privileged", "false").Set("token-auth-file", tokens).Set("api-audiences", "one,two").
			Set("enable-admission-plugins", "OwnerReferencesPermissionEnforcement").
			Set("disable-admission-plugins", "TaintNodesByCondition,DefaultTolerationSeconds,Priority,StorageObjectInUseProtection,NamespaceLifecycle,PodSecurity").
			Set("feature-gates", "SidecarContainers=true").Set("runtime-config", "batch/v1=true,api/alpha=false")
	}, func(s *suite) {
		ctx, network := s.Context(), netip.MustParsePrefix("172.20.4.0/28")
		own := &corev1.Service{}
		expect.Eventually(s, "the server has its Service", func() bool {
			return s.admin.Get(ctx, client.ObjectKey{Namespace: "default", Name: "kubernetes"}, own) == nil
		})
		service := &corev1.Service{ObjectMeta: named("a"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}}}
		expect.NoError(s, s.admin.Create(ctx, service))
		if port := service.Spec.Ports[0].NodePort; own.Spec.ClusterIP != "172.20.4.1" || !network.Contains(netip.MustParseAddr(service.Spec.ClusterIP)) || port/10 != 2000 {
			s.Errorf("got the addresses %s and %s, and the port %d", own.Spec.ClusterIP, service.Spec.ClusterIP, port)
		}

		expect.Error(s, s.admin.Create(ctx, pod("a")), `serviceaccount "default" not found`)
		account := &corev1.ServiceAccount{ObjectMeta: named("default"), ImagePullSecrets: []corev1.LocalObjectReference{{Name: "pull"}}}
		expect.NoError(s, s.admin.Create(ctx, account))
		plain, privileged := pod("a"), pod("b")
		expect.NoError(s, s.admin.Create(ctx, plain))
		privileged.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		expect.Error(s, s.admin.Create(ctx, privileged), "disallowed by cluster policy")
		node, token := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, &authenticationv1.TokenRequest{}
		expect.NoError(s, s.admin.Create(ctx, node))
		expect.NoError(s, s.admin.SubResource("token").Create(ctx, account, token))
		s.seen = []string{regexp.MustCompile(`access-\w+`).ReplaceAllString(plain.Spec.String(), "access"), node.Spec.String(), fmt.Sprint(token.Spec.Audiences)}
		expect.NoError(s, s.admin.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "absent", Name: "a"}}))

		owned := func(name string, blocks bool) *corev1.ConfigMap {
			m := &corev1.ConfigMap{ObjectMeta: named(name)}
			m.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: plain.Name, UID: plain.UID, BlockOwnerDeletion: &blocks}}
			return m
		}
		ann, bob := s.userWith("ann", rule("create update", "configmaps")), s.userWith("bob", rule("update delete", "configmaps"), rule("update", "pods/finalizers"))
		expect.Error(s, ann.Create(ctx, owned("a", true)), "cannot set blockOwnerDeletion")
		expect.NoError(s, ann.Create(ctx, owned("a", false)))
		expect.Error(s, ann.Update(ctx, owned("a", true)), "cannot set an ownerRef on a resource you can't delete")
		expect.NoError(s, bob.Update(ctx, owned("a", true)))

		bea := rest.AnonymousClientConfig(s.env.Config)
		bea.BearerToken = "opensesame"
		expect.Error(s, s.clientFor(bea).Create(ctx, pod("c")), `User "bea" cannot`)
	})
}

func TestAlwaysAllowLetsInAnyUserButNobodyWithoutCredentials(t *testing.T) {
	t.Parallel()
	s := startOld(t, "--authorization-mode=AlwaysAllow")
	bea := rest.CopyConfig(s.secure)
	bea.BearerToken = "opensesame"
	if user, nobody := status(t, bea, "/api/v1/secrets"), status(t, s.secure, "/api/v1/secrets"); user != 200 || nobody != 401 {
		t.Errorf("a user got %d and nobody got %d, want 200 and 401", user, nobody)
	}
}

type oldSuite struct{ insecure, secure *rest.Config }

// startOld starts the programs as envtest did before controller-runtime v0.9.
func startOld(t *testing.T, flags ...string) oldSuite {
	var ports []string
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(t, err)
		ports = append(ports, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
		expect.NoError(t, listener.Close())
	}
	etcdURL, dir, said := "http://127.0.0.1:"+ports[0], t.TempDir(), &output{}
	etcd := exec.Command(ourPrograms(t).Etcd, "--listen-peer-urls=http://localhost:0", "--advertise-client-urls="+etcdURL, "--listen-client-urls="+etcdURL, "--data-dir="+t.TempDir())
	etcd.Stderr = said
	start(t, etcd)
	said.await(t, "serving insecure client requests on 127.0.0.1")
	tokens := filepath.Join(dir, "tokens.csv")
	expect.NoError(t, os.WriteFile(tokens, []byte("opensesame,bea,1\n"), 0o600))
	start(t, exec.Command(ourPrograms(t).APIServer, append(flags, "--advertise-address=127.0.0.1", "--etcd-servers="+etcdURL, "--cert-dir="+dir, "--token-auth-file", tokens,
		"--insecure-port="+ports[1], "--insecure-bind-address=127.0.0.1", "--secure-port="+ports[2], "--admission-control=AlwaysAdmit", "")...))
	s := oldSuite{
		insecure: &rest.Config{Host: "http://127.0.0.1:" + ports[1]},
		secure:   &rest.Config{Host: "https://127.0.0.1:" + ports[2], TLSClientConfig: rest.TLSClientConfig{CAFile: filepath.Join(dir, "apiserver.crt")}},
	}
	expect.Eventually(t, "it is healthy", func() bool { return status(t, s.insecure, "/healthz") == 200 })
	return s
}

func TestAnOldSuiteGetsItsInsecurePortAndAWebPageDoesNot(t *testing.T) {
	t.Parallel()
	s := startOld(t)
	_, err := kubernetes.NewForConfigOrDie(s.insecure).CoreV1().Pods("default").Create(t.Context(), pod("a"), metav1.CreateOptions{})
	expect.NoError(t, err)
	for _, disguise := range []func(*http.Request){
		func(r *http.Request) { r.Host = "rebound.example:80" },
		func(r *http.Request) { r.Header.Set("Origin", "https://page.example") },
	} {
		req, err := http.NewRequestWithContext(t.Context(), "GET", s.insecure.Host+"/api/v1/pods", nil)
		expect.NoError(t, err)
		disguise(req)
		resp, err := new(http.Transport).RoundTrip(req)
		expect.NoError(t, err)
		if resp.Body.Close(); resp.StatusCode != http.StatusForbidden {
			t.Errorf("a request for %s from %q got %s", req.Host, req.Header.Get("Origin"), resp.Status)
		}
	}
}

func TestARestartThatWouldLoseTheObjectsIsRefused(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	s := startSuite(t, ourPrograms(t), func(env *envtest.Environment) { env.ControlPlane.Etcd.DataDir = data })
	server := s.env.ControlPlane.APIServer
	expect.NoError(t, server.Stop())
	expect.Error(t, server.Start())
	expect.Contains(t, s.output.String(), "--etcd-servers", "outlive no restart")
	fails(t, ourPrograms(t).Etcd, []string{"--listen-client-urls=http://127.0.0.1:0", "--data-dir", data}, "--data-dir", "outlive no restart")
}

func TestTwoClustersShareNoUID(t *testing.T) {
	t.Parallel()
	uids := map[string]bool{}
	for range 2 {
		s := startSuite(t, ourPrograms(t), func(*envtest.Environment) {})
		system, made := &corev1.Namespace{}, pod("a")
		expect.NoError(t, errors.Join(s.admin.Get(t.Context(), client.ObjectKey{Name: "kube-system"}, system), s.admin.Create(t.Context(), made)))
		uids[string(system.UID)], uids[string(made.UID)] = true, true
		if err := s.admin.Create(t.Context(), pod("a")); !apierrors.IsAlreadyExists(err) {
			t.Errorf("a second create got %v", err)
		}
	}
	if len(uids) != 4 {
		t.Errorf("four objects have the UIDs %v", uids)
	}
}
