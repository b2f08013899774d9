package kittest_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// polling sends all its writes in every pass, and asks for the next after a time, unless that is 0.
// It has controller-runtime's own queue, so that the benchmarks pay what a user does.
func polling(every time.Duration, passes *atomic.Int64) operator {
	pass := func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		passes.Add(1)
		for _, name := range []string{"one", "two", "three"} {
			apply := kittest.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {size: %s}}", name, w.Spec.Value))
			if err := apply(ctx, c); err != nil {
				return reconcile.Result{}, err
			}
		}
		w.Status.Value = w.Spec.Value
		return reconcile.Result{RequeueAfter: every}, c.Status().Update(ctx, w)
	}
	return kittest.Manager(scheme, func(mgr manager.Manager) error {
		c := mgr.GetClient()
		repair := handler.Funcs{DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q workqueue.TypedRateLimitingInterface[reconcile.Request]) {
			q.Add(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: "default", Name: "a"}})
		}}
		return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Watches(&corev1.ConfigMap{}, repair).
			Complete(reconcile.AsReconciler(c, widgetReconciler{c, pass}))
	})
}

func TestARunWaitsForOnlyTwoCyclesThatChangeNothing(t *testing.T) {
	t.Parallel()
	var passes atomic.Int64
	faults := kittest.Matching(t, options, trialOf(polling(30*time.Second, &passes), createWidget), "(refused|reply|crash).*status_default_a$")
	passes.Store(0)
	runs := int64(0)
	for v := range faults {
		if runs++; v.Outcome != "survived" {
			t.Errorf("%s: %s\n%s", v.Fault, v.Outcome, v.Report)
		}
	}
	// The full wait would take 40 passes a run.
	if runs != 4 || passes.Load() > 5*runs {
		t.Errorf("%d runs made %d passes", runs, passes.Load())
	}
}

func TestAnOperatorThatPollsGetsItsFullTimeBeforeItIsBlamed(t *testing.T) {
	t.Parallel()
	wantSurvived(t, func() kittest.Trial {
		var restUntil time.Time
		return kittest.Trial{Steps: []step{createWidget},
			Operator: eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
				if time.Now().After(restUntil) && makeConfigMap(ctx, c, w) != nil {
					restUntil = time.Now().Add(10 * time.Minute)
				}
				return reconcile.Result{RequeueAfter: 30 * time.Second}, nil
			})}
	}, "refused")
}

func TestAChangeThatNormalizeRemovesLetsTheClusterSettle(t *testing.T) {
	t.Parallel()
	wantSurvived(t, func() kittest.Trial {
		return kittest.Trial{
			Steps: []step{createWidget},
			Operator: eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
				w.Status.Value, w.Status.Note = w.Spec.Value, time.Now().Truncate(time.Minute).String()
				return reconcile.Result{RequeueAfter: time.Minute}, c.Status().Update(ctx, w)
			}),
			Normalize: func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "status", "note") },
		}
	}, "refused.*a$")
}

// everyMinute makes a Job for each minute. The faulty one makes another whenever it retries.
func everyMinute(faulty bool) operator {
	return eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		minute := time.Now().Truncate(time.Minute)
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: fmt.Sprint("a-", minute.Unix())}}
		job.Spec.Template.Spec = podTemplate().Spec
		job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
		if faulty {
			job.Name, job.GenerateName = "", "a-"
		}
		err := c.Create(ctx, job)
		return reconcile.Result{RequeueAfter: time.Until(minute.Add(time.Minute))}, client.IgnoreAlreadyExists(err)
	})
}

func TestAStepCanBoundItsOwnTime(t *testing.T) {
	t.Parallel()
	bounded := kittest.Within(3*time.Minute, createWidget)
	wantSurvived(t, trialOf(everyMinute(false), bounded), "^step")
	wantCaught(t, trialOf(everyMinute(true), bounded), "reply-lost", "clean run: 4 objects", "this run:  5 objects")

	_, err := kittest.Verdicts(t, options, trialOf(everyMinute(false), createWidget))
	expect.Error(t, err, "never settles", "kittest.Within")
}

// The next two are for the benchmarks, and too slow to be worth a place in the suite.

func TestExploreAnOperatorThatRests(t *testing.T) { explorePolling(t, 0) }
func TestExploreAnOperatorThatPolls(t *testing.T) { explorePolling(t, 30*time.Second) }

func explorePolling(t *testing.T, every time.Duration) {
	if os.Getenv(inSubprocess) == "" {
		t.Skip("only a benchmark runs this")
	}
	kittest.Explore(t, options, trialOf(polling(every, &atomic.Int64{}), createWidget, editWidget, deleteWidget))
}

func TestAnOperatorThatRestsGetsItsFullTimeFromTheFaultOn(t *testing.T) {
	t.Parallel()
	// Ten minutes after an error, it leaves a ConfigMap behind.
	late := func() kittest.Trial {
		var failedAt time.Time
		return kittest.Trial{Steps: []step{createWidget, editWidget},
			Operator: eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
				if !failedAt.IsZero() && time.Since(failedAt) >= 10*time.Minute {
					return reconcile.Result{}, cmp.Or(echo(ctx, c, w, "a"), echo(ctx, c, w, "late"))
				}
				if echo(ctx, c, w, "a") != nil {
					failedAt = time.Now()
					return reconcile.Result{RequeueAfter: 10 * time.Minute}, echo(ctx, c, w, "a")
				}
				return reconcile.Result{}, nil
			})}
	}
	wantCaught(t, late, "^step2_refused", "ConfigMap default/late")

	// Its steps before the fault are cut short only if that changes nothing.
	coolsDown := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.Generation > 1 && time.Since(w.CreationTimestamp.Time) < 10*time.Minute {
			return nil
		}
		return echo(ctx, c, w, "a")
	})
	wantSurvived(t, trialOf(coolsDown, createWidget, editWidget), "^step2_(refused|downtime)")
}
