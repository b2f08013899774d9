package kittest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

var withWorkloads = kittest.Options{Scheme: scheme, CRDs: options.CRDs, Workloads: true}

// threeChildren gives a Widget a Service, a Deployment and a ConfigMap that is replaced at each edit.
func threeChildren() *children.Set[*testapi.Widget] {
	return &children.Set[*testapi.Widget]{
		Name:  "app",
		Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}, {Object: &corev1.Service{}}, {Object: &appsv1.Deployment{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			w := req.Object
			named, labels := metav1.ObjectMeta{Name: w.Name}, map[string]string{"app": w.Name}
			return []client.Object{
				configMap("", w.Name+"-"+w.Spec.Value),
				&corev1.Service{ObjectMeta: named, Spec: corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{{Port: 80}}}},
				&appsv1.Deployment{ObjectMeta: named, Spec: appsv1.DeploymentSpec{
					Selector: &metav1.LabelSelector{MatchLabels: labels},
					Template: corev1.PodTemplateSpec{
						ObjectMeta: metav1.ObjectMeta{Labels: labels},
						Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: w.Spec.Value}}},
					},
				}},
			}, ctrlkit.Done(), nil
		},
	}
}

func deploymentFollowsWidget(ctx context.Context, c client.Client) error {
	key, w, d := client.ObjectKey{Namespace: "default", Name: "a"}, &testapi.Widget{}, &appsv1.Deployment{}
	if err := c.Get(ctx, key, w); err != nil {
		return client.IgnoreNotFound(err)
	}
	if err := c.Get(ctx, key, d); err != nil {
		return err
	}
	if image := d.Spec.Template.Spec.Containers[0].Image; image != w.Spec.Value {
		return fmt.Errorf("the image is %q, want %q", image, w.Spec.Value)
	}
	return nil
}

func TestTheKitSurvivesWithThreeChildren(t *testing.T) {
	t.Parallel()
	surviveAll(t, withWorkloads, func() kittest.Trial {
		return kittest.Trial{
			Operator: kit(threeChildren()),
			Steps:    []step{createWidget, editWidget, deleteWidget},
			Check:    allOf(widgetsAreReady, deploymentFollowsWidget),
		}
	})
}

func TestTheKitSurvivesWithChildrenAndNoFinalizer(t *testing.T) {
	t.Parallel()
	set := &children.Set[*testapi.Widget]{
		Name: "one", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(context.Context, *request, children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{configMap("", "child")}, ctrlkit.Done(), nil
		},
	}
	deleteChild := func(ctx context.Context, c client.Client) error {
		return client.IgnoreNotFound(c.Delete(ctx, configMap("default", "child")))
	}
	surviveAll(t, options, func() kittest.Trial {
		return kittest.Trial{
			Operator: kit(set, func(cfg *ctrlkit.Config[*testapi.Widget]) { cfg.Finalizer = "" }),
			Steps:    []step{createWidget, deleteChild, allOf(deleteWidget, createWidget), deleteWidget},
			Check:    widgetsAreReady,
		}
	})
}

func TestTheKitSurvivesTheStaleRestart(t *testing.T) {
	t.Parallel()
	for name, elect := range map[string]bool{"alone": false, "behind a lease": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantSurvived(t, func() kittest.Trial {
				cloud := newCloud()
				graph, err := dag.New([]dag.Step[*testapi.Widget]{{Name: "bucket", Run: buckets(cloud)}, {Name: "app", Run: configMapPerValue()}})
				if err != nil {
					panic(err)
				}
				return kittest.Trial{
					Operator: kit(graph, func(cfg *ctrlkit.Config[*testapi.Widget]) {
						cfg.Manager = func(o *manager.Options) {
							o.LeaderElection, o.LeaderElectionNamespace, o.LeaderElectionID = elect, "default", "widgets"
							// The lease runs out well within the lag. Quicker renewals would take most of the test's time.
							o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(20*time.Second), new(15*time.Second), new(10*time.Second)
						}
					}),
					Steps: []step{createWidget, editWidget, deleteWidget, createWidget},
					Check: allOf(cloud.oneBucketPerWidget, widgetsAreReady),
				}
			}, "stale-restart")
		})
	}
}

func configMapPerValue() *children.Set[*testapi.Widget] {
	return &children.Set[*testapi.Widget]{
		Name: "config", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{configMap("", req.Object.Spec.Value)}, ctrlkit.Done(), nil
		},
	}
}
