//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/examples/database/internal/pgtest"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This operator serves all namespaces, so it gets a control plane of its own.
func TestTheManifestsRunTwoReplicasUnderTheirServiceAccount(t *testing.T) {
	t.Parallel()
	if testenv.Plane(t).Kubectl() == "" && os.Getenv("CI") == "" {
		t.Skip("kubectl is not beside kube-apiserver: run `make test` at the repository's root")
	}
	r := &rig{t: t, pg: pgtest.New(t), namespace: metav1.NamespaceDefault}
	plane, err := controlplane.Start(t.Context(), controlplane.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, plane.Stop()) })
	kubectl := func(args ...string) {
		t.Helper()
		args = append(args, "--warnings-as-errors", "--kubeconfig", r.file(plane.Kubeconfig()), "--cache-dir", t.TempDir())
		if output, err := exec.Command(plane.Kubectl(), args...).CombinedOutput(); err != nil {
			t.Fatalf("kubectl %s: %v\n%s", args[0], err, output)
		}
	}
	kubectl("apply", "--validate=strict", "-f", "deploy")
	kubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/databases.platform.example.com")
	scheme, err := newScheme()
	must(t, err)
	r.Cluster = kittest.Connect(t, plane.Config(), kittest.Options{Scheme: scheme, Timeout: 2 * time.Minute})

	home := metav1.ObjectMeta{Namespace: "database-operator", Name: "database-operator"}
	manifest := kittest.WaitFor(t, r.Cluster, &appsv1.Deployment{ObjectMeta: home}, nil)
	if *manifest.Spec.Replicas != 2 {
		t.Errorf("the manifest asks for %d replicas", *manifest.Spec.Replicas)
	}
	kubeconfig := r.kubeconfigOf(plane, manifest)
	var traces lockedBuffer
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(&traces, req.Body) // what is cut short is missed below
	}))
	t.Cleanup(collector.Close)

	leader := r.startReplica(manifest, kubeconfig, collector.URL)
	db := r.readyShop()
	r.mustLogin()
	lease := kittest.WaitFor(t, r.Cluster, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: home.Namespace, Name: "database"}}, nil)
	standby := r.startReplica(manifest, kubeconfig, collector.URL)
	for replica, leads := range map[*replica]string{leader: "1", standby: "0"} {
		eventually(t, "the metric of leadership to be "+leads, func() bool {
			_, metrics := get(replica.metrics + "/metrics")
			return strings.Contains(metrics, `leader_election_master_status{name="database"} `+leads)
		})
	}

	must(t, leader.terminate())
	if !strings.Contains(traces.String(), string(db.UID)) {
		t.Error("the leader exported no trace of the Database before it ended")
	}
	kittest.WaitFor(t, r.Cluster, lease, func(now *coordinationv1.Lease) bool {
		return *now.Spec.HolderIdentity != "" && *now.Spec.HolderIdentity != *lease.Spec.HolderIdentity
	})

	// The other rules of the role: replacing a child, changing one, warning, and deleting.
	r.patch(db, `{"spec":{"migration":{"image":"v2"},"app":{"image":"v2","port":9090}}}`)
	r.completeJob()
	r.rollOut()
	r.waitReady(db)
	r.create(r.bare("rival", "shop"))
	eventually(t, "a warning", func() bool {
		var events eventsv1.EventList
		must(t, r.Client().List(t.Context(), &events, client.InNamespace(r.namespace)))
		return strings.Contains(events.String(), "was not made for this object")
	})
	r.delete(r.bare("rival", "shop"))
	r.delete(db)
	kittest.WaitGone(t, r.Cluster, r.bare("rival", "shop"))
	kittest.WaitGone(t, r.Cluster, db)
	r.wantInPostgres()
	must(t, standby.terminate())
	if log := r.log.String(); strings.Contains(log, "forbidden") {
		t.Errorf("the role lacks a rule:\n%s", log)
	}
}

// kubeconfigOf returns a file whose only credential is a token of the manifest's ServiceAccount.
func (r *rig) kubeconfigOf(plane *controlplane.Plane, manifest *appsv1.Deployment) string {
	r.t.Helper()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: manifest.Namespace, Name: manifest.Spec.Template.Spec.ServiceAccountName}}
	token := &authenticationv1.TokenRequest{}
	must(r.t, r.Client().SubResource("token").Create(r.t.Context(), account, token))
	config, err := clientcmd.Load(plane.Kubeconfig())
	must(r.t, err)
	for user := range config.AuthInfos {
		config.AuthInfos[user] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	}
	content, err := clientcmd.Write(*config)
	must(r.t, err)
	return r.file(content)
}

// replica is an operator process.
type replica struct {
	metrics   string
	terminate func() error
}

// startReplica does a kubelet's work, on loopback, and returns once the probes pass.
func (r *rig) startReplica(manifest *appsv1.Deployment, kubeconfig, collector string) *replica {
	r.t.Helper()
	pod := manifest.Spec.Template.Spec
	container := pod.Containers[0]
	local := []string{"-in-cluster", "-kubeconfig=" + kubeconfig, "$(POD_NAMESPACE)", manifest.Namespace}
	urls := map[string]string{}
	var reserved []net.Listener // all at once, so that the ports differ
	for _, port := range container.Ports {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		must(r.t, err)
		reserved = append(reserved, free)
		local = append(local, fmt.Sprint(":", port.ContainerPort), free.Addr().String())
		urls[port.Name] = "http://" + free.Addr().String()
	}
	for _, free := range reserved {
		must(r.t, free.Close())
	}
	args := strings.Split(strings.NewReplacer(local...).Replace(strings.Join(container.Args, "\n")), "\n")

	s, err := parseSettings(args, r.pg.URL("admin"), io.Discard)
	must(r.t, err)
	if period := time.Duration(*pod.TerminationGracePeriodSeconds) * time.Second; period <= s.shutdownGrace+flushTimeout {
		r.t.Errorf("a grace period of %v does not fit a shutdown of %v and %v for traces", period, s.shutdownGrace, flushTimeout)
	}

	program, err := os.Executable()
	must(r.t, err)
	cmd := exec.Command(program, args...)
	cmd.Env = []string{asOperator + "=1", "POSTGRES_URL=" + r.pg.URL("admin"), "OTEL_EXPORTER_OTLP_ENDPOINT=" + collector}
	cmd.Stderr = &r.log
	must(r.t, cmd.Start())
	terminate := sync.OnceValue(func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) })
	r.t.Cleanup(func() {
		if err := terminate(); err != nil || r.t.Failed() {
			r.t.Errorf("a replica ended with %v; the log of both:\n%s", err, &r.log)
		}
	})
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		eventually(r.t, probe.HTTPGet.Path, func() bool {
			code, _ := get(urls[probe.HTTPGet.Port.StrVal] + probe.HTTPGet.Path)
			return code == http.StatusOK
		})
	}
	return &replica{metrics: urls["metrics"], terminate: terminate}
}

// get returns 0 if no whole answer came.
func get(url string) (code int, body string) {
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := web.Get(url)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, ""
	}
	return response.StatusCode, string(content)
}
