// Package migration holds one operator before and after its move to ctrlkit. The
// page on moving over quotes it, and a test hands a cluster from one to the other.
package migration

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	examplev1 "github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// Buckets is a service outside the cluster. Both methods are safe to repeat.
type Buckets interface {
	Ensure(ctx context.Context, owner types.UID) error
	Remove(ctx context.Context, owner types.UID) error
}

// WidgetReconciler is the operator as kubebuilder projects usually have it.
type WidgetReconciler struct {
	client.Client
	Buckets Buckets
}

// Reconcile keeps a bucket and a ConfigMap for a Widget.
func (r *WidgetReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	widget := &examplev1.Widget{}
	if err := r.Get(ctx, req.NamespacedName, widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if !widget.DeletionTimestamp.IsZero() {
		if !controllerutil.RemoveFinalizer(widget, "widget-finalizer") {
			return ctrl.Result{}, nil
		}
		if err := r.Buckets.Remove(ctx, widget.UID); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, r.Update(ctx, widget)
	}
	if controllerutil.AddFinalizer(widget, "widget-finalizer") {
		if err := r.Update(ctx, widget); err != nil {
			return ctrl.Result{}, err
		}
	}
	if err := r.Buckets.Ensure(ctx, widget.UID); err != nil {
		return ctrl.Result{}, err
	}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name}}
	if _, err := ctrl.CreateOrUpdate(ctx, r.Client, settings, func() error {
		settings.Data = map[string]string{"value": widget.Spec.Value}
		return ctrl.SetControllerReference(widget, settings, r.Scheme())
	}); err != nil {
		return ctrl.Result{}, err
	}
	meta.SetStatusCondition(&widget.Status.Conditions, metav1.Condition{Type: "Ready", Status: "True", Reason: "Done"})
	return ctrl.Result{}, r.Status().Update(ctx, widget)
}

// SetupWithManager adds the controller to mgr.
func (r *WidgetReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&examplev1.Widget{}).Owns(&corev1.ConfigMap{}).Complete(r)
}
