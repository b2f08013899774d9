package kittest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/kittest"
)

// noteAddresses writes to Pods, so that all which the stand-ins put in them is compared.
func noteAddresses(mgr manager.Manager) error {
	c := mgr.GetClient()
	return builder.ControllerManagedBy(mgr).For(&corev1.Pod{}).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		pod := &corev1.Pod{}
		err := c.Get(ctx, req.NamespacedName, pod)
		if err == nil && pod.Annotations["address"] != pod.Status.PodIP {
			err = c.Patch(ctx, pod, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{"address":%q}}}`, pod.Status.PodIP)))
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}))
}

func TestTheStandInsRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	workload := func(kind, name, more, image string) string {
		return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s selector: {matchLabels: {app: %[3]s}},
			template: {metadata: {labels: {app: %[3]s}}, spec: {containers: [{name: c, image: %[5]s}]}}}}`, appsv1.SchemeGroupVersion, kind, name, more, image)
	}
	both := func(image string) kittest.Step {
		claims := `volumeClaimTemplates: [{metadata: {name: data}, spec: {` + claimSpec + `}}],`
		return kittest.Apply(workload("Deployment", "web", "", image), workload("StatefulSet", "store", claims, image))
	}
	kittest.Explore(t, kittest.Options{Workloads: true}, func() kittest.Trial {
		return kittest.Trial{
			Operator: kittest.Manager(scheme, noteAddresses),
			Steps:    []kittest.Step{both("one"), both("two")},
			Check: func(ctx context.Context, c client.Client) error {
				var pods corev1.PodList
				err := c.List(ctx, &pods)
				if len(pods.Items) != 2 || slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return p.Annotations["address"] == "" }) {
					return fmt.Errorf("want two Pods with addresses, got %v: %w", pods.Items, err)
				}
				return err
			},
		}
	})
}
