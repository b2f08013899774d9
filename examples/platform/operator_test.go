package main

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: namespace, Name: name} }

// scene is what a user does, and the configuration that the pods then have.
type scene struct {
	act      func(context.Context, client.Client) error
	config   string
	degraded bool
}

func story() []scene {
	setLevel := func(level string) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"ctrlkit.dev/auto-update":"false"}},"data":{"level":%q}}`, level)
			return c.Patch(ctx, &corev1.ConfigMap{ObjectMeta: named("logging")}, client.RawPatch(types.MergePatchType, patch))
		}
	}
	certificate := []byte("certificate")
	withTLS := fmt.Sprintf(`{"log":{"level":"debug"},"tls":{"fingerprint":"%x"}}`, sha256.Sum256(certificate))
	return []scene{
		{act: func(context.Context, client.Client) error { return nil }, config: `{"log":{"level":"info"}}`},
		{act: setLevel("debug"), config: `{"log":{"level":"debug"}}`},
		{act: func(ctx context.Context, c client.Client) error {
			data := map[string][]byte{corev1.TLSCertKey: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})}
			return c.Create(ctx, &corev1.Secret{ObjectMeta: named("console-tls"), Data: data})
		}, config: withTLS},
		{act: func(ctx context.Context, c client.Client) error {
			return c.Delete(ctx, &corev1.Secret{ObjectMeta: named("console-tls")})
		}, config: `{"log":{"level":"debug"}}`},
		{act: setLevel("loud"), config: `{"log":{"level":"debug"}}`, degraded: true},
	}
}

func (s scene) shownBy(console *Console) bool {
	conditions := console.Status.Conditions
	return string(console.Status.ObservedConfig.Raw) == s.config && meta.IsStatusConditionTrue(conditions, "Ready") &&
		meta.IsStatusConditionTrue(conditions, "ConfigObservationDegraded") == s.degraded
}

func (s scene) runBy(d *appsv1.Deployment) bool {
	return d.Spec.Template.Spec.Containers[0].Env[0].Value == s.config
}

func TestItInstallsItselfAndRollsOncePerChange(t *testing.T) {
	c := kittest.Real(t, kittest.Options{Scheme: newScheme(), Workloads: true})
	stop := c.Start(t, run)
	console, pods := &Console{ObjectMeta: named("main")}, &appsv1.Deployment{ObjectMeta: named("main")}
	for i, s := range story() {
		if err := s.act(t.Context(), c.Client()); err != nil {
			t.Fatal(err)
		}
		rolled := kittest.WaitFor(t, c, pods, s.runBy)
		kittest.WaitFor(t, c, console, s.shownBy)
		if want := int64(min(i+1, 4)); rolled.Generation != want {
			t.Errorf("after scene %d the Deployment has generation %d, want %d", i, rolled.Generation, want)
		}
	}

	// A restart puts back what is missing, and leaves what the administrator took over.
	stop()
	if err := c.Client().Delete(t.Context(), console); err != nil {
		t.Fatal(err)
	}
	c.Start(t, run)
	kittest.WaitFor(t, c, console, func(console *Console) bool {
		degraded := meta.FindStatusCondition(console.Status.Conditions, "ConfigObservationDegraded")
		return degraded != nil && degraded.Reason == "Incomplete" && strings.Contains(degraded.Message, "is not debug, info or error")
	})
}

func TestItSurvivesEveryFault(t *testing.T) {
	kittest.Explore(t, kittest.Options{Scheme: newScheme(), Workloads: true, Role: "role.yaml"}, func() kittest.Trial {
		var current scene
		trial := kittest.Trial{Operator: run, Check: func(ctx context.Context, c client.Client) error {
			console, pods := &Console{}, &appsv1.Deployment{}
			for _, obj := range []client.Object{console, pods} {
				if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "main"}, obj); err != nil {
					return err
				}
			}
			want := current
			if first := story()[0]; want.degraded && first.runBy(pods) {
				want.config = first.config // the operator was down for as long as the next level was good
			}
			if !want.shownBy(console) || !want.runBy(pods) {
				return fmt.Errorf("want %s; the Console has %s and %v", want.config, console.Status.ObservedConfig.Raw, console.Status.Conditions)
			}
			return nil
		}}
		// Every scene lengthens every run, and the Secret's add no kind of write.
		for _, s := range slices.Delete(story(), 2, 4) {
			trial.Steps = append(trial.Steps, func(ctx context.Context, c client.Client) error {
				current = s
				return s.act(ctx, c)
			})
		}
		return trial
	})
}

func TestItReachesNoClusterUnlessOneIsNamed(t *testing.T) {
	if err := connectAndRun(t.Context(), "", false); err == nil || !strings.Contains(err.Error(), "-kubeconfig") {
		t.Errorf("got %v", err)
	}
}
