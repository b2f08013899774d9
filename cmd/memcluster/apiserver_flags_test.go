package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func TestAFlagThatCannotBeHonouredIsAnErrorThatNamesIt(t *testing.T) {
	t.Parallel()
	for flag, why := range map[string]string{
		"--audit-log-path=log":                              "does not have this flag",
		"--oidc-issuer-url https://issuer.example":          "does not have this flag",
		"--enable-garbage-collector=false":                  "does not have this flag",
		"--authorization-mode=Node,RBAC":                    "only the modes RBAC and AlwaysAllow",
		"--enable-admission-plugins=ResourceQuota":          `no admission plugin "ResourceQuota"`,
		"--disable-admission-plugins=ServiceAcount":         `no admission plugin "ServiceAcount"`,
		"--admission-control=PodSecurity":                   `no admission plugin "PodSecurity"`,
		"--feature-gates=MaxUnavailableStatefulSet=true":    "fixed at the defaults of Kubernetes v1.34",
		"--feature-gates=WatchList=false":                   "fixed at the defaults",
		"--feature-gates=AllAlpha=true":                     "fixed at the defaults",
		"--runtime-config=api/all=true":                     "all stable APIs and no others",
		"--runtime-config=resource.k8s.io/v1beta1":          "all stable APIs and no others",
		"--runtime-config=batch/v1=false":                   "all stable APIs and no others",
		"--service-cluster-ip-range=10.0.0.0/24,fd00::/108": "one range of IPv4",
		"--service-node-port-range=many":                    "invalid",
		"--allow-privileged=perhaps":                        "true or false",
		"--etcd-servers=http://etcd.example:2379":           "stays on loopback",
		"--cert-dir": "needs a value",
	} {
		_, err := readAPIServerFlags(strings.Fields(flag))
		expect.Error(t, err, regexp.MustCompile(`^[a-z-]+`).FindString(flag), why)
	}
	programs := ourPrograms(t)
	fails(t, programs.APIServer, []string{"--audit-log-path=log", "--v=2", "--event-ttl=1s"}, "--audit-log-path", "--event-ttl", "real programs")
	fails(t, programs.APIServer, []string{"--cert-dir", t.TempDir(), "--client-ca-file=absent"}, "--client-ca-file", "absent")
	fails(t, programs.Etcd, []string{"--max-request-bytes=100"}, "--max-request-bytes")
}

func TestNothingButLoopbackIsListenedOn(t *testing.T) {
	t.Parallel()
	for host, allowed := range map[string]bool{"127.0.0.1": true, "::1": true, "localhost": true, "": false, "0.0.0.0": false, "::": false, "host.example": false} {
		if err := checkLoopback(host); (err == nil) != allowed {
			t.Errorf("%q: %v", host, err)
		}
	}
	// This is no address, so nothing would be bound even without the guard.
	_, err := new(endpoints).listen("no host", "0", nil, nil)
	expect.Error(t, err, "stays on loopback")
}

func TestTheFeatureGatesAreThoseOfTheRealServer(t *testing.T) {
	t.Parallel()
	s := startSuite(t, realPrograms(t), func(*envtest.Environment) {})
	metrics, err := kubernetes.NewForConfigOrDie(s.env.Config).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
	expect.NoError(t, err)
	var gates []string
	for _, match := range regexp.MustCompile(`kubernetes_feature_enabled\{name="(\w+)".*\} ([01])`).FindAllStringSubmatch(string(metrics), -1) {
		gates = append(gates, match[1]+map[string]string{"0": "=false", "1": "=true"}[match[2]])
	}
	slices.Sort(gates)
	if *update {
		expect.NoError(t, os.WriteFile("gates.txt", []byte(strings.Join(gates, "\n")+"\n"), 0o644))
	} else if len(gates) == 0 || !slices.Equal(gates, strings.Fields(featureGates)) {
		t.Error("gates.txt is out of date; run this test with -args -update")
	}
}
