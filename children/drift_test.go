package children_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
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
	r.start(setOf(kinds(&corev1.ConfigMap{}, monitor()), func(w *widget) objects {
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
	if testenv.Before(t, "1.30") {
		t.Skip("this server has no stable ValidatingAdmissionPolicy")
	}
	r := newRig(t)
	name := metav1.ObjectMeta{Name: r.Namespace}
	testenv.Create(r, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "false", Message: `the label "team" is required`}},
	}})
	testenv.Create(r, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: r.Namespace, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	r.Eventually("the policy to hold", func() bool {
		return r.Client().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: r.Meta("probe")}, client.DryRunAll) != nil
	})
	r.start(listed())
	r.blocked(r.parent("p", "a"), `the label "team" is required`)
}

func TestASidecarStaysWhenOnlyItsMountIsInTheWay(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(value string) *appsv1.Deployment {
		d := deployment("a", "image")
		d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "v" + value, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		return d
	}))
	p := r.ready(r.parent("p", "1"))
	r.Must(r.Client().Patch(t.Context(), live(r, deployment("a", "")), client.RawPatch(types.StrategicMergePatchType,
		[]byte(`{"spec":{"template":{"spec":{"containers":[{"name":"sidecar","image":"x","volumeMounts":[{"name":"v1","mountPath":"/v"}]}]}}}}`)), client.FieldOwner("somebody")))
	r.roll(p, "2")
	if got := live(r, deployment("a", "")).Spec.Template.Spec.Containers; len(got) != 2 {
		t.Errorf("%d containers are left: %s", len(got), r.AwaitEvent(r.Namespace, "p", "FieldsRemoved").Note)
	}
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
