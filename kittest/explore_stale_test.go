package kittest_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func claimNamed(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

func createOnce(ctx context.Context, c client.Client, obj client.Object) error {
	return client.IgnoreAlreadyExists(c.Create(ctx, obj))
}

// keepClaim gives a Widget a claim of its name, and deletes that when the Widget leaves.
func keepClaim(ctx context.Context, c client.Client, w *testapi.Widget) error {
	if w.DeletionTimestamp != nil {
		if err := client.IgnoreNotFound(c.Delete(ctx, claimNamed(w.Name))); err != nil || !controllerutil.RemoveFinalizer(w, finalizer) {
			return err
		}
		return client.IgnoreNotFound(c.Update(ctx, w))
	}
	if controllerutil.AddFinalizer(w, finalizer) {
		return c.Update(ctx, w)
	}
	return createOnce(ctx, c, claimNamed(w.Name))
}

func TestARestartOnADeletedNamesakeMustNotDestroyTheNewOnesClaim(t *testing.T) {
	t.Parallel()
	story := []step{createWidget, deleteWidget, createWidget}
	keeper := wokenBy(keepClaim, &corev1.PersistentVolumeClaim{})
	wantCaught(t, trialOf(plain(keeper), story...), "^step3_stale-restart",
		"a lagging API server shows it widgets as they were during step 2",
		"PersistentVolumeClaim default/a\n    clean run: deleted once\n    this run:  deleted twice",
		"this can happen where a cluster has several API servers")
	wantSurvived(t, trialOf(wary(keeper), story...), "stale-restart")
}

func TestALaggingServerGivesThePastOnlyToReadsThatAcceptAnyVersion(t *testing.T) {
	t.Parallel()
	var seen []string
	look := func(ctx context.Context, cluster *rest.Config) error {
		c, err := client.NewWithWatch(cluster, client.Options{Scheme: scheme})
		if err != nil {
			return err
		}
		var answers []string
		for _, version := range []string{"0", ""} {
			one, all := &testapi.Widget{}, &testapi.WidgetList{}
			_ = c.Get(ctx, client.ObjectKeyFromObject(widget("default", "a")), one, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: version}})
			_ = c.List(ctx, all, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: version}})
			answers = append(answers, "get "+one.Spec.Value)
			for _, w := range all.Items {
				answers = append(answers, "list "+w.Spec.Value)
			}
		}
		seen = append(seen, strings.Join(answers, ", "))
		return eachWidget(markReady)(ctx, cluster)
	}
	for pattern, want := range map[string]string{
		"^step1_stale-restart_widgets$": "get , get small, list small",
		"^step2_stale-restart_widgets$": "get small, list small, get large, list large",
	} {
		wantSurvived(t, trialOf(look, createWidget, editWidget), pattern)
		if got := seen[len(seen)-1]; got != want {
			t.Errorf("%s: the restarted operator read %q, want %q", pattern, got, want)
		}
	}
}

func TestOnlyTheKindsThatTheUserWritesGoStale(t *testing.T) {
	t.Parallel()
	staleIn := func(newTrial func() kittest.Trial) (faults []string) {
		for v := range kittest.Matching(t, options, newTrial, "stale-restart") {
			faults = append(faults, v.Fault)
		}
		return faults
	}
	op := watching(makeConfigMap, &corev1.ConfigMap{}, &corev1.Secret{})
	if got := staleIn(trialOf(op, given(&corev1.Secret{ObjectMeta: namedA}))); !slices.Equal(got, []string{"step1_stale-restart_widgets"}) {
		t.Errorf("beside a custom kind: got %q", got)
	}
	forSecrets := kittest.Manager(scheme, func(mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.Secret{}).Owns(&corev1.ConfigMap{}).
			Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{}, makeConfigMap(ctx, mgr.GetClient(), widget(req.Namespace, req.Name))
			}))
	})
	if got := staleIn(trialOf(forSecrets, given(&corev1.Secret{ObjectMeta: namedA}))); !slices.Equal(got, []string{"step1_stale-restart_secrets"}) {
		t.Errorf("for a built-in kind: got %q", got)
	}
}
