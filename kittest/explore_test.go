package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func trialOf(op operator, steps ...step) func() kittest.Trial {
	return func() kittest.Trial { return kittest.Trial{Operator: op, Steps: steps} }
}

func markReady(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
	if !meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Done"}) {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, c.Status().Update(ctx, w)
}

func verdictOn(t *testing.T, verdicts []kittest.Verdict, fault string) kittest.Verdict {
	t.Helper()
	i := slices.IndexFunc(verdicts, func(v kittest.Verdict) bool { return v.Fault == fault })
	if i < 0 {
		t.Fatalf("no fault %s among %v", fault, verdicts)
	}
	return verdicts[i]
}

func TestExploreTriesEveryFaultAtEveryWrite(t *testing.T) {
	t.Parallel()
	verdicts, err := kittest.Verdicts(t, options, trialOf(eachWidget(markReady), createWidget, deleteWidget))
	must(t, err)
	want := []string{"step1_downtime", "step1_watch-held_widgets", "step1_watch-expired_widgets", "step1_stale-restart_widgets"}
	for _, mishap := range strings.Fields("refused reply-lost crash-before crash-after watch-held watch-expired downtime-before downtime-after next-step-at") {
		want = append(want, "step1_"+mishap+"_update_widgets_status_default_a")
	}
	want = append(want, "step2_downtime", "step2_watch-held_widgets", "step2_watch-expired_widgets", "step2_stale-restart_widgets", "step2_stale-restart_widgets_2")
	if got := withOutcome(verdicts, "survived"); !slices.Equal(got, want) || len(verdicts) != len(want) {
		t.Errorf("got %v, want %q survived", verdicts, want)
	}
}

func TestExploreComparesConditionsAndFinalizersWithTheCleanRun(t *testing.T) {
	t.Parallel()
	careless := eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		if len(w.Finalizers) == 0 && len(w.Status.Conditions) == 0 {
			_ = c.Patch(ctx, w, client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"finalizers":["a.b/c"]}}`)))
			_, _ = markReady(ctx, c, w)
		}
		return reconcile.Result{}, nil
	})
	verdicts, err := kittest.Verdicts(t, options, trialOf(careless, createWidget))
	must(t, err)
	const clean = "clean run: present, finalizers [a.b/c], Ready=True\n"
	wantText(t, verdictOn(t, verdicts, "step1_refused_patch_widgets_default_a").Report,
		clean, "this run:  present, Ready=True\n", "patch widgets default/a: 500 [refused]")
	wantText(t, verdictOn(t, verdicts, "step1_refused_update_widgets_status_default_a").Report,
		clean, "this run:  present, finalizers [a.b/c]\n")
}

func TestAFaultThatNeverFiredIsNotSurvived(t *testing.T) {
	t.Parallel()
	runs := 0
	verdicts, err := kittest.Verdicts(t, options, func() kittest.Trial {
		runs++
		writes := runs == 1
		return trialOf(eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
			if !writes {
				return reconcile.Result{}, nil
			}
			return reconcile.Result{}, c.Status().Update(ctx, w)
		}), createWidget)()
	})
	must(t, err)
	for _, v := range verdicts {
		if atWrite := strings.Contains(v.Fault, "update"); atWrite != (v.Outcome == "untried") {
			t.Errorf("%s: %s", v.Fault, v.Outcome)
		}
	}
	wantText(t, verdictOn(t, verdicts, "step1_refused_update_widgets_status_default_a").Report, "never fired")
}

// needsReady returns a step that fails with the message unless the Widget has a condition.
func needsReady(message string) step {
	return func(ctx context.Context, c client.Client) error {
		w := widget("default", "a")
		if err := c.Get(ctx, client.ObjectKeyFromObject(w), w); err != nil || len(w.Status.Conditions) > 0 {
			return err
		}
		return errors.New(message)
	}
}

func TestAStepThatNeedsTheAbsentOperatorIsNotItsFailure(t *testing.T) {
	t.Parallel()
	verdicts, err := kittest.Verdicts(t, options, trialOf(eachWidget(markReady), createWidget, needsReady("not ready")))
	must(t, err)
	want := []string{"step1_downtime-before_update_widgets_status_default_a", "step1_next-step-at_update_widgets_status_default_a"}
	if got := withOutcome(verdicts, "untried"); !slices.Equal(got, want) || len(withOutcome(verdicts, "failed")) > 0 {
		t.Errorf("got %v, want only %q untried", verdicts, want)
	}
}

func TestPollingAndEndlessRetriesCountAsSettled(t *testing.T) {
	t.Parallel()
	for name, pass := range map[string]widgetPass{
		"writes that change nothing": func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
			return reconcile.Result{RequeueAfter: 2 * time.Minute}, c.Status().Update(ctx, w)
		},
		"errors": func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
			_, err := markReady(ctx, c, w)
			return reconcile.Result{}, errors.Join(err, errors.New("the spec is wrong"))
		},
	} {
		verdicts, err := kittest.Verdicts(t, options, trialOf(eachWidget(pass), createWidget))
		if err != nil || len(withOutcome(verdicts, "failed")) > 0 || len(verdicts) > 30 {
			t.Errorf("%s: %v, %v", name, err, verdicts)
		}
	}
}

func TestAnOperatorThatExitsOnAFaultIsStartedAgain(t *testing.T) {
	t.Parallel()
	installer := func(ctx context.Context, cluster *rest.Config) error {
		c, err := client.New(cluster, client.Options{})
		if err != nil {
			return err
		}
		if err := c.Create(ctx, configMap("default", "defaults")); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
	wantSurvived(t, trialOf(installer, createWidget), "^step0_|downtime")
}

func TestExploreRefusesATrialInWhichTheOperatorWritesNothing(t *testing.T) {
	t.Parallel()
	broken := eachWidget(func(context.Context, client.Client, *testapi.Widget) (reconcile.Result, error) {
		return reconcile.Result{}, errors.New("no credentials")
	})
	_, err := kittest.Verdicts(t, options, trialOf(broken, createWidget))
	wantText(t, fmt.Sprint(err), "made no write", "no credentials")
}

func TestTheReportOfALoopFitsOnAScreen(t *testing.T) {
	t.Parallel()
	// Each pass makes and deletes a ConfigMap, and wakes the next with its status.
	for name, test := range map[string]struct {
		scratch func(pass int) *corev1.ConfigMap
		most    int
	}{
		"a long cycle": {func(pass int) *corev1.ConfigMap {
			return configMap("default", []string{"x", "y"}[pass%2])
		}, 18},
		"generated names": {func(int) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "x-"}}
		}, 18},
		"names that never repeat": {func(pass int) *corev1.ConfigMap {
			return configMap("default", fmt.Sprint("x", pass))
		}, 30},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := kittest.Verdicts(t, options, trialOf(eachWidget(func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
				scratch := test.scratch(int(w.Status.Count))
				if err := errors.Join(c.Create(ctx, scratch), c.Delete(ctx, scratch)); err != nil {
					return reconcile.Result{}, err
				}
				return countPasses(ctx, c, w)
			}), createWidget))
			report := fmt.Sprint(err)
			_, story, _ := strings.Cut(report, "what led there:")
			wantText(t, report, "never settles")
			wantText(t, story, "- step 1", "update widgets/status default/a: 200")
			if lines := strings.Count(report, "\n"); lines > test.most {
				t.Errorf("%d lines, want at most %d:\n%s", lines, test.most, report)
			}
		})
	}
}

func TestAnOperatorThatOnlyActsOutsideTheClusterIsJudgedByItsCheck(t *testing.T) {
	t.Parallel()
	verdicts, err := kittest.Verdicts(t, options, func() kittest.Trial {
		var told atomic.Bool
		return kittest.Trial{
			Operator: eachWidget(func(context.Context, client.Client, *testapi.Widget) (reconcile.Result, error) {
				told.Store(true)
				return reconcile.Result{}, nil
			}),
			Steps: []step{createWidget},
			Check: func(context.Context, client.Client) error {
				if !told.Load() {
					return errors.New("the outside was not told")
				}
				return nil
			},
		}
	})
	if err != nil || len(verdicts) == 0 {
		t.Errorf("got %d verdicts and %v", len(verdicts), err)
	}
}

func TestExploreRefusesATrialThatFailsWithoutFaults(t *testing.T) {
	t.Parallel()
	sound := eachWidget(markReady)
	var made atomic.Bool
	failing := func(context.Context, client.Client) error { return errors.New("boom") }
	clock := func(ctx context.Context, c client.Client, w *testapi.Widget) (reconcile.Result, error) {
		w.Status.Note = time.Now().Truncate(10 * time.Minute).String()
		return reconcile.Result{RequeueAfter: 10 * time.Minute}, c.Status().Update(ctx, w)
	}
	churn := func(ctx context.Context, c client.Client, _ *testapi.Widget) (reconcile.Result, error) {
		scratch := configMap("default", "scratch")
		return reconcile.Result{RequeueAfter: 10 * time.Minute}, errors.Join(c.Create(ctx, scratch), c.Delete(ctx, scratch))
	}
	uniqueName := func(ctx context.Context, cluster *rest.Config) error {
		mgr, err := manager.New(cluster, manager.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
		if err != nil {
			return err
		}
		if err := builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.AsReconciler(mgr.GetClient(), widgetReconciler{mgr.GetClient(), markReady})); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}
	for _, test := range []struct {
		name     string
		newTrial func() kittest.Trial
		want     []string
	}{
		{"no trial", nil, []string{"newTrial is nil"}},
		{"no steps", trialOf(sound), []string{"at least one step"}},
		{"a failing step", trialOf(sound, createWidget, failing), []string{"fault: none", "step 2 failed: boom"}},
		{"a step that quits", trialOf(sound, func(context.Context, client.Client) error { runtime.Goexit(); return nil }), []string{"as t.Fatal does"}},
		{"an operator that quits", trialOf(func(context.Context, *rest.Config) error { runtime.Goexit(); return nil }, createWidget), []string{"the operator ended", "as t.Fatal does"}},
		{"a nil step", trialOf(sound, createWidget, nil), []string{"step 2 of the Trial is nil"}},
		{"a step that overruns", trialOf(sound, func(context.Context, client.Client) error {
			time.Sleep(2*time.Hour + time.Minute)
			return nil
		}), []string{"raise Options.Timeout"}},
		{"an operator that ignores its context", trialOf(func(ctx context.Context, cluster *rest.Config) error {
			defer time.Sleep(10*time.Minute + time.Second)
			return sound(ctx, cluster)
		}, createWidget), []string{"does not return when its context ends"}},
		{"a failing check", func() kittest.Trial {
			return kittest.Trial{Operator: sound, Steps: []step{createWidget}, Check: failing}
		}, []string{"after step 1, Check failed: boom"}},
		{"a hot loop", trialOf(eachWidget(countPasses), createWidget), []string{"never settles", "× update widgets/status default/a"}},
		{"a slow loop", trialOf(eachWidget(clock), createWidget), []string{"never settles", "× update widgets/status default/a"}},
		{"a loop that leaves nothing", trialOf(eachWidget(churn), createWidget), []string{"never settles", "× create configmaps default/scratch"}},
		{"an exit", trialOf(func(context.Context, *rest.Config) error { return errors.New("boom") }, createWidget), []string{"the operator ended: boom"}},
		{"another cluster", trialOf(func(ctx context.Context, _ *rest.Config) error { <-ctx.Done(); return nil }, createWidget), []string{"made no request", "must use the config"}},
		{"a controller name in use", trialOf(uniqueName, createWidget), []string{"set Controller.SkipNameValidation"}},
		{"state that runs share", trialOf(sound, createWidget, func(ctx context.Context, c client.Client) error {
			if made.Swap(true) {
				return nil
			}
			return c.Create(ctx, configMap("default", "once"))
		}), []string{"a second run without faults went differently"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := kittest.Verdicts(t, options, test.newTrial)
			wantText(t, fmt.Sprint(err), test.want...)
		})
	}
}
