package main

import (
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func TestBadInputNamesTheCauseAndTheFix(t *testing.T) {
	r := newRig(t)
	r.remove(r.secret("login", foreign, claimProtection))
	for args, want := range map[string]string{
		"--force":                           "unknown flag: --force: --help lists the flags",
		"-o yaml":                           "use -o json",
		"--limit=-1":                        "0 for all",
		"-n a -A":                           "give one of them",
		"-n=":                               "not the name of a namespace",
		"-n absent":                         "it has gone, or the name is wrong",
		"--context absent":                  "absent",
		"--request-timeout soon":            "timeout",
		"secret/":                           "write KIND/NAME",
		"secret/shop/login":                 "the namespace after -n",
		"secret/a b":                        "do not go together",
		"secret/a cm/b":                     "name one",
		"secrets,pods":                      "name one",
		"secret/login -A":                   "give it with -n",
		"secret/absent":                     `"absent" not found in the namespace ` + r.Namespace,
		"sercets":                           "kubectl api-resources",
		"tokenreviews":                      "none can be stuck",
		"secrets --yes":                     "only go with --release",
		"secrets --release=":                "name the finalizer",
		"secrets --release --yes":           "put the name of the finalizer there",
		"--yes --release a/b":               "needs a kind",
		"secrets --yes --release a/b":       "they have kubernetes.io/pvc-protection, " + foreign,
		"pods --yes --release a/b":          "-n or -A is missing",
		"ns -n default --yes --release a/b": "would not narrow the release",
		"ns/a --yes --release kubernetes":   "Kubernetes' own",
		"cm --yes --release orphan":         "Kubernetes' own",
		"crd --yes --release " + crdCleanup: "Kubernetes' own",
		"secrets --yes --release " + claimProtection:           "Kubernetes' own",
		"--kubeconfig " + filepath.Join(t.TempDir(), "absent"): "load the kubeconfig",
	} {
		r.refuses(args, want)
	}
	expect.Contains(t, r.stuck("--help"), "--release finalizer", "--context", "-s, --server")
}

func TestOtherProjectsFinalizersAreNotTakenForKubernetesOwn(t *testing.T) {
	for _, name := range []string{"cluster.x-k8s.io", "notkubernetes.io/a", "example.com/kubernetes.io"} {
		if isBuiltIn(name) {
			t.Errorf("%s counts as built in", name)
		}
	}
}

func TestKindsAreNamedAsInKubectl(t *testing.T) {
	c := &cluster{}
	add := func(group, name, plural string, short ...string) {
		c.kinds = append(c.kinds, &kind{
			gvk: schema.GroupVersionKind{Group: group, Version: "v1", Kind: name}, versions: []string{"v1", "v1beta1"},
			resource: metav1.APIResource{Name: plural, ShortNames: short, Verbs: []string{"list", "delete"}},
		})
	}
	add("", "Service", "services", "svc")
	add("serving.example.com", "Service", "services", "ksvc")
	add("apps", "Deployment", "deployments", "deploy")
	add("a.example.com", "Cluster", "clusters")
	add("b.example.com", "Cluster", "clusters", "deployment")
	for typed, want := range map[string]string{
		"services": "services", "Service": "services", "svc": "services", "ksvc": "services.serving.example.com",
		"service.serving": "services.serving.example.com", "deployment": "deployments.apps", "deploy.apps": "deployments.apps",
		"Deployment.v1.apps": "deployments.apps", "clusters.v1beta1.b.example.com": "clusters.b.example.com",
	} {
		if got, err := c.resolve(typed); err != nil || got.String() != want {
			t.Errorf("%s: got %v and the error %v, want %s", typed, got, err, want)
		}
	}
	_, err := c.resolve("clusters")
	expect.Error(t, err, "clusters.a.example.com", "clusters.b.example.com")
}
