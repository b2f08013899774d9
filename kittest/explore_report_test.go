package kittest_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// reportOn returns what go test prints of a trial, which a process of its own explores. There, it ends the test.
func reportOn(t *testing.T, newTrial func() kittest.Trial, faults string, flags ...string) (output string, passed bool) {
	t.Helper()
	if os.Getenv(inSubprocess) != "" {
		kittest.Explore(t, options, newTrial)
		t.SkipNow()
	}
	output, state := subprocess(t, "^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$/"+faults, append([]string{"-test.v=false"}, flags...)...)
	return output, state.Success()
}

var fiveNames = strings.Fields("c1 c2 c3 c4 c5")

// echo copies the Widget's value into a ConfigMap.
func echo(ctx context.Context, c client.Client, w *testapi.Widget, name string) error {
	child := configMap(w.Namespace, name)
	_, err := controllerutil.CreateOrUpdate(ctx, c, child, func() error {
		child.Data = map[string]string{"value": w.Spec.Value}
		return nil
	})
	return err
}

// recorder keeps five ConfigMaps, once for each generation. The faulty one records the generation before its work.
func recorder(faulty bool) operator {
	return watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if w.Status.ObservedGeneration == w.Generation {
			return nil
		}
		w.Status.ObservedGeneration = w.Generation
		if faulty {
			if err := c.Status().Update(ctx, w); err != nil {
				return err
			}
		}
		for _, name := range fiveNames {
			if err := echo(ctx, c, w, name); err != nil {
				return err
			}
		}
		return c.Status().Update(ctx, w)
	})
}

func TestAnEditThatOneRefusedWriteLosesIsFound(t *testing.T) {
	t.Parallel()
	wantCaught(t, trialOf(recorder(true), createWidget, editWidget), "^step2_refused_update_configmaps_default_c5", "data.value\n    clean run: large\n    this run:  small",
		"what led there:\n  - step 2\n      update widgets/status default/a: 200\n")
	wantSurvived(t, trialOf(recorder(false), createWidget, editWidget), "^step2_refused")
}

func TestOneBugIsOneCause(t *testing.T) {
	t.Parallel()
	dropsErrors := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		for _, name := range fiveNames {
			_ = echo(ctx, c, w, name)
		}
		return nil
	})
	// It drops the error for one ConfigMap, and does not watch its Secret.
	twoBugs := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		_ = echo(ctx, c, w, "a")
		return createOnce(ctx, c, &corev1.Secret{ObjectMeta: namedA})
	})
	// Each of two ConfigMaps is written only by the pass that made a Secret.
	twoWindows := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		for _, name := range []string{"first", "second"} {
			err := c.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: name}})
			if err == nil {
				err = echo(ctx, c, w, name)
			}
			if client.IgnoreAlreadyExists(err) != nil {
				return err
			}
		}
		return nil
	})
	for name, test := range map[string]struct {
		op     operator
		faults string
		want   []string
	}{
		"recorded too early": {recorder(true), "^step._(refused|reply|crash|downtime)", []string{"cause 1 of 1,", "the faults that reach it: crash-after", "in other runs it harms: ConfigMap"}},
		"errors are dropped": {dropsErrors, "^step._refused", []string{"cause 1 of 1, behind 10 of"}},
		"nothing is watched": {dropsErrors, "^step._deleted", []string{"cause 1 of 1, behind 5 of"}},
		"two bugs":           {twoBugs, "^step._(refused|deleted_Secret)", []string{"cause 2 of 2,"}},
		"two windows":        {twoWindows, "^step1_(refused|crash)", []string{"cause 2 of 2,"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, _ := reportOn(t, trialOf(test.op, createWidget, editWidget), test.faults)
			expect.Contains(t, output, test.want...)
		})
	}
}

// numbering stores the IDs that a provider picks, which gives one for every request.
func numbering(pick func(request int) string) func() kittest.Trial {
	return func() kittest.Trial {
		requests := 0
		return kittest.Trial{Steps: []step{createWidget}, Operator: wary(wokenBy(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
			if w.Status.ExternalID != "" {
				return nil
			}
			requests++
			w.Status.ExternalID = pick(requests)
			return c.Status().Update(ctx, w)
		}))}
	}
}

func TestAnIDThatAProviderPicksIsNoAlarmOrGetsOneLineOfAdvice(t *testing.T) {
	t.Parallel()
	const advice = "if a provider picks status.externalID, let its fake pick at random, or remove the field in Trial.Normalize"
	output, _ := reportOn(t, numbering(func(n int) string { return fmt.Sprint("vol-", n) }), "")
	if expect.Contains(t, output, "cause 1 of 1,"); strings.Count(output, advice) != 1 {
		t.Errorf("want the advice once:\n%s", output)
	}
	wantSurvived(t, numbering(func(int) string { return "vol-" + rand.String(8) }), "")

	// A value that has merely stayed as it was is a lost edit, however much it looks like an ID.
	story := trialOf(recorder(true), kittest.Apply(widgetYAML("value: v1")), kittest.Patch(widgetYAML("value: v2")))
	if v := wantCaught(t, story, "^step2_refused_update_configmaps"); strings.Contains(v.Report, "provider") {
		t.Errorf("advice for a lost edit:\n%s", v.Report)
	}
}

func TestAPatternThatMatchesNoFaultFails(t *testing.T) {
	t.Parallel()
	sound := trialOf(eachWidget(markReady), createWidget)
	for pattern, want := range map[string]bool{"^step7_": false, "^after_step1_refused/^step7_": false, "^step1_downtime$": true, "^clean-run$": true} {
		if output, passed := reportOn(t, sound, pattern); passed != want || strings.Contains(output, "leave no fault to try") == want {
			t.Errorf("%s: passed is %v:\n%s", pattern, passed, output)
		}
	}
}

func TestABudgetEndsATrialThatThenPassesAndSaysWhatWasLeft(t *testing.T) {
	t.Parallel()
	output, passed := reportOn(t, func() kittest.Trial {
		return kittest.Trial{Operator: eachWidget(markReady), Steps: []step{createWidget, editWidget}, Budget: time.Nanosecond}
	}, "", "-test.v")
	expect.Contains(t, output, "of 1 faults, 1 were survived", "not tried, since the Budget was spent: 17 more faults, and the second faults after 4\n",
		"by step: step 1 (", "stale-restart (2)", "the clean run reached:", "Widget.test.ctrlkit.dev default/a is present, Ready=True")
	if !passed {
		t.Errorf("it failed:\n%s", output)
	}
	_, err := kittest.Verdicts(t, options, func() kittest.Trial {
		return kittest.Trial{Operator: eachWidget(markReady), Steps: []step{createWidget}, Budget: -time.Second}
	})
	expect.Error(t, err, "Trial.Budget is -1s")
}

func TestTheDeadlineFailsATrialAsIncompleteWithWhatItHasFound(t *testing.T) {
	t.Parallel()
	var found atomic.Bool
	// A refusal shows the bug. Every run after that hangs until it is given up.
	output, passed := reportOn(t, func() kittest.Trial {
		if found.Load() {
			var never sync.Mutex
			never.Lock()
			never.Lock()
		}
		return kittest.Trial{Steps: []step{createWidget}, Operator: watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
			if apierrors.IsInternalError(makeConfigMap(ctx, c, w)) {
				found.Store(true)
			}
			return nil
		})}
	}, "^step1_(refused|crash-before|stale)", "-test.timeout=15s")
	live, summary, _ := strings.Cut(output, "--- FAIL")
	expect.Contains(t, live, "kittest: found a failure: ConfigMap default/a is absent", "run it alone")
	expect.Contains(t, summary, "cause 1 of 1", "not tried, since the test's deadline was near: ", "kittest: incomplete")
	if passed || strings.Contains(output, "panic: test timed out") {
		t.Errorf("want an ordinary failure:\n%s", output)
	}
}

func TestClientGoIsSilentInARunAndOnlyThere(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		klog.Error("from outside")
	}
	output, passed := reportOn(t, trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		klog.Error("from a pass")
		return makeConfigMap(ctx, c, w)
	}), createWidget), "^step1_(crash|watch|stale)")
	if lines := strings.Split(strings.TrimSpace(output), "\n"); !passed || len(lines) != 2 || !strings.HasSuffix(lines[0], "from outside") {
		t.Errorf("want one line from klog, and PASS:\n%s", output)
	}
}

func TestAFlawOfTheCleanRunIsACause(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		op   operator
		want []string
	}{
		"faults are still tried": {finisher(true), []string{"of 1 faults, 1 were survived", "for an owner that has gone", "/^clean-run$'"}},
		"no fault is tried":      {refusing("small", true), []string{"no fault was tried", "fault: none", "    every pass for Widget default/a fails"}},
	} {
		t.Run(name, func(t *testing.T) {
			output, passed := reportOn(t, trialOf(test.op, createWidget, deleteWidget), "^(clean-run|step1_downtime)$")
			if expect.Contains(t, output, test.want...); passed {
				t.Error("it passed")
			}
		})
	}
}
