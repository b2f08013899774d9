package main

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// runBare is the least that controller-runtime costs: the default cache, and a reconciler
// that only gets the object.
func (o *operator) runBare(ctx context.Context) error {
	mgr, err := o.newManager(manager.Options{})
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		w := &testapi.Widget{}
		if err := mgr.GetClient().Get(ctx, req.NamespacedName, w); err != nil {
			return reconcile.Result{}, err
		}
		o.meter.called(w)
		return reconcile.Result{}, nil
	}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
