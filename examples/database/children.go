package main

import (
	"context"
	"crypto/rand"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/examples/database/api/v1alpha1"
)

const (
	prefix      = "platform.example.com/"
	passwordKey = "PGPASSWORD"
)

// address is where applications reach PostgreSQL.
type address struct{ host, port string }

func secret(at address) children.Set[object] {
	return children.Set[object]{
		Name:  "secret",
		Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(_ context.Context, req *request, have children.Observed) ([]client.Object, ctrlkit.Action, error) {
			// have includes this set's own writes, so a password is generated once.
			password := rand.Text()
			for _, live := range children.Of[*corev1.Secret](have) {
				if kept := live.Data[passwordKey]; len(kept) > 0 {
					password = string(kept)
				}
			}
			db := req.Object
			return []client.Object{&corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: db.Name + "-login"},
				StringData: map[string]string{
					"PGHOST": at.host, "PGPORT": at.port, "PGDATABASE": db.Spec.Name, "PGUSER": db.Spec.Name, passwordKey: password,
				},
			}}, ctrlkit.Done(), nil
		},
		Status: func(req *request, have children.Observed) {
			for _, live := range have {
				req.Object.Status.SecretName, req.Object.Status.SecretVersion = live.GetName(), live.GetResourceVersion()
			}
		},
	}
}

var migration = children.Set[object]{
	Name:  "migration",
	Kinds: []children.Kind{{Object: &batchv1.Job{}, Update: children.Recreate}}, // a Job's pod cannot be edited
	Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
		db := req.Object
		if db.Spec.Migration == nil {
			return nil, ctrlkit.Done(), nil
		}
		pod := podFor(db, "migration", *db.Spec.Migration)
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		return []client.Object{&batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{Name: db.Name + "-migrate"},
			Spec:       batchv1.JobSpec{Template: pod},
		}}, ctrlkit.Done(), nil
	},
}

var deployment = children.Set[object]{
	Name:  "deployment",
	Kinds: []children.Kind{{Object: &appsv1.Deployment{}}},
	Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
		db, app := req.Object, req.Object.Spec.App
		pod := podFor(db, "app", app.Container)
		pod.Annotations[prefix+"secret-version"] = db.Status.SecretVersion
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(app.Port)}},
		}
		return []client.Object{&appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: db.Name},
			Spec:       appsv1.DeploymentSpec{Replicas: app.Replicas, Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
		}}, ctrlkit.Done(), nil
	},
}

var service = children.Set[object]{
	Name:  "service",
	Kinds: []children.Kind{{Object: &corev1.Service{}}},
	Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
		db := req.Object
		return []client.Object{&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: db.Name},
			Spec:       corev1.ServiceSpec{Selector: podLabels(db, "app"), Ports: []corev1.ServicePort{{Port: db.Spec.App.Port}}},
		}}, ctrlkit.Done(), nil
	},
}

// podFor reads from the status what earlier steps of the pass have put there.
func podFor(db object, component string, c v1alpha1.Container) corev1.PodTemplateSpec {
	login := corev1.LocalObjectReference{Name: db.Status.SecretName}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      podLabels(db, component),
			Annotations: map[string]string{prefix + "oid": fmt.Sprint(db.Status.OID)},
		},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{
				Name: component, Image: c.Image, Args: c.Args, Resources: c.Resources,
				EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: login}}},
			}},
		},
	}
}

func podLabels(db object, component string) map[string]string {
	return map[string]string{prefix + "database": db.Name, prefix + "component": component}
}
