package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

const digestAnnotation = "bench.ctrlkit.dev/digest"

// tunedReconciler is the cheapest that we could write by hand: patches, no pass
// for its own writes, no needless status write, children written concurrently,
// and a cache that is filtered and has no managedFields.
type tunedReconciler struct {
	*operator
	client client.Client
}

func (o *operator) runTuned(ctx context.Context) error {
	wanted := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{roleLabel: roleChild})}
	if o.Track { // no case has both
		wanted = cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", settingsKey.Name)}
	}
	mgr, err := o.newManager(manager.Options{Cache: cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject:         map[client.Object]cache.ByObject{&corev1.ConfigMap{}: wanted},
	}})
	if err != nil {
		return err
	}
	b := builder.ControllerManagedBy(mgr).For(&testapi.Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	if o.Children > 0 {
		b.Owns(&corev1.ConfigMap{}, builder.WithPredicates(predicate.Funcs{
			CreateFunc: func(e event.CreateEvent) bool { return drifted(e.Object) },
			UpdateFunc: func(e event.UpdateEvent) bool { return drifted(e.ObjectNew) },
		}))
	}
	if o.Track {
		b.Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(usersOfSettings(mgr.GetClient())),
			builder.WithPredicates(predicate.Funcs{CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList }}))
	}
	if err := b.Complete(tunedReconciler{o, mgr.GetClient()}); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func digest(child *corev1.ConfigMap) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, child.Data)))
}

// drifted tells someone else's change of a child from the echo of our own.
func drifted(child client.Object) bool {
	return child.GetAnnotations()[digestAnnotation] != digest(child.(*corev1.ConfigMap))
}

func (r tunedReconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	w := &testapi.Widget{}
	if err := r.client.Get(ctx, req.NamespacedName, w); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	r.meter.called(w)
	if !w.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, client.IgnoreNotFound(r.editFinalizers(ctx, w, controllerutil.RemoveFinalizer))
	}
	if err := r.editFinalizers(ctx, w, controllerutil.AddFinalizer); err != nil {
		return reconcile.Result{}, err
	}

	failures := make([]error, r.Children)
	var all sync.WaitGroup
	for i := range r.Children {
		all.Go(func() { failures[i] = r.keepChild(ctx, w, childOf(w, i)) })
	}
	all.Wait()
	if err := errors.Join(failures...); err != nil {
		return reconcile.Result{}, err
	}

	before := w.DeepCopy()
	if r.Track {
		var settings corev1.ConfigMap
		if err := r.client.Get(ctx, settingsKey, &settings); err != nil {
			return reconcile.Result{}, err
		}
		w.Status.Note = settings.Data[valueKey]
	}
	w.Status.Value = w.Spec.Value
	markReady(w)
	if equality.Semantic.DeepEqual(before.Status, w.Status) {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, r.client.Status().Patch(ctx, w, client.MergeFrom(before))
}

func (r tunedReconciler) editFinalizers(ctx context.Context, w *testapi.Widget, edit func(client.Object, string) bool) error {
	before := w.DeepCopy()
	if !edit(w, finalizer) {
		return nil
	}
	// A merge patch replaces the whole list, so it needs the lock.
	return r.client.Patch(ctx, w, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

func (r tunedReconciler) keepChild(ctx context.Context, w *testapi.Widget, want *corev1.ConfigMap) error {
	live := &corev1.ConfigMap{}
	err := r.client.Get(ctx, client.ObjectKeyFromObject(want), live)
	if apierrors.IsNotFound(err) {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, digestAnnotation, digest(want))
		if err := controllerutil.SetControllerReference(w, want, r.client.Scheme()); err != nil {
			return err
		}
		return r.client.Create(ctx, want)
	}
	if err != nil || maps.Equal(live.Data, want.Data) {
		return err
	}
	live.Data = want.Data
	metav1.SetMetaDataAnnotation(&live.ObjectMeta, digestAnnotation, digest(want))
	// For a built-in kind an Update, sent as protobuf, costs the server less than a patch.
	return r.client.Update(ctx, live)
}
