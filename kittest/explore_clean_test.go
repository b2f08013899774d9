package kittest_test

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func wantClean(t *testing.T, newTrial func() kittest.Trial, flaw ...string) {
	t.Helper()
	v := kittest.CleanVerdict(t, options, newTrial)
	if expect.Contains(t, v.Report, flaw...); (v.Outcome == "failed") != (len(flaw) > 0) {
		t.Errorf("the clean run %s:\n%s", v.Outcome, v.Report)
	}
}

// finisher has a finalizer and a child. The faulty one goes on with its pass once it has let the Widget go.
func finisher(faulty bool) operator {
	return watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.DeletionTimestamp == nil && controllerutil.AddFinalizer(w, finalizer) {
			return c.Update(ctx, w)
		}
		if w.DeletionTimestamp != nil && controllerutil.RemoveFinalizer(w, finalizer) {
			if err := c.Update(ctx, w); err != nil || !faulty {
				return err
			}
		}
		child := configMap(w.Namespace, w.Name)
		return errors.Join(controllerutil.SetControllerReference(w, child, scheme), createOnce(ctx, c, child))
	})
}

func TestTheCleanRunFailsOnChildrenForAnOwnerThatHasGone(t *testing.T) {
	t.Parallel()
	wantClean(t, trialOf(finisher(true), createWidget, deleteWidget), "in step 2, the operator makes ConfigMap default/a for an owner that has gone")
	wantClean(t, trialOf(finisher(false), createWidget, deleteWidget))

	// No operator can help a deletion that comes in the middle of a pass.
	slow := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		err := createOnce(ctx, c, configMap(w.Namespace, "first-"+w.Spec.Value))
		time.Sleep(2 * time.Second)
		child := configMap(w.Namespace, w.Spec.Value)
		return errors.Join(err, controllerutil.SetControllerReference(w, child, scheme), createOnce(ctx, c, child))
	})
	wantClean(t, trialOf(slow, createWidget, allOf(editWidget, kittest.Sleep(time.Second), deleteWidget)))
}

// refusing fails on one value, and says so in the status if it is to tell.
func refusing(value string, tell bool) operator {
	return watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.Spec.Value != value {
			_, err := markReady(ctx, c, w)
			return err
		}
		refusal := errors.New("the size is not on offer")
		if tell && meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Refused"}) {
			return errors.Join(refusal, c.Status().Update(ctx, w))
		}
		return refusal
	})
}

func TestTheCleanRunFailsIfEveryPassDoes(t *testing.T) {
	t.Parallel()
	broken := kit(funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
		return ctrlkit.Done(), errors.New("no credentials")
	}})
	givesUp := kit(funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		if req.Object.Spec.Value == "small" {
			return ctrlkit.Done(), reconcile.TerminalError(errors.New("too small"))
		}
		return ctrlkit.Done(), nil
	}})
	plainGivesUp := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		return cmp.Or(makeConfigMap(ctx, c, w), reconcile.TerminalError(errors.New("too small")))
	})
	createLarge, shrink := kittest.Apply(widgetYAML("value: large")), kittest.Patch(widgetYAML("value: small"))
	for name, test := range map[string]struct {
		newTrial func() kittest.Trial
		flaw     []string
	}{
		"from the start":             {trialOf(refusing("small", true), createWidget, deleteWidget), []string{"after step 1, every pass for Widget default/a fails", "not on offer"}},
		"under the kit":              {trialOf(broken, createWidget), []string{"after step 1, every pass for", "no credentials"}},
		"after an edit, in silence":  {trialOf(refusing("large", false), createWidget, editWidget, deleteWidget), []string{"after step 2, every pass"}},
		"after an edit, and says so": {trialOf(refusing("large", true), createWidget, editWidget, deleteWidget), nil},
		"until a step mends it":      {trialOf(refusing("small", false), createWidget, editWidget), nil},
		"never":                      {trialOf(refusing("huge", false), createWidget, editWidget), nil},

		"with no retry":                {trialOf(plainGivesUp, createWidget), []string{"after step 1, every pass for Widget default/a fails", "too small"}},
		"with no retry, under the kit": {trialOf(givesUp, createWidget, deleteWidget), []string{"after step 1, every pass for", "too small"}},
		"with no retry, and says so":   {trialOf(givesUp, createLarge, shrink), nil},
		"with no retry, until mended":  {trialOf(givesUp, createWidget, editWidget), nil},
	} {
		t.Run(name, func(t *testing.T) { wantClean(t, test.newTrial, test.flaw...) })
	}
}

// alarming sets Degraded after an error, and clears it only where it is set.
func alarming(clears bool) operator {
	return watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		err := makeConfigMap(ctx, c, w)
		condition := metav1.Condition{Type: "Degraded", Status: metav1.ConditionTrue, Reason: "Failed"}
		if err == nil {
			if !clears || meta.FindStatusCondition(w.Status.Conditions, "Degraded") == nil {
				return nil
			}
			condition.Status, condition.Reason = metav1.ConditionFalse, "Recovered"
		}
		if meta.SetStatusCondition(&w.Status.Conditions, condition) {
			return errors.Join(err, c.Status().Update(ctx, w))
		}
		return err
	}, &corev1.ConfigMap{})
}

func TestAConditionThatWasClearedIsAsGoodAsAbsent(t *testing.T) {
	t.Parallel()
	wantSurvived(t, trialOf(alarming(true), createWidget), "")
	wantCaught(t, trialOf(alarming(false), createWidget), "refused", "this run:  present, Degraded=True")

	// One that was never True is news, and must not be lost.
	careless := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Invalid"}) {
			_ = c.Status().Update(ctx, w)
		}
		return nil
	})
	wantCaught(t, trialOf(careless, createWidget), "refused", "clean run: present, Ready=False")
}
