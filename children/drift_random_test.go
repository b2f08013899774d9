package children_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// shapes makes random valid objects, of which many exclude each other in some field.
type shapes struct{ *rand.Rand }

func pick[T any](s shapes, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s shapes) template() corev1.PodTemplateSpec {
	template := podTemplate(pick(s, "one", "two"))
	spec, c := &template.Spec, &template.Spec.Containers[0]
	field := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}
	c.Env = pick(s, nil, []corev1.EnvVar{{Name: "A", Value: "text"}}, []corev1.EnvVar{{Name: "A", ValueFrom: field}, {Name: "B", Value: "b"}})
	c.Ports = pick(s, nil, []corev1.ContainerPort{{Name: "web", ContainerPort: 80}}, []corev1.ContainerPort{{Name: "web", ContainerPort: 81}})
	c.LivenessProbe = pick(s, nil,
		&corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}},
		&corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(80)}}})
	c.Resources = pick(s, corev1.ResourceRequirements{},
		corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("1"), "memory": resource.MustParse("1Gi")}},
		corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("2")}})
	spec.ServiceAccountName = pick(s, "", "account")
	if s.IntN(2) == 0 {
		spec.Volumes = []corev1.Volume{{Name: "files", VolumeSource: pick(s,
			corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "s"}},
			corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "c"}}})}}
		c.VolumeMounts = []corev1.VolumeMount{{Name: "files", MountPath: pick(s, "/a", "/b")}}
	}
	return template
}

func (s shapes) object(kind string) client.Object {
	switch kind {
	case "Deployment":
		d := deployment("a", "")
		d.Spec.Template, d.Spec.Strategy = s.template(), pick(s, appsv1.DeploymentStrategy{}, appsv1.DeploymentStrategy{Type: "Recreate"},
			appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(2))}})
		return d
	case "StatefulSet":
		set := statefulSet("a", "")
		set.Spec.VolumeClaimTemplates = nil
		set.Spec.Template, set.Spec.UpdateStrategy.Type = s.template(), pick[appsv1.StatefulSetUpdateStrategyType](s, "", "OnDelete", "RollingUpdate")
		return set
	case "Job":
		j := job("a", "")
		j.Spec.Template, j.Spec.Parallelism = s.template(), pick(s, nil, new(int32(2)), new(int32(3)))
		j.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
		return j
	}
	svc := service("a")
	svc.Spec.Ports = pick(s, []corev1.ServicePort{{Port: 80}}, []corev1.ServicePort{{Port: 81}}, []corev1.ServicePort{{Name: "web", Port: 80}},
		[]corev1.ServicePort{{Name: "web", Port: 81}, {Name: "dns", Port: 53, Protocol: "UDP"}})
	svc.Spec.Type, svc.Spec.SessionAffinity = pick[corev1.ServiceType](s, "", "ClusterIP", "NodePort", "LoadBalancer"), pick[corev1.ServiceAffinity](s, "", "None", "ClientIP")
	return svc
}

// edit gives live the spec of another random object, as far as the server lets anyone.
func (s shapes) edit(kind string, live client.Object) {
	switch other := s.object(kind).(type) {
	case *appsv1.Deployment:
		live.(*appsv1.Deployment).Spec = other.Spec
	case *appsv1.StatefulSet:
		live.(*appsv1.StatefulSet).Spec = other.Spec
	case *corev1.Service:
		live.(*corev1.Service).Spec = other.Spec
	case *batchv1.Job:
		live.(*batchv1.Job).Spec.Parallelism = cmp.Or(other.Spec.Parallelism, new(int32(5)))
	}
}

func TestRandomDesiredStatesAreReachedFromRandomEdits(t *testing.T) {
	for seed, kind := range []string{"Deployment", "StatefulSet", "Service", "Job"} {
		t.Run(kind, func(t *testing.T) {
			r, random := newRig(t), shapes{rand.New(rand.NewPCG(14, uint64(seed)))}
			operator, err := client.New(r.Config(), client.Options{Scheme: testapi.Scheme()})
			r.Must(err)
			p, desired := r.parent("p", ""), random.object(kind)
			s := single(children.Kind{}, func(string) client.Object { return desired })
			if kind == "Job" {
				s.Kinds[0].Update = children.RecreateIfImmutable
			}
			converge := func(round int) {
				if _, err := s.CreateOrUpdate(context.Background(), &request{Object: p, Client: operator}); err != nil {
					t.Fatalf("round %d: %v", round, err)
				}
			}
			for round := range 20 {
				// What somebody has set, and was not in the way then, is theirs to remove.
				if _, err := s.CreateOrUpdate(context.Background(), &request{Object: p, Client: operator}); err != nil {
					expect.Error(t, err, `which "somebody" has set, cannot stand beside`)
					r.delete(live(r, desired.DeepCopyObject().(client.Object)))
				}
				converge(round)
				got := live(r, desired.DeepCopyObject().(client.Object))
				want, err := apply.Body(desired, testapi.Scheme())
				r.Must(err)
				have, err := apply.Body(got, testapi.Scheme())
				r.Must(err)
				if !equality.Semantic.DeepDerivative(withoutOrder(want.Object["spec"]), withoutOrder(have.Object["spec"])) {
					t.Fatalf("round %d: desired %v, and got %v", round, want, have)
				}
				writes := r.since(false)
				converge(round)
				r.expect(writes())

				if random.IntN(3) > 0 {
					random.edit(kind, got)
					r.Must(r.Client().Update(t.Context(), got, client.FieldOwner("somebody")))
					converge(round)
				}
				if random.IntN(3) > 0 {
					desired = random.object(kind)
				}
			}
		})
	}
}

// withoutOrder turns each list into a map by what identifies its items, since others' may stand between ours.
func withoutOrder(value any) any {
	result := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			result[key] = withoutOrder(inner)
		}
	case []any:
		for _, item := range value {
			fields, _ := item.(map[string]any)
			id := fields["name"]
			for _, key := range []string{"port", "containerPort", "mountPath"} {
				if fields[key] != nil {
					id = fields[key]
				}
			}
			result[fmt.Sprint(id)] = withoutOrder(item)
		}
	default:
		return value
	}
	return result
}
