package children_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// single is a set of one child that is always ready, made from the parent's spec.value.
func single[T client.Object](k children.Kind, desired func(value string) T) set {
	k.Object, k.Ready = desired(""), alwaysReady
	return setOf([]children.Kind{k}, func(w *widget) objects { return objects{desired(w.Spec.Value)} })
}

func live[T client.Object](r *rig, like T) T {
	r.T.Helper()
	like.SetNamespace(r.Namespace)
	return testenv.Await(r, like, nil)
}

func (r *rig) roll(p *widget, value string) {
	r.T.Helper()
	r.setValue(p, value)
	r.ready(p)
}

// costsNothing fails the test if a restart writes to any child.
func (r *rig) costsNothing(stop func(), s set, p *widget) {
	r.T.Helper()
	stop()
	requests := r.since(false)
	r.start(s)
	r.Must(r.nudge(p).err)
	r.expect(requests())
}

func TestADefaultThatExcludesADesiredFieldGivesWay(t *testing.T) {
	r := newRig(t)
	s := single(children.Kind{}, func(value string) *appsv1.Deployment {
		d := deployment("a", "image")
		d.Spec.Strategy.Type = appsv1.DeploymentStrategyType(value)
		return d
	})
	stop := r.start(s)
	p := r.ready(r.parent("p", ""))
	r.patch(live(r, deployment("a", "")), `{"spec":{"replicas":7}}`)
	r.roll(p, "Recreate")
	if d := live(r, deployment("a", "")); d.Spec.Strategy.Type != "Recreate" || *d.Spec.Replicas != 7 {
		t.Errorf("got %+v with %d replicas", d.Spec.Strategy, *d.Spec.Replicas)
	}
	expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "FieldsRemoved").Note, "Removed spec.strategy.rollingUpdate from Deployment")
	r.costsNothing(stop, s, p)
}

func TestAnEditedPortIsRepairedAndAnAddedOneStays(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(string) *corev1.Service {
		s := service("a")
		s.Spec.Ports[0].Name = "http"
		return s
	}))
	r.ready(r.parent("p", ""))
	svc := live(r, service("a"))
	r.patch(svc, `{"spec":{"ports":[{"name":"http","port":81},{"name":"debug","port":9}]}}`)
	testenv.Await(r, svc, func(s *corev1.Service) bool {
		ports := map[string]int32{}
		for _, port := range s.Spec.Ports {
			ports[port.Name] = port.Port
		}
		return fmt.Sprint(ports) == "map[debug:9 http:80]"
	})
}

func TestOfACustomKindOnlyWhatIsInTheWayGoes(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	schema := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	spec := schema.Properties["spec"]
	spec.XValidations = append(spec.XValidations, apiextensionsv1.ValidationRule{Rule: "!(has(self.value) && has(self.size))", Message: "give one of value and size"})
	schema.Properties["spec"] = spec
	testenv.InstallCRD(t, crd)
	gadget := func(value string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": crd.Spec.Group + "/v1", "kind": "Gadget", "metadata": map[string]any{"name": "a"}, "spec": map[string]any{"value": value},
		}}
	}
	r.start(single(children.Kind{}, gadget))
	r.ready(r.parent("p", "ours"))
	g := live(r, gadget(""))
	r.patch(g, `{"spec":{"value":null,"size":3,"interval":"1h"}}`)
	testenv.Await(r, g, func(g *unstructured.Unstructured) bool {
		return fmt.Sprint(g.Object["spec"]) == "map[interval:1h value:ours]"
	})
}

func TestADesiredChildThatIsItselfInvalidChangesNothing(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{Update: children.RecreateIfImmutable}, func(value string) *appsv1.Deployment {
		d := deployment("a", "image")
		if value != "" {
			d.Spec.Strategy.Type, d.Spec.MinReadySeconds = appsv1.RecreateDeploymentStrategyType, -1
		}
		return d
	}))
	p := r.ready(r.parent("p", ""))
	before := live(r, deployment("a", ""))
	r.setValue(p, "invalid")
	r.blocked(p, "minReadySeconds")
	r.untouched(before)
}

func TestADroppedServiceAccountDoesNotComeBackThroughItsAlias(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(value string) *appsv1.Deployment {
		d := deployment("a", "image")
		d.Spec.Template.Spec.ServiceAccountName = value
		return d
	}))
	r.roll(r.ready(r.parent("p", "admin")), "")
	if pod := live(r, deployment("a", "")).Spec.Template.Spec; pod.ServiceAccountName != "" {
		t.Errorf("the Pods keep the account %q", pod.ServiceAccountName)
	}
}

func withVariables(value string) *appsv1.StatefulSet {
	s := statefulSet("a", "image")
	s.Spec.Template.Spec.Containers[0].Env = nil
	for word := range strings.FieldsSeq(value) {
		name, value, _ := strings.Cut(word, "=")
		s.Spec.Template.Spec.Containers[0].Env = append(s.Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: name, Value: value})
	}
	return s
}

func (r *rig) wantVariables(want string) {
	r.T.Helper()
	got := live(r, withVariables("")).Spec.Template.Spec.Containers[0].Env
	if !slices.Equal(got, withVariables(want).Spec.Template.Spec.Containers[0].Env) {
		r.T.Errorf("got %v, want %s", got, want)
	}
}

func TestOfAVariableThatIsListedTwiceTheLastWins(t *testing.T) {
	r := newRig(t)
	s := single(children.Kind{}, withVariables)
	stop := r.start(s)
	p := r.ready(r.parent("p", "A=1 B=2 A=3"))
	r.wantVariables("B=2 A=3")
	r.roll(p, "A=1 B=2 B=4 A=5")
	r.wantVariables("B=4 A=5")
	r.costsNothing(stop, s, p)
}

func TestWhatTheSetNeverSetStaysInAnAdoptedChild(t *testing.T) {
	r := newRig(t)
	existing := withVariables("A=1 B=2")
	existing.Namespace = r.Namespace
	testenv.Create(r, existing)
	r.start(single(children.Kind{Adopt: true}, withVariables))
	r.roll(r.ready(r.parent("p", "A=1")), "")
	r.wantVariables("B=2")
}

func pod(name, image string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}}}
}

func TestAPodThatHasFailedFailsItsParent(t *testing.T) {
	r := newRig(t)
	r.start(setOf(kinds(&corev1.Pod{}), func(*widget) objects { return objects{pod("a", "image")} }))
	p := r.parent("p", "")
	r.setStatus(live(r, pod("a", "")), `{"phase":"Failed"}`)
	r.blocked(p, "has failed")
}

func TestAKindWhoseCRDIsAbsentHoldsUpNothingUntilItIsDesired(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Monitor")
	monitor := func() *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"apiVersion": crd.Spec.Group + "/v1", "kind": "Monitor", "metadata": map[string]any{"name": "a"}}}
	}
	r.start(setOf([]children.Kind{{Object: &corev1.ConfigMap{}}, {Object: monitor(), Ready: alwaysReady}}, func(w *widget) objects {
		if w.Spec.Value == "" {
			return objects{configMap("a")}
		}
		return objects{configMap("a"), monitor()}
	}))
	p := r.ready(r.parent("p", ""))
	r.setValue(p, "monitored")
	r.blocked(p, "install its CustomResourceDefinition")
	testenv.InstallCRD(t, crd)
	r.nudge(p)
	r.ready(p)
	r.roll(p, "")
	gone := monitor()
	gone.SetNamespace(r.Namespace)
	r.Gone(gone)
}

func TestWhatAWebhookDoesOnCreateCausesNoReplacement(t *testing.T) {
	for name, strategy := range map[string]children.Strategy{"InPlace": children.InPlace, "Recreate": children.Recreate, "RecreateIfImmutable": children.RecreateIfImmutable} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			testenv.Webhook(t, r.Cluster, r.Namespace, "pods", func(req admission.Request, obj *unstructured.Unstructured) error {
				if spec := obj.Object["spec"].(map[string]any); req.Operation == "CREATE" {
					spec["nodeSelector"], spec["schedulerName"] = map[string]any{"pool": "theirs"}, "theirs"
					spec["containers"] = append(spec["containers"].([]any), map[string]any{"name": "sidecar", "image": "sidecar"})
					delete(spec, "hostname")
				}
				return nil
			})
			s := single(children.Kind{Update: strategy}, func(value string) *corev1.Pod {
				p := pod("a", "image")
				p.Labels = map[string]string{"kept": "yes", "release": value}
				p.Spec.NodeSelector, p.Spec.SchedulerName, p.Spec.Hostname = map[string]string{"pool": "ours", "disk": "ssd"}, "ours", "ours"
				return p
			})
			stop := r.start(s)
			p := r.ready(r.parent("p", "1"))
			first := live(r, pod("a", ""))
			r.setStatus(first.DeepCopy(), `{"phase":"Running"}`)
			r.costsNothing(stop, s, p)

			r.patch(first.DeepCopy(), `{"metadata":{"labels":{"kept":null}}}`)
			testenv.Await(r, first, func(p *corev1.Pod) bool { return p.Labels["kept"] == "yes" })
			if strategy != children.Recreate {
				r.roll(p, "2")
			}
			r.survives(first)
		})
	}
}

func TestAnAdministratorsOwnWordsArrive(t *testing.T) {
	r := newRig(t)
	r.enforce(t, "configmaps", admissionv1.Create, admissionv1.Validation{Expression: "false", Message: `the label "team" is required`}, func() error {
		return r.Client().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: r.Meta("probe")}, client.DryRunAll)
	})
	r.start(listed())
	r.blocked(r.parent("p", "a"), `the label "team" is required`)
}

func TestAKeyThatOnlyLooksLikeAnAliasStays(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(value string) *corev1.ResourceQuota {
		q := &corev1.ResourceQuota{}
		q.Name, q.Spec.Hard = "a", corev1.ResourceList{"pods": resource.MustParse("1")}
		if value == "both" {
			q.Spec.Hard["example.com/diskName"] = resource.MustParse("1")
		}
		return q
	}))
	p := r.ready(r.parent("p", "both"))
	q := live(r, &corev1.ResourceQuota{ObjectMeta: r.Meta("a")})
	r.patch(q, `{"spec":{"hard":{"example.com/disk":"1"}}}`)
	r.roll(p, "one")
	if _, stays := live(r, &corev1.ResourceQuota{ObjectMeta: r.Meta("a")}).Spec.Hard["example.com/disk"]; !stays {
		t.Error("somebody's key was removed, though nothing was refused")
	}
}

func TestAnEditedPortIsRepairedThoughItsNodePortIsFixed(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(string) *corev1.Service {
		s := service("a")
		s.Spec.Type, s.Spec.Ports = corev1.ServiceTypeNodePort, []corev1.ServicePort{{Name: "http", Port: 80, NodePort: 30007}}
		return s
	}))
	r.ready(r.parent("p", ""))
	s := live(r, service("a"))
	r.Must(r.Client().Patch(t.Context(), s, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/ports/0/port","value":81}]`))))
	testenv.Await(r, s, func(s *corev1.Service) bool { return len(s.Spec.Ports) == 1 && s.Spec.Ports[0].Port == 80 })
}

func TestReplicasThatAreNoLongerDesiredStay(t *testing.T) {
	for name, strategy := range map[string]children.Strategy{"InPlace": children.InPlace, "Recreate": children.Recreate} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			s := single(children.Kind{Update: strategy}, func(value string) *appsv1.Deployment {
				d := withImage("image")
				if value == "fixed" {
					d.Spec.Replicas = new(int32(20))
				} else {
					d.Spec.Template.Spec.Containers[0].Image += value
				}
				return d
			})
			stop := r.start(s)
			p := r.ready(r.parent("p", "fixed"))
			r.roll(p, "")
			if strategy == children.InPlace {
				r.roll(p, ":2")
			}
			r.wantReplicas(20)
			r.costsNothing(stop, s, p)
		})
	}
}

func TestAServiceDoesNotStayHeadlessInSilence(t *testing.T) {
	for name, strategy := range map[string]children.Strategy{"InPlace": children.InPlace, "Recreate": children.Recreate, "RecreateIfImmutable": children.RecreateIfImmutable} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(single(children.Kind{Update: strategy}, func(value string) *corev1.Service {
				s := service("a")
				s.Spec.ClusterIP = value
				return s
			}))
			p := r.ready(r.parent("p", "None"))
			if r.setValue(p, ""); strategy == children.InPlace {
				r.blocked(p, "spec.clusterIP", "RecreateIfImmutable")
			} else if r.ready(p); live(r, service("a")).Spec.ClusterIP == "None" {
				t.Error("it is still headless")
			}
		})
	}
}

func TestFieldsAreOursAgainAfterManagedFieldsWereCleared(t *testing.T) {
	r := newRig(t)
	s := single(children.Kind{}, withVariables)
	stop := r.start(s)
	p := r.ready(r.parent("p", "A=1 B=2"))
	r.patch(live(r, withVariables("")), `{"metadata":{"managedFields":[{}]}}`)
	r.Eventually("a pass that has seen it", func() bool { r.nudge(p); return len(live(r, withVariables("")).ManagedFields) > 0 })
	r.roll(p, "A=1")
	r.wantVariables("A=1")
	r.costsNothing(stop, s, p)
}

func TestManagedFieldsOfAVersionThatHasGoneAreMended(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	old := *crd.Spec.Versions[0].DeepCopy()
	old.Name, old.Storage = "v1beta1", false
	crd.Spec.Versions = append(crd.Spec.Versions, old)
	testenv.InstallCRD(t, crd)
	gadget := func(value string) *unstructured.Unstructured {
		return custom(crd, "v1", "a", map[string]any{"value": value})
	}
	r.start(single(children.Kind{}, gadget))
	p := r.ready(r.parent("p", "1"))
	r.patch(live(r, custom(crd, "v1beta1", "a", nil)), `{"spec":{"size":3}}`)
	crd.Spec.Versions = crd.Spec.Versions[:1]
	testenv.InstallCRD(t, crd)
	r.Eventually("applies to fail", func() bool {
		probe := gadget("1")
		probe.SetNamespace(r.Namespace)
		return r.Client().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(probe), client.FieldOwner("probe"), client.DryRunAll) != nil
	})
	r.roll(p, "2")
	got := live(r, gadget(""))
	if fmt.Sprint(got.Object["spec"]) != "map[size:3 value:2]" || len(got.GetManagedFields()) != 2 {
		t.Errorf("got %v", got)
	}
}

func TestTheOwnerReferenceFollowsTheParentToANewVersion(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Kinds[0].Update = children.OnDelete
	r.start(s)
	p := r.ready(r.parent("p", "a"))
	a := r.configMap("a")
	r.Must(r.Client().Patch(t.Context(), a, client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/metadata/ownerReferences/0/apiVersion","value":"test.ctrlkit.dev/v1beta1"}]`))))
	r.Eventually("it follows", func() bool {
		r.nudge(p)
		return r.configMap("a").OwnerReferences[0].APIVersion == "test.ctrlkit.dev/v1"
	})
}

// keepBusy has somebody write to a ConfigMap before each of the controller's writes to it, as happens to one that is written more often than a request takes.
func (r *rig) keepBusy(name string, patch func(beat int) string) {
	beats := 0
	r.Inject(kittest.Fault{Times: -1, Match: writeTo("configmaps", name), Before: func() {
		beats++
		r.Check(r.Client().Patch(r.T.Context(), &corev1.ConfigMap{ObjectMeta: r.Meta(name)}, client.RawPatch(types.MergePatchType, []byte(patch(beats))), client.FieldOwner("somebody")))
	}})
}

func TestAChildThatIsAlwaysBeingWrittenIsUpdatedRepairedAndDeleted(t *testing.T) {
	r := newRig(t)
	r.start(listed())
	p := r.ready(r.parent("p", "a=1 b=1"))
	for _, name := range []string{"a", "b"} {
		r.keepBusy(name, func(beat int) string { return fmt.Sprintf(`{"metadata":{"annotations":{"beat":"%d"}}}`, beat) })
	}
	r.roll(p, "a=2")
	a := r.configMap("a")
	if a.Data["key"] != "2" || r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("b")}) {
		t.Fatalf("a has %v, or b is still there", a.Data)
	}
	r.patch(a, `{"data":{"key":"drift"}}`)
	testenv.Await(r, a, func(m *corev1.ConfigMap) bool { return m.Data["key"] == "2" })
	r.delete(p)
	r.Gone(p)
}

func TestAValueThatIsRotatedInABusyChildIsNotOverwritten(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Desired = func(_ context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		password := "first"
		for _, old := range children.Of[*corev1.ConfigMap](have) {
			password = old.Data["password"]
		}
		return objects{configMap("a", "password", password, "release", req.Object.Spec.Value)}, ctrlkit.Done(), nil
	}
	r.start(s)
	p := r.ready(r.parent("p", "1"))
	r.keepBusy("a", func(beat int) string {
		if beat == 3 { // just before the first write that names no version
			return `{"data":{"password":"rotated"}}`
		}
		return fmt.Sprintf(`{"data":{"beat":"%d"}}`, beat)
	})
	r.roll(p, "2")
	if got := r.configMap("a").Data; got["password"] != "rotated" || got["release"] != "2" {
		t.Errorf("got %v", got)
	}
}

func TestAJobHasNoTTLAfterWhichItWouldRunAgain(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(string) *batchv1.Job {
		j := job("a", "image")
		j.Spec.TTLSecondsAfterFinished = new(int32(0))
		return j
	}))
	r.ready(r.parent("p", ""))
	if ttl := live(r, job("a", "")).Spec.TTLSecondsAfterFinished; ttl != nil {
		t.Errorf("the TTL is %d", *ttl)
	}
}

func TestAChangedRoleRefGetsTheAdviceToReplace(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(role string) *rbacv1.RoleBinding {
		return &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "a"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}}
	}))
	p := r.ready(r.parent("p", "view"))
	r.setValue(p, "edit")
	r.blocked(p, "roleRef", "RecreateIfImmutable")
}
