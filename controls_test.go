package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
)

// These tests are about reasons, failures that say more, pausing and WakeIf.

func returns(action ctrlkit.Action, err error) func(context.Context, *request) (ctrlkit.Action, error) {
	return func(context.Context, *request) (ctrlkit.Action, error) { return action, err }
}

func conditionOf(w *widget, conditionType string) metav1.Condition {
	if c := meta.FindStatusCondition(w.Status.Conditions, conditionType); c != nil {
		return *c
	}
	return metav1.Condition{}
}

func (r *rig) graph(steps ...dag.Step[*widget]) ctrlkit.Reconciler[*widget] {
	g, err := dag.New(steps)
	r.must(err)
	return g
}

func TestAReasonAndAMessageReachTheConditionsAndChangeNothingElse(t *testing.T) {
	failure := fmt.Errorf("wrapped: %w", &ctrlkit.Failure{Err: errors.New("no room"), Reason: "QuotaExceeded"})
	for name, c := range map[string]struct {
		action      ctrlkit.Action
		err         error
		own, inStep string
	}{
		"done":           {ctrlkit.Done().WithReason("Available").WithMessage("up"), nil, "True Available up", "True Reconciled "},
		"polled":         {ctrlkit.Poll(time.Hour).WithReason("Available"), nil, "True Available ", "True Available "},
		"pending":        {ctrlkit.Pending("soon", 0).WithReason("Booting"), nil, "False Booting soon", "False Booting step: soon"},
		"failed":         {ctrlkit.Done(), failure, "False QuotaExceeded wrapped: no room", `False QuotaExceeded step "step": wrapped: no room`},
		"invalid reason": {ctrlkit.Pending("soon", 0).WithReason("two words"), nil, "False Pending soon", "False Pending step: soon"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			inner := funcs{OnCreateOrUpdate: returns(c.action, c.err), OnDelete: returns(ctrlkit.Done().WithReason("Gone"), nil)}
			start(r, inner, usual())
			start(r, r.graph(dag.Step[*widget]{Name: "step", Run: inner, Condition: "Step"}), config{Finalizer: foreign, Condition: "Graph"})
			w := r.waitFor(r.widget("a"), func(w *widget) bool { return readiness(w).Reason != "" && conditionOf(w, "Graph").Reason != "" })
			for conditionType, want := range map[string]string{"Ready": c.own, "Step": c.own, "Graph": c.inStep} {
				if c := conditionOf(w, conditionType); fmt.Sprint(c.Status, " ", c.Reason, " ", c.Message) != want {
					t.Errorf("got %+v, want %s", c, want)
				}
			}
			if c.err != nil {
				r.warning("a", "QuotaExceeded")
			}
			r.remove(w)
			r.gone(w)
		})
	}
}

func TestMergeKeepsTheReasonOfWhatIsPending(t *testing.T) {
	done, pending := ctrlkit.Done().WithReason("A").WithMessage("a"), ctrlkit.Pending("b", time.Second).WithReason("B")
	for got, want := range map[ctrlkit.Action]ctrlkit.Action{
		ctrlkit.Merge(done, pending, ctrlkit.Pending("", time.Hour).WithReason("C")): pending,
		ctrlkit.Merge(ctrlkit.Done(), done, ctrlkit.Done().WithReason("C")):          done,
	} {
		if got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAReasonThatTheCRDRefusesGivesWay(t *testing.T) {
	r := newSharedRig(t, func(s *jsonSchema) {
		s.Items.Schema.Properties["reason"] = jsonSchema{Type: "string", Pattern: "^Reconciled$"}
	})
	r.run(ctrlkit.Config[*shared]{Condition: "Ready"}, func(context.Context, *ctrlkit.Request[*shared]) (ctrlkit.Action, error) {
		return ctrlkit.Done().WithReason("Available"), nil
	})
	r.wantContains(r.awaitStatus("Reconciled"), `"status":"True"`, `],"observedGeneration":1`)
}

func TestPollsSpreadOut(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var mu sync.Mutex
		var polls []time.Time
		poll := ctrlkit.Poll(5 * time.Minute)
		start(r, funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
			mu.Lock()
			defer mu.Unlock()
			polls = append(polls, time.Now())
			return poll, nil
		}}, config{Manager: func(o *manager.Options) { o.Cache.SyncPeriod = new(time.Duration(0)) }}) // a resync is a pass too
		r.widget("a")
		time.Sleep(200 * 330 * time.Second)
		mu.Lock()
		defer mu.Unlock()
		seconds := sets.New[time.Duration]()
		for i := range 200 {
			seconds.Insert(polls[i+1].Sub(polls[i]).Truncate(time.Second) / time.Second)
		}
		if all := sets.List(seconds); len(all) < 30 || all[0] < 270 || all[len(all)-1] > 330 {
			r.t.Errorf("the polls came after %d seconds", all)
		}
	})
}

func TestRetryAfterIsAFloorThatOnlyAnEditCutsShort(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		rest := func(d time.Duration) error { return &ctrlkit.Failure{Err: errors.New("slow down"), RetryAfter: d} }
		banned := returns(ctrlkit.Done(), errors.Join(rest(time.Minute), rest(100*time.Hour)))
		cfg := usual()
		cfg.OnError = func(context.Context, *request, error, time.Duration) ctrlkit.Action {
			return ctrlkit.RequeueAfter(0).WithReason("Resting")
		}
		start(r, funcs{OnCreateOrUpdate: banned, OnDelete: banned}, cfg)
		w := r.reaches(r.widget("a"), "Resting")
		wantCallsAfter := func(d time.Duration, want int) {
			r.t.Helper()
			if time.Sleep(d); len(r.callsOf("a")) != want {
				r.t.Fatalf("calls: %v, want %d", r.callsOf("a"), want)
			}
		}
		r.patchStatusAs("peer", "a", `{"note":"x"}`)
		r.patch(w, `{"metadata":{"labels":{"a":"b"}}}`)
		wantCallsAfter(23*time.Hour, 1)
		wantCallsAfter(2*time.Hour, 2)
		r.patch(w, `{"metadata":{"annotations":{"a":"b"}}}`)
		wantCallsAfter(time.Second, 3)
		r.setValue(w, "edited")
		wantCallsAfter(time.Second, 4)
		r.remove(w)
		wantCallsAfter(time.Hour, 5)
	})
}

func TestATransientFailureLeavesReadyAloneForAWhile(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var failing atomic.Bool
		flaky := funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			if req.Object.Status.Count = int32(req.Attempt); failing.Load() {
				return ctrlkit.Done(), &ctrlkit.Failure{Err: errors.New("429"), Reason: "Throttled", Transient: true}
			}
			return ctrlkit.RequeueAfter(time.Second), nil
		}}
		cfg := usual()
		cfg.Backoff.Max = time.Minute
		start(r, r.graph(
			dag.Step[*widget]{Name: "first", Run: flaky, Condition: "First"},
			dag.Step[*widget]{Name: "second", After: []string{"first"}, Run: funcs{}, Condition: "Second"},
		), cfg)
		polled, edited := r.ready(r.widget("polled")), r.ready(r.widget("edited"))
		want := func(w *widget, status metav1.ConditionStatus) {
			r.t.Helper()
			for _, conditionType := range []string{"Ready", "First", "Second"} {
				if c := conditionOf(get(r, w), conditionType); c.Status != status {
					r.t.Errorf("%s has %+v", w.Name, c)
				}
			}
		}
		failing.Store(true)
		r.setValue(edited, "new")
		time.Sleep(55 * time.Second)
		want(polled, "True")
		want(edited, "False")
		if r.warning("polled", "Throttled"); get(r, polled).Status.Count == 0 {
			r.t.Error("the function's own changes were not saved")
		}
		time.Sleep(2 * time.Minute)
		want(polled, "False")
	})
}

func TestAPausedObjectGetsNoCallAndKeepsItsFinalizer(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Name, cfg.PauseIf = r.namespace, func(w *widget) bool { return w.Spec.Value == "paused" }
	start(r, funcs{}, cfg)
	isPaused := func(part string) func(*widget) bool {
		return func(w *widget) bool {
			c := conditionOf(w, "Paused")
			return c.Status == "True" && strings.Contains(c.Message, part)
		}
	}
	born := create(r, &widget{ObjectMeta: r.meta("born-paused"), Spec: specOf("paused")})
	r.wantFinalizers(r.waitFor(born, isPaused("")))
	r.wantCalls("born-paused")

	w := r.ready(r.widget("a"))
	r.setValue(w, "paused")
	if paused := r.waitFor(w, isPaused("")); readiness(paused) != readiness(w) || paused.Status.ObservedGeneration != w.Generation {
		t.Errorf("the outcome has changed: %+v", paused.Status)
	}
	r.setValue(w, "resumed")
	if resumed := r.ready(w); conditionOf(resumed, "Paused").Type != "" {
		t.Errorf("it still shows as paused: %+v", resumed.Status)
	}
	r.setValue(w, "paused")
	r.remove(w)
	r.waitFor(w, isPaused("holds up its deletion"))
	r.warning("a", "Paused")
	r.waitSeries(map[string]float64{"ctrlkit_finalizer_waiting_objects": 1})
	r.wantCalls("a", "create", "create")
	r.setValue(w, "resumed")
	r.gone(w)
}

func TestWakeIfCannotSuppressWhatTheLifecycleNeeds(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.WakeIf = func(before, after *widget) bool { return before.Spec.Size != after.Spec.Size }
	cfg.PauseIf = func(w *widget) bool { return w.Spec.Value == "paused" }
	cfg.TearDownIf = func(w *widget) bool { return w.Spec.Value == "off" }
	start(r, funcs{}, cfg)
	w := r.ready(r.widget("a"))
	r.setValue(w, "ignored")
	r.settle()
	r.wantCalls("a", "create")
	r.patch(w, `{"spec":{"size":2}}`)
	r.ready(w)

	r.forceOff(w)
	waitHolds(r, w, ours)
	r.setValue(w, "paused")
	r.waitFor(w, func(w *widget) bool { return conditionOf(w, "Paused").Status == "True" })
	r.setValue(w, "off")
	waitHolds(r, w)
	r.setValue(w, "on")
	r.remove(r.ready(w))
	r.gone(w)
}

func TestAPanicInAQuestionReleasesNothing(t *testing.T) {
	for name, edit := range map[string]func(*config, func(*widget)){
		"PauseIf": func(cfg *config, ask func(*widget)) { cfg.PauseIf = func(w *widget) bool { ask(w); return false } },
		"WakeIf": func(cfg *config, ask func(*widget)) {
			cfg.WakeIf = func(_, w *widget) bool { ask(w); return false }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, cfg := newRig(t), usual()
			edit(&cfg, func(w *widget) {
				if w.Spec.Value == "panic" {
					panic("in " + name)
				}
			})
			start(r, funcs{}, cfg)
			w := r.ready(r.widget("a"))
			r.setValue(w, "panic")
			if name == "WakeIf" {
				r.wantFinalizers(r.ready(w), ours) // the update counts
				return
			}
			r.remove(w)
			r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, "panic: in PauseIf")
			r.wantCalls("a", "create")
		})
	}
}
