package children_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// bundle is a set with no Kinds, whose children are the manifests in spec.value. It retains only CRDs.
func bundle() set {
	return set{
		Name: "bundle",
		Retain: func(_ *widget, obj client.Object) bool {
			return obj.GetObjectKind().GroupVersionKind().Kind == "CustomResourceDefinition"
		},
		Desired: func(_ context.Context, req *request, _ children.Observed) (objects, ctrlkit.Action, error) {
			desired, err := children.Parse([]byte(req.Object.Spec.Value))
			return desired, ctrlkit.Done(), err
		},
	}
}

const (
	mapManifest     = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n"
	accountManifest = "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}\n"
)

func TestAKindThatIsNewAtRunTimeCostsOneWriteToTheParentAndIsPrunedAfterARestart(t *testing.T) {
	r := newRig(t)
	stop := r.run(bundle())
	p := r.ready(r.selected("p", mapManifest))
	requests := r.since(true)
	r.roll(p, mapManifest+accountManifest)
	r.expect(requests(), "apply serviceaccounts a", "patch widgets p", "patch widgets p status")
	stop()

	r.setValue(p, mapManifest)
	r.run(bundle())
	r.Gone(&corev1.ServiceAccount{ObjectMeta: r.Meta("a")})
	testenv.Await(r, p, func(w *widget) bool { return strings.Contains(fmt.Sprint(w.Annotations), `"kinds":["v1/ConfigMap"]`) })
}

func TestNoChildIsWrittenBeforeItsKindIsRecorded(t *testing.T) {
	r := newRig(t)
	r.run(bundle())
	p := r.ready(r.selected("p", mapManifest))
	r.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: func(q kittest.Request) bool { return writeTo("widgets", "p")(q) && q.Subresource == "" }})
	r.setValue(p, accountManifest)
	if r.blocked(p, "write the ledger"); r.exists(&corev1.ServiceAccount{ObjectMeta: r.Meta("a")}) {
		t.Error("it was created all the same")
	}
}

func TestABadBundleNamesItsDocumentAndChangesNothing(t *testing.T) {
	r := newRig(t)
	r.run(bundle())
	p := r.ready(r.selected("p", mapManifest))
	requests := r.since(false)
	for manifest, says := range map[string][]string{
		"---\nkind: [":      {"document 2, from line"},
		"---\nkind: Secret": {"document 2", "apiVersion"},
		"---\n{apiVersion: example.com/v1, kind: Absent, metadata: {name: x}}":                             {"child 1", "Absent x", "install its CustomResourceDefinition"},
		"---\n{apiVersion: v2, kind: ServiceAccount, metadata: {name: x}}":                                 {"child 1", "ServiceAccount x"},
		"---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, labels: {b: c}}}":                 {"document 2", "listed twice", "document 1"},
		"---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: " + r.Namespace + "}}": {"child 1", "listed twice"},
	} {
		r.setValue(p, strings.TrimPrefix(accountManifest, "---\n")+manifest)
		r.blocked(p, says...)
	}
	r.expect(requests())
	_, err := children.Parse(make([]byte, 128<<20+1))
	expect.Error(t, err, "limit is 128 MiB")
}

func TestABundleMayHaveACRDAndAResourceOfIt(t *testing.T) {
	r := newRig(t)
	crd, tenant := plainCRD(r.Namespace+".example.com"), r.Namespace+"-tenant"
	gadget := custom(crd, "v1", "a", nil)
	gadget.SetNamespace(tenant)
	s := named("main", gadget, crd, namespace(tenant))
	s.Kinds = []children.Kind{{Object: gadget}, {Object: crd}, {Object: namespace("")}}
	stop := r.start(s, alsoIn(tenant))
	p := r.ready(r.parent("p", ""))
	stop()

	// A later release adds a version, and uses it at once.
	newer := withNewerVersion(crd.DeepCopy())
	gadget = gadget.DeepCopy()
	gadget.SetAPIVersion(crd.Spec.Group + "/v2")
	s = named("main", gadget, newer, namespace(tenant))
	r.start(s, alsoIn(tenant))
	r.touch(p)
	r.patch(testenv.Get(r, gadget), `{"metadata":{"finalizers":[%q]}}`, hold)
	r.delete(p)
	if r.blocked(p, hold); r.isDoomed(crd) || r.isDoomed(namespace(tenant)) {
		t.Error("what holds the resource has not waited for it")
	}
	r.patch(gadget, `{"metadata":{"finalizers":null}}`)
	r.Gone(p)
	r.Gone(crd)
	for _, pass := range r.history() {
		r.Must(pass.err)
	}
}

// stamped desires a Secret, and a Deployment whose Pods roll with that Secret's version.
func stamped() set {
	s := named("main", &corev1.Secret{}, &appsv1.Deployment{})
	s.Desired = func(_ context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		server := deployment("a", "image")
		for _, secret := range children.Of[*corev1.Secret](have) {
			server.Spec.Template.Annotations = map[string]string{"secret": secret.ResourceVersion}
		}
		return objects{server, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, StringData: map[string]string{"key": req.Object.Spec.Value}}}, ctrlkit.Done(), nil
	}
	return s
}

func TestPodsRollWithTheVersionOfASecretInTheirOwnSet(t *testing.T) {
	r := newRig(t)
	r.start(stamped())
	requests := r.since(false)
	r.roll(r.ready(r.parent("p", "1")), "2")
	if stamp, version := r.deployment().Spec.Template.Annotations["secret"], live(r, &corev1.Secret{ObjectMeta: r.Meta("a")}).ResourceVersion; stamp != version {
		t.Errorf("the Pods have %q, and the Secret is at %s", stamp, version)
	}
	r.expect(requests(), "apply deployments a", "apply deployments a", "apply secrets a", "apply secrets a")
}

func TestARefusedChildHoldsBackChangesInLaterStagesButNoRepair(t *testing.T) {
	r := newRig(t)
	s := named("main", &corev1.ConfigMap{}, &appsv1.Deployment{}, &corev1.Service{})
	s.Desired = setOf(nil, func(w *widget) objects {
		return objects{withImage(w.Spec.Value), service("a"), configMap("a", "key", w.Spec.Value)}
	}).Desired
	r.start(s)
	p := r.ready(r.parent("p", "1"))
	before, svc := r.deployment(), live(r, service("a"))
	outage := r.Inject(kittest.Fault{Match: writeTo("configmaps", "a"), Times: -1, Refuse: http.StatusForbidden})
	r.setValue(p, "2")
	r.blocked(p, "update ConfigMap")
	r.delete(svc)
	testenv.Await(r, svc, func(s *corev1.Service) bool { return s.UID != svc.UID })
	r.untouched(before)
	outage.Remove()
	r.touch(p)
	if image := r.deployment().Spec.Template.Spec.Containers[0].Image; image != "2" {
		t.Errorf("the image is %s", image)
	}
}

func TestADesiredThatNeverReturnsTheSameStillEnds(t *testing.T) {
	r := newRig(t)
	calls := 0
	s := setOf(kinds(&corev1.ConfigMap{}), func(*widget) objects { calls++; return objects{configMap("a", "key", fmt.Sprint(calls))} })
	if action := r.literal(s.CreateOrUpdate, r.parent("p", "")); action != ctrlkit.Done() || calls > 3 {
		t.Errorf("%v after %d calls", action, calls)
	}
}

func TestAPasswordIsGeneratedOnceThoughItsKindIsNotListed(t *testing.T) {
	r := newRig(t)
	s := passwords(func() {})
	s.Kinds = nil
	stop := r.run(s)
	p := r.ready(r.selected("p", ""))
	first := live(r, &corev1.Secret{ObjectMeta: r.Meta("password")})
	stop()
	r.run(s)
	r.touch(p)
	r.literal(s.CreateOrUpdate, p)
	r.untouched(first)
}

func TestWithoutAFinalizerEveryKindMustBeListed(t *testing.T) {
	r := newRig(t)
	_, err := ctrlkit.Start(t.Context(), r.Server, bundle(), config{Scheme: testapi.Scheme()})
	expect.Error(t, err, "it has no Kinds", "Config.Finalizer")
	s := bundle()
	s.Kinds = kinds(&corev1.ConfigMap{})
	r.run(s, func(cfg *config) { cfg.Finalizer = "" })
	r.blocked(r.selected("p", accountManifest), "ServiceAccount is not listed", "Config.Finalizer")
}

func TestARequestThatIsGivenAnotherClustersClientIsRefused(t *testing.T) {
	r := newRig(t)
	spoke := kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
	r.start(ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		copied := *req
		switch req.Object.Name {
		case "spoke":
			copied.Client, copied.Reader = spoke.Client(), spoke.Client()
		case "wrapped":
			copied.Client = client.WithFieldOwner(req.Client, "author")
		case "impersonated":
			copied.Client = r.Client()
		}
		return listed().CreateOrUpdate(ctx, &copied)
	}})
	r.blocked(r.parent("spoke", "a"), "not of the parent's cluster", "Set.Cluster")
	r.ready(r.parent("wrapped", "b"))
	r.ready(r.parent("impersonated", "c"))
}

func TestAChildFollowsOthersThatComeOneAtATime(t *testing.T) {
	r := newRig(t)
	r.run(set{Name: "main", Desired: func(_ context.Context, _ *request, have children.Observed) (objects, ctrlkit.Action, error) {
		peers, members := configMap("peers"), children.Of[*corev1.Service](have)
		desired := objects{peers}
		for _, member := range members {
			peers.Data[member.Name] = member.Spec.ClusterIP
		}
		for i := range min(len(members)+1, 3) {
			desired = append(desired, service(fmt.Sprint("m", i)))
		}
		return desired, ctrlkit.Done(), nil
	}})
	if r.ready(r.selected("p", "")); len(r.configMap("peers").Data) != 3 {
		t.Errorf("the peers are %v", r.configMap("peers").Data)
	}
}

func TestACustomResourceGoesBeforeItsOperatorAlsoUnderASharedCRDAndWhenPruned(t *testing.T) {
	for _, how := range []string{"deleted", "deleted in the foreground", "dropped before that", "pruned"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			crd, s := plainCRD(r.Namespace+".example.com"), bundle()
			s.Desired = func(_ context.Context, req *request, _ children.Observed) (objects, ctrlkit.Action, error) {
				if req.Object.Spec.Value == "off" {
					return nil, ctrlkit.Done(), nil
				}
				if req.Object.Spec.Value == "no resource" {
					return objects{crd, configMap("operator-" + req.Object.Name)}, ctrlkit.Done(), nil
				}
				return objects{crd, custom(crd, "v1", req.Object.Name, nil), configMap("operator-" + req.Object.Name)}, ctrlkit.Done(), nil
			}
			r.run(s)
			r.ready(r.selected("first", ""))
			p := r.ready(r.selected("second", ""))
			resource, operator := custom(crd, "v1", p.Name, nil), r.configMap("operator-second")
			resource.SetNamespace(r.Namespace)
			switch r.patch(resource, `{"metadata":{"finalizers":[%q]}}`, hold); how {
			case "deleted":
				r.delete(p)
			case "pruned":
				r.setValue(p, "off")
			case "dropped before that":
				r.setValue(p, "no resource")
				r.blocked(p, hold)
				fallthrough
			default:
				r.delete(p, foreground)
				r.Eventually("the collector has dealt with the operator", func() bool {
					live := &corev1.ConfigMap{ObjectMeta: r.Meta(operator.Name)}
					return r.Client().Get(t.Context(), client.ObjectKeyFromObject(live), live) != nil || !metav1.IsControlledBy(live, p)
				})
			}
			r.blocked(p, hold)
			r.survives(operator)
			r.patch(resource, `{"metadata":{"finalizers":null}}`)
			r.Gone(operator)
		})
	}
}

func TestPodsRollWithTheHashOfAConfigMapOnlyOnceThatIsWritten(t *testing.T) {
	hash := func(value string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(value))) }
	r := newRig(t)
	s := named("main", &corev1.ConfigMap{}, &appsv1.Deployment{})
	s.Desired = setOf(nil, func(w *widget) objects {
		server := deployment("a", "image")
		server.Spec.Template.Annotations = map[string]string{"hash": hash(w.Spec.Value)}
		return objects{server, configMap("a", "key", w.Spec.Value)}
	}).Desired
	both := func(value string) {
		t.Helper()
		if stamp, stored := r.deployment().Spec.Template.Annotations["hash"], r.configMap("a").Data["key"]; stamp != hash(value) || stored != value {
			t.Errorf("the ConfigMap has %q and the Pods %s, want %q and its hash", stored, stamp, value)
		}
	}
	r.start(s)
	p := r.ready(r.parent("p", "1"))
	outage := r.Inject(kittest.Fault{Match: writeTo("configmaps", "a"), Times: -1, Refuse: http.StatusForbidden})
	r.setValue(p, "2")
	r.blocked(p, "update ConfigMap")
	both("1")
	outage.Remove()
	r.touch(p)
	both("2")
}
