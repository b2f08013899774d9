package children_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about which fields of others an apply removes when the server refuses it, and which it never does.

var inPlaceOrReplaced = map[string]children.Strategy{"InPlace": children.InPlace, "RecreateIfImmutable": children.RecreateIfImmutable}

func withImage(image string) *appsv1.Deployment { return deployment("a", image) }

func withStrategy(value string) *appsv1.Deployment {
	d := deployment("a", "image")
	d.Spec.Strategy.Type = appsv1.DeploymentStrategyType(value)
	return d
}

func (r *rig) deployment() *appsv1.Deployment { return live(r, deployment("a", "")) }

func (r *rig) autoscale(replicas int32) {
	r.T.Helper()
	scale := &autoscalingv1.Scale{ObjectMeta: r.Meta("a"), Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	r.Must(r.Client().SubResource("scale").Update(r.T.Context(), r.deployment(), client.WithSubResourceBody(scale), client.FieldOwner("autoscaler")))
}

func (r *rig) wantReplicas(want int32) {
	r.T.Helper()
	if got := *r.deployment().Spec.Replicas; got != want {
		r.T.Errorf("there are %d replicas, want %d", got, want)
	}
}

// editPods changes the spec of the Pods as kubectl patch does.
func (r *rig) editPods(spec string) {
	r.T.Helper()
	patch := client.RawPatch(types.StrategicMergePatchType, []byte(`{"spec":{"template":{"spec":`+spec+`}}}`))
	r.Must(r.Client().Patch(r.T.Context(), r.deployment(), patch, client.FieldOwner("somebody")))
}

// enforce installs a policy for one resource in the rig's namespace, and returns once it refuses probe.
func (r *rig) enforce(t *testing.T, resource string, operation admissionv1.OperationType, rule admissionv1.Validation, probe func() error) {
	if testenv.Before(t, "1.30") {
		t.Skip("this server has no stable ValidatingAdmissionPolicy")
	}
	name := metav1.ObjectMeta{Name: r.Namespace}
	testenv.Create(r, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: r.Namespace}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{operation},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"v1"}, Resources: []string{resource}},
			}}},
		},
		Validations: []admissionv1.Validation{rule},
	}})
	testenv.Create(r, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: name, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: r.Namespace, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	r.Eventually("the policy to hold", func() bool { return probe() != nil })
}

func TestAPolicyIsNotGotRoundAtTheCostOfAnAutoscalersReplicas(t *testing.T) {
	for name, strategy := range inPlaceOrReplaced {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(single(children.Kind{Update: strategy}, withImage))
			p := r.ready(r.parent("p", "app:1"))
			r.autoscale(9)
			rule := admissionv1.Validation{Expression: "object.spec.replicas <= 5 || object.spec == oldObject.spec", Message: "at most 5 replicas"}
			r.enforce(t, "deployments", admissionv1.Update, rule, func() error {
				return r.Client().Patch(t.Context(), r.deployment(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"paused":true}}`)), client.DryRunAll)
			})
			r.setValue(p, "app:2")
			r.blocked(p, "at most 5 replicas")
			r.wantReplicas(9)
		})
	}
}

func TestAWebhookThatRefusesForAWhileCostsNoField(t *testing.T) {
	for name, strategy := range inPlaceOrReplaced {
		for refusals := range int32(4) {
			t.Run(fmt.Sprint(name, "/", refusals+1), func(t *testing.T) {
				r := newRig(t)
				r.start(single(children.Kind{Update: strategy}, withImage))
				p := r.ready(r.parent("p", "app:1"))
				r.autoscale(40)
				var requests atomic.Int32
				testenv.Webhook(t, r.Cluster, r.Namespace, "deployments", func(admission.Request, *unstructured.Unstructured) error {
					if requests.Add(1) <= refusals+1 {
						return errors.New("not now")
					}
					return nil
				})
				r.roll(p, "app:2")
				r.wantReplicas(40)
			})
		}
	}
}

func TestAnotherManagersFieldThatIsInTheWayStaysAndIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		desired  func(string) *appsv1.Deployment
		edit     func(*rig)
		to, says string
	}{
		"a sidecar's mount": {
			func(value string) *appsv1.Deployment {
				d := deployment("a", "image")
				d.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "v" + value}}
				return d
			},
			func(r *rig) {
				r.editPods(`{"containers":[{"name":"sidecar","image":"x","volumeMounts":[{"name":"v","mountPath":"/v"}]}]}`)
			},
			"2", "containers[name=sidecar].volumeMounts[mountPath=/v]",
		},
		"maxSurge": {
			withStrategy, func(r *rig) { r.patch(r.deployment(), `{"spec":{"strategy":{"rollingUpdate":{"maxSurge":3}}}}`) },
			"Recreate", "spec.strategy.rollingUpdate, which",
		},
		"a probe that came before ours": {
			withProbe, func(r *rig) { r.editPods(`{"containers":[{"name":"main","readinessProbe":{"tcpSocket":{"port":1}}}]}`) },
			"/ready", "readinessProbe.tcpSocket, which",
		},
	} {
		for how, strategy := range inPlaceOrReplaced {
			t.Run(name+"/"+how, func(t *testing.T) {
				r := newRig(t)
				r.start(single(children.Kind{Update: strategy}, c.desired))
				p := r.ready(r.parent("p", ""))
				c.edit(r)
				edited := r.deployment()
				r.setValue(p, c.to)
				r.blocked(p, c.says, `"somebody" has set`)
				r.untouched(edited)
			})
		}
	}
}

func withProbe(path string) *appsv1.Deployment {
	d := deployment("a", "image")
	if path != "" {
		d.Spec.Template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(80)}}}
	}
	return d
}

func TestOnlyWhatHasDisplacedAFieldOfOursGoes(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(value string) *appsv1.Deployment {
		d := withProbe(value)
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		return d
	}))
	r.ready(r.parent("p", "/ready"))
	r.editPods(`{"containers":[{"name":"sidecar","image":"x","readinessProbe":{"tcpSocket":{"port":2}}},{"name":"main",
		"readinessProbe":{"httpGet":null,"tcpSocket":{"port":1},"periodSeconds":7},"env":[{"name":"POD","valueFrom":null,"value":"x"},{"name":"MORE","value":"x"}]}]}`)
	d := testenv.Await(r, r.deployment(), func(d *appsv1.Deployment) bool {
		return d.Spec.Template.Spec.Containers[1].ReadinessProbe.HTTPGet != nil
	})
	sidecar, main := d.Spec.Template.Spec.Containers[0], d.Spec.Template.Spec.Containers[1]
	if sidecar.ReadinessProbe.TCPSocket == nil || main.ReadinessProbe.PeriodSeconds != 7 || len(main.Env) != 3 {
		t.Errorf("more has gone: %+v", d.Spec.Template.Spec.Containers)
	}
	r.patch(d, `{"spec":{"strategy":{"type":"RollingUpdate","rollingUpdate":{"maxSurge":3}}}}`)
	testenv.Await(r, d, func(d *appsv1.Deployment) bool { return d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType })
}

func TestTheDefaultsOfAManagerThatWasTakenOverFromGiveWay(t *testing.T) {
	r := newRig(t)
	sts := func(value string) *appsv1.StatefulSet {
		s := statefulSet("a", "image")
		s.Namespace, s.Spec.VolumeClaimTemplates, s.Spec.UpdateStrategy.Type = r.Namespace, nil, appsv1.StatefulSetUpdateStrategyType(value)
		return s
	}
	existing := withStrategy("")
	existing.Namespace = r.Namespace
	testenv.Create(r, existing)
	testenv.Create(r, sts(""))
	r.start(setOf([]children.Kind{{Object: existing, Adopt: true, Ready: alwaysReady}, {Object: sts(""), Adopt: true, Ready: alwaysReady}}, func(w *widget) objects {
		if w.Spec.Value == "" {
			return objects{withStrategy(""), sts("")}
		}
		return objects{withStrategy("Recreate"), sts("OnDelete")}
	}))
	r.roll(r.ready(r.parent("p", "")), "changed")
	r.survives(existing)
}

func TestAnApplyThatFailsAfterItsPreparationTakesNothingLater(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		t.Run("maxSurge is set "+when, func(t *testing.T) {
			r := newRig(t)
			r.start(single(children.Kind{}, func(value string) *appsv1.Deployment {
				if value == "Recreate" {
					return withStrategy(value)
				}
				return withImage(value)
			}))
			p := r.ready(r.parent("p", "image"))
			edit := func(now string) {
				if now == when {
					r.patch(r.deployment(), `{"spec":{"strategy":{"rollingUpdate":{"maxSurge":3}}}}`)
				}
			}
			edit("before")
			prepared := false
			outage := r.Cluster.Inject(kittest.Fault{Times: -1, Refuse: http.StatusInternalServerError, Match: func(q kittest.Request) bool {
				prepared = prepared || q.Resource == "deployments" && q.PatchType == types.MergePatchType && !q.DryRun
				return prepared && q.Resource == "deployments" && q.PatchType == types.ApplyPatchType
			}})
			r.setValue(p, "Recreate")
			r.blocked(p)
			r.roll(p, "image")
			if outage.Remove(); (outage.Fired() > 0) != (when == "after") {
				t.Fatalf("%d applies have followed a change of managedFields", outage.Fired())
			}
			edit("after")
			r.roll(p, "image:2")
			if got := r.deployment().Spec.Strategy.RollingUpdate.MaxSurge.String(); got != "3" {
				t.Errorf("maxSurge has become %s", got)
			}
		})
	}
}

func TestAnItemThatHasAnEffectIsNeverDroppedForItsKey(t *testing.T) {
	r := newRig(t)
	r.start(single(children.Kind{}, func(value string) *appsv1.StatefulSet {
		s := withVariables("")
		switch c := &s.Spec.Template.Spec.Containers[0]; value {
		case "twins":
			c.Ports = append(c.Ports, c.Ports...)
		case "ports":
			c.Ports = []corev1.ContainerPort{{Name: "web", ContainerPort: 8080}, {Name: "metrics", ContainerPort: 8080}}
		default:
			return withVariables(value)
		}
		return s
	}))
	p := r.ready(r.parent("p", "twins"))
	for value, list := range map[string]string{"ports": ".ports", "A=1 B=$(A) A=2": ".env", "PATH=a PATH=$(PATH):b": ".env"} {
		r.setValue(p, value)
		expect.Contains(t, r.blocked(p, list).Status.Conditions[0].Message, "give it another key")
	}
}
