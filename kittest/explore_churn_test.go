package kittest_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// provisioner makes an object and records that it has. The faulty one takes what it finds without a record for a leftover.
func provisioner(faulty bool, child func() client.Object) operator {
	return wary(wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if faulty && w.Status.Value == "" {
			if err := c.Delete(ctx, child()); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		if err := createOnce(ctx, c, child()); err != nil || w.Status.Value != "" {
			return err
		}
		w.Status.Value = "made"
		return c.Status().Update(ctx, w)
	}, child()))
}

func TestWhatIsDeletedAndMadeAgainIsHarmed(t *testing.T) {
	t.Parallel()
	claim := func() client.Object { return claimNamed("a") }
	config := func() client.Object { return configMap("default", "a") }
	const atTheRecord = "^step1_refused_update_widgets_status"
	wantCaught(t, trialOf(provisioner(true, claim), createWidget), atTheRecord, "PersistentVolumeClaim default/a\n    clean run: never deleted\n    this run:  deleted once")
	wantCaught(t, trialOf(provisioner(true, config), createWidget), atTheRecord, "ConfigMap default/a\n    clean run: never deleted")
	wantSurvived(t, trialOf(provisioner(false, claim), createWidget), "refused|reply|crash|stale|deleted")
	wantSurvived(t, func() kittest.Trial {
		return kittest.Trial{Operator: provisioner(true, config), Steps: []step{createWidget},
			Ignore: func(obj client.Object) bool { return obj.GetObjectKind().GroupVersionKind().Kind == "ConfigMap" }}
	}, atTheRecord)
}

func TestWhatTheCollectorTakesAndIsMadeAgainIsHarmed(t *testing.T) {
	t.Parallel()
	// On an old copy, it hands the child to the namesake that has gone.
	owner := wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		child := configMap(w.Namespace, w.Name)
		_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error { return controllerutil.SetControllerReference(w, child, scheme) })
		return err
	}, &corev1.ConfigMap{})
	story := []step{createWidget, allOf(deleteWidget, createWidget)}
	wantCaught(t, trialOf(plain(owner), story...), "^step2_stale-restart", "clean run: made twice\n    this run:  made 3 times")
	wantSurvived(t, trialOf(wary(owner), story...), "stale-restart")
	// Children for an owner that has gone are the collector's business, and harm nothing.
	wantSurvived(t, trialOf(plain(owner), createWidget, deleteWidget), "^step2_(stale-restart|watch)")
}

func TestAnOperatorMayDeleteWhatTheCleanRunLeftToTheCollector(t *testing.T) {
	t.Parallel()
	// After an error it cleans up by hand.
	wantSurvived(t, trialOf(wary(wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		child := configMap(w.Namespace, w.Name)
		if w.DeletionTimestamp == nil {
			controllerutil.AddFinalizer(w, finalizer)
			return errors.Join(c.Update(ctx, w), controllerutil.SetControllerReference(w, child, scheme), createOnce(ctx, c, child))
		}
		controllerutil.RemoveFinalizer(w, finalizer)
		if err := c.Update(ctx, w); err != nil {
			return errors.Join(err, c.Delete(ctx, child))
		}
		return nil
	})), createWidget, deleteWidget), "^step2_refused")
}

func TestAfterSabotageAnOperatorMayReplaceAnythingButData(t *testing.T) {
	t.Parallel()
	// Whenever its ConfigMap is missing, it starts afresh with the other child.
	restarting := func(other func() client.Object) func() kittest.Trial {
		return trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
			if c.Get(ctx, client.ObjectKeyFromObject(w), &corev1.ConfigMap{}) == nil {
				return nil
			}
			return errors.Join(client.IgnoreNotFound(c.Delete(ctx, other())), c.Create(ctx, other()), makeConfigMap(ctx, c, w))
		}, &corev1.ConfigMap{}), createWidget)
	}
	wantSurvived(t, restarting(func() client.Object { return &corev1.Secret{ObjectMeta: namedA} }), "deleted_ConfigMap")
	wantCaught(t, restarting(func() client.Object { return claimNamed("a") }), "deleted_ConfigMap", "this run:  deleted once")
}

// member runs a Pod on a claim while the Widget is small. The faulty one deletes the claim after the Pod, and not before.
func member(faulty bool) func() kittest.Trial {
	pod := func() *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: namedA, Spec: podTemplate().Spec}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "a"}}}}
		return pod
	}
	return trialOf(wary(wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.Spec.Value == "small" {
			return cmp.Or(createOnce(ctx, c, claimNamed("a")), createOnce(ctx, c, pod()))
		}
		parts := []client.Object{claimNamed("a"), pod()}
		if faulty {
			slices.Reverse(parts)
		}
		if err := client.IgnoreNotFound(c.Delete(ctx, parts[0])); err != nil {
			return err
		}
		return client.IgnoreNotFound(c.Delete(ctx, parts[1]))
	}, &corev1.Pod{}, &corev1.PersistentVolumeClaim{})), createWidget, editWidget, kittest.Patch(widgetYAML("value: small")))
}

func TestANewPodMustNotGetDataThatTheCleanRunWiped(t *testing.T) {
	t.Parallel()
	wantCaught(t, member(true), "^step2_downtime-after_delete_pods", "clean run: deleted, and made afresh\n    this run:  kept, and a new Pod has the old data")
	wantSurvived(t, member(true), "^step2_downtime(-before_delete_pods_default_a)?$") // it has missed the state altogether
	wantSurvived(t, member(false), "^step2_downtime")
}

func TestAStepThatComesUponHalfDoneWorkMayHaveAnythingButDataReplaced(t *testing.T) {
	t.Parallel()
	// It starts over if the spec has changed before it could record its work.
	startingOver := func(child func() client.Object) func() kittest.Trial {
		return trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
			if w.Status.Value != "" {
				return nil
			}
			if w.Generation > 1 {
				_ = c.Delete(ctx, child())
			}
			w.Status.Value = "made"
			return cmp.Or(createOnce(ctx, c, child()), c.Status().Update(ctx, w))
		}), createWidget, editWidget)
	}
	const afterTheCreate = "^step1_downtime-after_create"
	wantSurvived(t, startingOver(func() client.Object { return configMap("default", "a") }), afterTheCreate)
	wantCaught(t, startingOver(func() client.Object { return claimNamed("a") }), afterTheCreate, "this run:  deleted once")
}

func TestNobodyDeletesAClaimThatIsInUse(t *testing.T) {
	t.Parallel()
	var faults []string
	for v := range kittest.Matching(t, options, member(false), "^step1_deleted") {
		faults = append(faults, v.Fault)
	}
	if want := []string{"step1_deleted_Pod_default_a"}; !slices.Equal(faults, want) {
		t.Errorf("got %q, want %q", faults, want)
	}
}

func TestWhatAWorkloadDoesByItselfIsNoAlarm(t *testing.T) {
	t.Parallel()
	// It keeps a StatefulSet and revisions of its own, and gives the Pod a child. After an error it takes one more edit.
	op := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		set, pod := &appsv1.StatefulSet{ObjectMeta: namedA}, &corev1.Pod{}
		keep := func(minReady int32) error {
			_, err := controllerutil.CreateOrUpdate(ctx, c, set, func() error {
				set.Spec.Selector, set.Spec.Template, set.Spec.MinReadySeconds = &metav1.LabelSelector{MatchLabels: appLabels}, podTemplate(), minReady
				set.Spec.Template.Spec.Containers[0].Image = w.Spec.Value
				return nil
			})
			return err
		}
		if err := createOnce(ctx, c, &appsv1.ControllerRevision{ObjectMeta: namedA, Data: runtime.RawExtension{Raw: []byte("{}")}}); err != nil {
			return errors.Join(err, keep(1))
		}
		if err := keep(0); err != nil || c.Get(ctx, client.ObjectKey{Namespace: "default", Name: "a-0"}, pod) != nil || pod.DeletionTimestamp != nil {
			return err
		}
		child := configMap("default", "a")
		return errors.Join(controllerutil.SetControllerReference(pod, child, scheme), createOnce(ctx, c, child))
	}, &appsv1.StatefulSet{}, &corev1.ConfigMap{})
	tried := 0
	for v := range kittest.Matching(t, withWorkloads, trialOf(op, createWidget, editWidget), "^step1_refused_create_controllerrevisions_default_a$|^step2_watch-held_pods") {
		if tried++; v.Outcome != "survived" {
			t.Errorf("%s: %s\n%s", v.Fault, v.Outcome, v.Report)
		}
	}
	if tried != 2 {
		t.Errorf("%d faults were tried", tried)
	}
}
