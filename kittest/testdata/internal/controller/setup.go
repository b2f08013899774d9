// Package controller is the operator of the project that the manual's nested module tests.
package controller

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Scheme has the operator's kinds.
var Scheme = clientgoscheme.Scheme

func newWidget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "test.ctrlkit.dev/v1", "kind": "Widget"}}
}

// SetUp adds a controller that copies a Widget's spec into its status.
func SetUp(mgr manager.Manager) error {
	c := mgr.GetClient()
	return builder.ControllerManagedBy(mgr).For(newWidget()).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			w := newWidget()
			if err := c.Get(ctx, req.NamespacedName, w); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			w.Object["status"] = w.Object["spec"]
			return reconcile.Result{}, c.Status().Update(ctx, w)
		}))
}
