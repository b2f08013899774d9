package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

type widgetWork = func(context.Context, client.Client, *testapi.Widget) error

// watching is eachWidget for an operator that objects of the Widget's name wake too.
func watching(work widgetWork, kinds ...client.Object) operator {
	return plain(wokenBy(work, kinds...))
}

func wokenBy(work widgetWork, kinds ...client.Object) func(client.Client, *builder.Builder) reconcile.Func {
	return func(c client.Client, b *builder.Builder) reconcile.Func {
		for _, kind := range kinds {
			b.Watches(kind, &handler.EnqueueRequestForObject{})
		}
		return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			w := &testapi.Widget{}
			if err := c.Get(ctx, req.NamespacedName, w); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return reconcile.Result{}, work(ctx, c, w)
		}
	}
}

// wantCaught checks the first failure among the faults that match the pattern.
func wantCaught(t *testing.T, newTrial func() kittest.Trial, pattern string, report ...string) kittest.Verdict {
	t.Helper()
	for v := range kittest.Matching(t, options, newTrial, pattern) {
		if v.Outcome == "failed" {
			expect.Contains(t, v.Report, report...)
			return v
		}
	}
	t.Fatalf("no fault that matches %q failed", pattern)
	return kittest.Verdict{}
}

// wantSurvived checks that faults match the pattern, and that each of them is survived.
func wantSurvived(t *testing.T, newTrial func() kittest.Trial, pattern string) {
	t.Helper()
	count := 0
	for v := range kittest.Matching(t, options, newTrial, pattern) {
		if count++; v.Outcome != "survived" {
			t.Errorf("%s: %s\n%s", v.Fault, v.Outcome, v.Report)
		}
	}
	if t.Logf("%d faults", count); count == 0 {
		t.Errorf("no fault matches %q", pattern)
	}
}

var (
	namedA    = metav1.ObjectMeta{Namespace: "default", Name: "a"}
	appLabels = map[string]string{"app": "a"}
)

func podTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: appLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
}

// given is a first step that makes objects, and then the Widget.
func given(objects ...client.Object) step {
	return func(ctx context.Context, c client.Client) error {
		for _, obj := range objects {
			if err := c.Create(ctx, obj.DeepCopyObject().(client.Object)); err != nil {
				return err
			}
		}
		return createWidget(ctx, c)
	}
}

// restarter restarts Pods when their ConfigMap changes. The faulty one stamps the time, in that pass alone.
func restarter(faulty bool) func() kittest.Trial {
	restartMark := func(value string) map[string]string {
		if faulty {
			value = time.Now().String()
		}
		return map[string]string{"example.com/restart": value}
	}
	running := func(ctx context.Context, c client.Client) error {
		config, pods := configMap("default", "a"), &appsv1.Deployment{
			ObjectMeta: namedA, Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: appLabels}, Template: podTemplate()},
		}
		config.Data, pods.Spec.Template.Annotations = map[string]string{"size": "small"}, restartMark("small")
		return given(config, pods)(ctx, c)
	}
	return trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		config, pods := configMap("default", "a"), &appsv1.Deployment{ObjectMeta: namedA}
		result, err := controllerutil.CreateOrUpdate(ctx, c, config, func() error {
			config.Data = map[string]string{"size": w.Spec.Value}
			return nil
		})
		if err != nil || (faulty && result == controllerutil.OperationResultNone) {
			return err
		}
		_, err = controllerutil.CreateOrUpdate(ctx, c, pods, func() error {
			pods.Spec.Template.Annotations = restartMark(w.Spec.Value)
			return nil
		})
		return err
	}, &corev1.ConfigMap{}, &appsv1.Deployment{}), running, editWidget)
}

// resizer grows a claim, and replaces its StatefulSet, whose templates cannot be edited.
func resizer(faulty bool) func() kittest.Trial {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "elastic"}, Provisioner: "example.com/disks", AllowVolumeExpansion: new(true)}
	claim := func(value string) *corev1.PersistentVolumeClaim {
		size := resource.MustParse(map[string]string{"small": "1Gi", "large": "2Gi"}[value])
		return &corev1.PersistentVolumeClaim{ObjectMeta: namedA, Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class.Name,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
		}}
	}
	set := func(value string) *appsv1.StatefulSet {
		return &appsv1.StatefulSet{ObjectMeta: namedA, Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: appLabels}, Template: podTemplate(),
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*claim(value)},
		}}
	}
	bound := func(ctx context.Context, c client.Client) error { // only a bound claim can grow
		return c.Status().Patch(ctx, claim("small"), client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Bound"}}`)))
	}
	return trialOf(wary(wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		live, size := &appsv1.StatefulSet{}, claim(w.Spec.Value).Spec.Resources.Requests.Storage()
		switch err := c.Get(ctx, client.ObjectKeyFromObject(w), live); {
		case apierrors.IsNotFound(err):
			return c.Create(ctx, set(w.Spec.Value))
		case err != nil || size.Equal(*live.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage()):
			return err
		}
		grow := func() error {
			patch := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":%q}}}}`, size)
			return c.Patch(ctx, claim("small"), client.RawPatch(types.MergePatchType, patch))
		}
		remove := func() error { return c.Delete(ctx, live, client.Preconditions{UID: &live.UID}) }
		first, second := grow, remove
		if faulty {
			first, second = remove, grow
		}
		if err := first(); err != nil {
			return err
		}
		return second()
	}, &appsv1.StatefulSet{})), allOf(given(class, claim("small"), set("small")), bound), editWidget)
}

// cleaner deletes a ConfigMap before it lets its Widget go. The faulty one does not look at the error.
func cleaner(faulty bool) func() kittest.Trial {
	held := func(ctx context.Context, c client.Client) error {
		w := widget("default", "a")
		w.Finalizers = []string{finalizer}
		return errors.Join(c.Create(ctx, configMap("default", "a")), c.Create(ctx, w))
	}
	return trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.DeletionTimestamp == nil || !controllerutil.RemoveFinalizer(w, finalizer) {
			return nil
		}
		if err := c.Delete(ctx, configMap("default", "a")); client.IgnoreNotFound(err) != nil && !faulty {
			return err
		}
		return c.Update(ctx, w)
	}), held, deleteWidget)
}

func makeConfigMap(ctx context.Context, c client.Client, w *testapi.Widget) error {
	_, err := controllerutil.CreateOrUpdate(ctx, c, configMap(w.Namespace, w.Name), func() error { return nil })
	return err
}

// maker makes a ConfigMap. The faulty one does not watch it.
func maker(faulty bool) func() kittest.Trial {
	if faulty {
		return trialOf(watching(makeConfigMap), createWidget)
	}
	return trialOf(watching(makeConfigMap, &corev1.ConfigMap{}), createWidget)
}

// retrier tries a failed write once more. The faulty one does not look at that second error.
func retrier(faulty bool) func() kittest.Trial {
	return trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if makeConfigMap(ctx, c, w) == nil {
			return nil
		}
		if err := makeConfigMap(ctx, c, w); !faulty {
			return err
		}
		return nil
	}, &corev1.ConfigMap{}), createWidget)
}

func TestExploreCatchesEachBugWithNoCheckAndPassesItsTwin(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		trial  func(faulty bool) func() kittest.Trial
		report []string
	}{
		"Pods restart only in the pass that changed their ConfigMap": {restarter, []string{
			"Deployment.apps default/a: spec.template.metadata.annotations[example.com/restart]",
			"clean run: a new value", "this run:  the value from before the step",
		}},
		"a StatefulSet is deleted before its claims are resized": {resizer, []string{
			"PersistentVolumeClaim default/a: spec.resources.requests.storage\n    clean run: 2Gi\n    this run:  1Gi",
		}},
		"the error of a delete is swallowed": {cleaner, []string{
			`"delete configmaps default/a" is refused`, "ConfigMap default/a\n    clean run: absent\n    this run:  present",
		}},
		"a deleted child is not made again": {maker, []string{"someone deletes ConfigMap default/a", "this run:  absent"}},
		"only two faults show it": {retrier, []string{
			`"create configmaps default/a" is refused; then in step 1, "create configmaps default/a" number 2 is refused`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantCaught(t, test.trial(true), "", test.report...)
			wantSurvived(t, test.trial(false), "")
		})
	}
}

func TestAFailureWithTwoFaultsIsReducedToOneWhereOneIsEnough(t *testing.T) {
	t.Parallel()
	v := wantCaught(t, cleaner(true), `crash-before_delete.*\+`, `fault: in step 2, "delete configmaps default/a" is refused`+"\n")
	if strings.Contains(v.Report, "crashes") {
		t.Errorf("the report of %s still has the crash:\n%s", v.Fault, v.Report)
	}
}

func TestTheNextStepCanArriveAtAWrite(t *testing.T) {
	t.Parallel()
	// It claims to have dealt with whatever generation it finds after its work.
	hasty := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.Status.ObservedGeneration == w.Generation {
			return nil
		}
		patch := func(format string, value any) error {
			return c.Status().Patch(ctx, w, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, value)))
		}
		if err := patch(`{"status":{"value":%q}}`, w.Spec.Value); err != nil {
			return err
		}
		return patch(`{"status":{"observedGeneration":%d}}`, w.Generation)
	})
	wantCaught(t, trialOf(hasty, createWidget, editWidget), "^step1_next-step-at",
		"the next step arrives just before", "status.value\n    clean run: large\n    this run:  small")
}
