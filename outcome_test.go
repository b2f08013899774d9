package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAJoinIsTerminalOnlyIfAllItsPartsAre(t *testing.T) {
	terminal, ordinary := reconcile.TerminalError(errors.New("final")), errors.New("passing")
	for name, c := range map[string]struct {
		err     error
		retried bool
	}{
		"one part":               {errors.Join(terminal, ordinary), true},
		"one part, wrapped":      {fmt.Errorf("x: %w", errors.Join(ordinary, errors.Join(terminal))), true},
		"all parts":              {errors.Join(terminal, fmt.Errorf("x: %w", terminal)), false},
		"the whole join":         {reconcile.TerminalError(errors.Join(ordinary, ordinary)), false},
		"one error with two %w ": {fmt.Errorf("%w: %w", terminal, ordinary), false},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { return c.err })}, config{})
				r.widget("a")
				if time.Sleep(time.Minute); len(r.callsOf("a")) > 1 != c.retried {
					r.T.Errorf("%d calls", len(r.callsOf("a")))
				}
			})
		})
	}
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
			r.Gone(w)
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
			r.T.Errorf("the polls came after %d seconds", all)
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
			r.T.Helper()
			if time.Sleep(d); len(r.callsOf("a")) != want {
				r.T.Fatalf("calls: %v, want %d", r.callsOf("a"), want)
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

func TestATeardownByLabelDoesNotWaitForARetryAfter(t *testing.T) {
	off := func(w *widget) bool { return w.Labels["off"] != "" }
	for _, of := range []string{"the object", "a graph", "a step"} {
		t.Run(of, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				var deletes atomic.Int32
				resting := funcs{
					OnCreateOrUpdate: returns(ctrlkit.Done(), &ctrlkit.Failure{Err: errors.New("slow down"), Reason: "Resting", RetryAfter: 24 * time.Hour}),
					OnDelete:         func(context.Context, *request) (ctrlkit.Action, error) { deletes.Add(1); return ctrlkit.Done(), nil },
				}
				cfg := usual()
				switch cfg.TearDownIf = off; of {
				case "the object":
					start(r, resting, cfg)
				case "a graph":
					start(r, r.graph(step{Name: "a", Run: resting}), cfg)
				default:
					start(r, r.graph(step{Name: "a", Run: resting, TearDownIf: off}), usual())
				}
				r.patch(r.reaches(r.widget("a"), "Resting"), `{"metadata":{"labels":{"off":"true"}}}`)
				r.wantCountAfter(time.Minute, &deletes, 1)
			})
		})
	}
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
			r.T.Helper()
			for _, conditionType := range []string{"Ready", "First", "Second"} {
				if c := conditionOf(testenv.Get(r, w), conditionType); c.Status != status {
					r.T.Errorf("%s has %+v", w.Name, c)
				}
			}
		}
		failing.Store(true)
		r.setValue(edited, "new")
		time.Sleep(55 * time.Second)
		want(polled, "True")
		want(edited, "False")
		if r.warning("polled", "Throttled"); testenv.Get(r, polled).Status.Count == 0 {
			r.T.Error("the function's own changes were not saved")
		}
		time.Sleep(2 * time.Minute)
		want(polled, "False")
	})
}

func TestNewErrorTextDoesNotDefeatBackoffAndAnEditDoes(t *testing.T) {
	r := newRig(t)
	const shortest = 50 * time.Millisecond
	cfg := usual()
	cfg.Backoff = ctrlkit.Backoff{Min: shortest, Max: time.Hour}
	cfg.OnError = func(_ context.Context, req *request, _ error, backoff time.Duration) ctrlkit.Action {
		if req.Attempt == 4 {
			return ctrlkit.RequeueAfter(time.Hour)
		}
		return ctrlkit.RequeueAfter(backoff)
	}
	start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if req.Object.Spec.Value == "fixed" {
			return nil
		}
		return fmt.Errorf("request %d failed", req.Attempt)
	})}, cfg)
	w := r.widget("a")
	passes := r.waitPasses("a", 5)
	for i, gap := range gaps(passes) {
		if least := (shortest << i) * 8 / 10; gap < least || attributeOf(passes[i+1], "reconcile.trigger") != "retry" {
			t.Errorf("retry %d came after %s, want at least %s", i+1, gap, least)
		}
	}
	r.setValue(w, "fixed")
	r.ready(w)
	r.wantCalls("a", slices.Repeat([]string{"create"}, 6)...)
}

func TestGivingUpWaitsForAChange(t *testing.T) {
	giveUp := func(context.Context, *request, error, time.Duration) ctrlkit.Action { return ctrlkit.Done() }
	for name, tc := range map[string]struct {
		err error
		cfg config
	}{
		"terminal error": {fmt.Errorf("wrapped: %w", reconcile.TerminalError(errors.New("bad"))), config{}},
		"OnError":        {errors.New("bad"), config{OnError: giveUp}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			tc.cfg.Condition, tc.cfg.Backoff.Max = "Ready", time.Nanosecond
			start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { return tc.err })}, tc.cfg)
			w := r.reaches(r.widget("a"), "Failed")
			if !meta.IsStatusConditionTrue(w.Status.Conditions, "Stalled") {
				t.Errorf("conditions: %+v", w.Status.Conditions)
			}
			r.settle()
			r.wantCalls("a", "create")
			r.setValue(w, "again")
			r.waitPasses("a", 2)
		})
	}
}

func TestAPanicInOnErrorOrTearDownIfIsRetried(t *testing.T) {
	r := newRig(t)
	var fixed atomic.Bool
	cfg := usual()
	cfg.Backoff.Max = 50 * time.Millisecond
	cfg.OnError = func(context.Context, *request, error, time.Duration) ctrlkit.Action { panic("in OnError") }
	cfg.TearDownIf = func(*widget) bool {
		if !fixed.Load() {
			panic("in TearDownIf")
		}
		return false
	}
	start(r, funcs{}, cfg)
	w := r.reaches(r.widget("a"), "Failed")
	r.wantContains(readiness(w).Message, "panic: in TearDownIf")
	r.wantCalls("a")
	fixed.Store(true)
	r.ready(w)
}
