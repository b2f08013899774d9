package main

import (
	"context"
	"crypto/sha256"
	"embed"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/ensure"
	"github.com/ctrlkit/ctrlkit/observe"
)

const namespace = "platform"

type request = ctrlkit.Request[*Console]

//go:embed defaults
var manifests embed.FS

func run(ctx context.Context, cluster *rest.Config) error {
	graph, err := dag.New([]dag.Step[*Console]{
		{Name: "observe", Run: observe.Set[*Console]{
			Field:     "status.observedConfig",
			Observers: map[string]observe.Func[*Console]{"logging": observeLogging, "tls": observeTLS},
		}},
		{Name: "deploy", After: []string{"observe"}, Run: children.Set[*Console]{
			Name:    "console",
			Kinds:   []children.Kind{{Object: &appsv1.Deployment{}}},
			Desired: deployment,
		}},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Run(ctx, cluster, graph, ctrlkit.Config[*Console]{
		Scheme:     newScheme(),
		Namespaces: []string{namespace},
		Condition:  "Ready",
		Setup:      keepDefaults,
	})
}

func keepDefaults(ctx context.Context, mgr manager.Manager) error {
	mandatory, err := ensure.Load(manifests, "defaults/mandatory/*.yaml")
	if err != nil {
		return err
	}
	suggested, err := ensure.Load(manifests, "defaults/suggested/*.yaml")
	if err != nil {
		return err
	}
	defaults := ensure.Set{Name: "platform", Mandatory: mandatory, Suggested: suggested}
	// Once now, since the controller cannot start without its CRD.
	if _, err := defaults.Ensure(ctx, mgr.GetClient()); err != nil {
		mgr.GetLogger().Error(err, "Starting without some of the defaults")
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		return defaults.Keep(ctx, mgr.GetClient(), 10*time.Minute)
	}))
}

func observeLogging(ctx context.Context, req *request, _ map[string]any) (map[string]any, error) {
	source := &corev1.ConfigMap{}
	if err := req.Track(ctx, client.ObjectKey{Namespace: namespace, Name: "logging"}, source); err != nil {
		return nil, err
	}
	level := source.Data["level"]
	if !slices.Contains([]string{"debug", "info", "error"}, level) {
		return nil, errors.New("the level in ConfigMap logging is not debug, info or error")
	}
	return map[string]any{"log": map[string]any{"level": level}}, nil
}

// observeTLS returns a fingerprint, so that a renewal rolls the pods and the status
// shows nothing of the Secret. Without the Secret the console serves plain HTTP.
func observeTLS(ctx context.Context, req *request, _ map[string]any) (map[string]any, error) {
	source := &corev1.Secret{}
	if err := req.Track(ctx, client.ObjectKey{Namespace: namespace, Name: "console-tls"}, source); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	certificate, _ := pem.Decode(source.Data[corev1.TLSCertKey])
	if certificate == nil {
		return nil, errors.New("tls.crt in Secret console-tls is not PEM")
	}
	return map[string]any{"tls": map[string]any{"fingerprint": fmt.Sprintf("%x", sha256.Sum256(certificate.Bytes))}}, nil
}

// deployment puts the configuration in the pod template, so that a change rolls it.
func deployment(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
	console := req.Object
	labels := map[string]string{"platform.example.com/console": string(console.UID)}
	return []client.Object{&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: console.Name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					Containers: []corev1.Container{{
						Name:         "console",
						Image:        console.Spec.Image,
						Env:          []corev1.EnvVar{{Name: "CONFIG", Value: string(console.Status.ObservedConfig.Raw)}},
						VolumeMounts: []corev1.VolumeMount{{Name: "tls", MountPath: "/tls"}},
					}},
					Volumes: []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{
						Secret: &corev1.SecretVolumeSource{SecretName: "console-tls", Optional: new(true)},
					}}},
				},
			},
		},
	}}, ctrlkit.Done(), nil
}
