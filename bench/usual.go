package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// usualReconciler follows the pattern that kubebuilder teaches: Update for the
// finalizer and the status, CreateOrUpdate for children, and the default cache.
type usualReconciler struct {
	*operator
	client client.Client
}

func (o *operator) runUsual(ctx context.Context) error {
	mgr, err := o.newManager(manager.Options{})
	if err != nil {
		return err
	}
	b := builder.ControllerManagedBy(mgr).For(&testapi.Widget{})
	if o.Children > 0 {
		b.Owns(&corev1.ConfigMap{})
	}
	if o.Track {
		b.Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(usersOfSettings(mgr.GetClient())))
	}
	if err := b.Complete(usualReconciler{o, mgr.GetClient()}); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (r usualReconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	w := &testapi.Widget{}
	if err := r.client.Get(ctx, req.NamespacedName, w); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	r.meter.called(w)
	if !w.DeletionTimestamp.IsZero() {
		if controllerutil.RemoveFinalizer(w, finalizer) {
			return reconcile.Result{}, client.IgnoreNotFound(r.client.Update(ctx, w))
		}
		return reconcile.Result{}, nil
	}
	if controllerutil.AddFinalizer(w, finalizer) {
		if err := r.client.Update(ctx, w); err != nil {
			return reconcile.Result{}, err
		}
	}
	for i := range r.Children {
		want, child := childOf(w, i), childOf(w, i)
		if _, err := controllerutil.CreateOrUpdate(ctx, r.client, child, func() error {
			child.Labels, child.Data = want.Labels, want.Data
			return controllerutil.SetControllerReference(w, child, r.client.Scheme())
		}); err != nil {
			return reconcile.Result{}, err
		}
	}
	if r.Track {
		var settings corev1.ConfigMap
		if err := r.client.Get(ctx, settingsKey, &settings); err != nil {
			return reconcile.Result{}, err
		}
		w.Status.Note = settings.Data[valueKey]
	}
	w.Status.Value = w.Spec.Value
	markReady(w)
	return reconcile.Result{}, r.client.Status().Update(ctx, w)
}
