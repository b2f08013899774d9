package dag_test

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

var (
	errBoom     = errors.New("boom")
	anyTerminal = reconcile.TerminalError(nil)
)

func TestNewNamesEveryMistake(t *testing.T) {
	var nilGraph *dag.Graph[*widget]
	inner := graphOf(t, step{Name: "x", Run: nothing, Condition: "Same"})
	for name, test := range map[string]struct {
		steps []step
		want  []string
	}{
		"duplicate":     {[]step{{Name: "a", Run: nothing}, {Name: "a", Run: nothing}}, []string{`duplicate step "a"`}},
		"no name":       {[]step{{Run: nothing}}, []string{"index 0 has no Name"}},
		"nil pointer":   {[]step{{Name: "a", Run: nilGraph}}, []string{`"a" has a nil Run`}},
		"two at once":   {[]step{{Name: "a", After: after("b")}}, []string{`"a" has a nil Run`, `"a" comes after unknown step "b"`}},
		"after itself":  {[]step{{Name: "a", After: after("a"), Run: nothing}}, []string{"cycle a -> a,"}},
		"bad condition": {[]step{{Name: "a", Run: nothing, Condition: "not ready"}}, []string{`invalid Condition "not ready"`}},
		"one condition": {[]step{{Name: "a", Run: inner}, {Name: "b", Run: nothing, Condition: "Same"}}, []string{`"a" and "b" both keep the condition "Same"`}},
		"cycle": {[]step{
			{Name: "outside", After: after("a"), Run: nothing},
			{Name: "a", After: after("leaf", "b"), Run: nothing},
			{Name: "b", After: after("c"), Run: nothing},
			{Name: "c", After: after("a"), Run: nothing},
			{Name: "leaf", Run: nothing},
		}, []string{"cycle a -> b -> c -> a,"}},
	} {
		t.Run(name, func(t *testing.T) {
			graph, err := dag.New(test.steps)
			if graph != nil {
				t.Error("got a graph")
			}
			expect.Error(t, err, test.want...)
		})
	}
}

func TestAnEmptyGraphIsDone(t *testing.T) { mustFinish(t, graphOf(t), literal()) }

func TestAStepWaitsForItsOwnDependenciesOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		takes := func(d time.Duration) funcs { return edits(func(*testapi.WidgetStatus) { time.Sleep(d) }) }
		graph := graphOf(t,
			step{Name: "slow", Run: takes(10 * time.Minute)},
			step{Name: "after slow", After: after("slow"), Run: takes(time.Minute)},
			step{Name: "quick", Run: takes(time.Minute)},
			step{Name: "after quick", After: after("quick", "quick"), Run: takes(10 * time.Minute)},
		)
		for _, path := range []func(context.Context, *request) (ctrlkit.Action, error){graph.CreateOrUpdate, graph.Delete} {
			start := time.Now()
			if _, err := path(t.Context(), literal()); err != nil || time.Since(start) != 11*time.Minute {
				t.Errorf("took %v, %v; want 11m, where stages would take 20m", time.Since(start), err)
			}
		}
	})
}

func TestActionsKeepTheirTiming(t *testing.T) {
	untimed := ctrlkit.Pending("", 0)
	for _, test := range []struct{ step, live, deleting ctrlkit.Action }{
		{ctrlkit.Done(), ctrlkit.Done(), ctrlkit.Done()},
		{ctrlkit.RequeueAfter(time.Hour), ctrlkit.RequeueAfter(time.Hour), ctrlkit.Pending("a: not deleted yet", time.Hour)},
		{ctrlkit.RequeueAfter(0), ctrlkit.RequeueAfter(0), ctrlkit.Pending("a: not deleted yet", -1)},
		{untimed, ctrlkit.Pending("a: pending", 0), ctrlkit.Pending("a: pending", 0)},
		{ctrlkit.Pending("x", time.Hour), ctrlkit.Pending("a: x", time.Hour), ctrlkit.Pending("a: x", time.Hour)},
		{
			ctrlkit.Merge(ctrlkit.Pending("x", 0), ctrlkit.RequeueAfter(time.Hour)),
			ctrlkit.Merge(ctrlkit.Pending("a: x", time.Hour), untimed),
			ctrlkit.Merge(ctrlkit.Pending("a: x", time.Hour), untimed),
		},
	} {
		graph := graphOf(t, step{Name: "a", Run: returns(test.step, nil)})
		if got, _ := graph.CreateOrUpdate(t.Context(), literal()); got != test.live {
			t.Errorf("CreateOrUpdate of %+v is %+v, want %+v", test.step, got, test.live)
		}
		if got, _ := graph.Delete(t.Context(), literal()); got != test.deleting {
			t.Errorf("Delete of %+v is %+v, want %+v", test.step, got, test.deleting)
		}
	}
}

func TestErrorsAreTerminalOnlyIfAllAre(t *testing.T) {
	cause := &fs.PathError{Op: "open", Path: "f", Err: fs.ErrNotExist}
	terminal := returns(ctrlkit.Done(), reconcile.TerminalError(cause))
	for name, test := range map[string]struct {
		other step
		want  bool
	}{
		"both":             {step{Run: terminal}, true},
		"beside success":   {step{Run: nothing}, true},
		"beside an error":  {step{Run: returns(ctrlkit.Done(), errBoom)}, false},
		"beside a panic":   {step{Run: edits(func(*testapi.WidgetStatus) { panic(anyTerminal) })}, false},
		"from a tear-down": {step{Run: terminal, TearDownIf: always}, false},
	} {
		t.Run(name, func(t *testing.T) {
			test.other.Name = "b"
			inner := graphOf(t, step{Name: "a", Run: terminal}, test.other)
			_, err := graphOf(t, step{Name: "outer", Run: inner}).CreateOrUpdate(t.Context(), literal())
			if errors.Is(err, anyTerminal) != test.want {
				t.Errorf("terminal is not %v: %v", test.want, err)
			}
			if found, _ := errors.AsType[*fs.PathError](err); found != cause || !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("the cause is lost: %v", err)
			}
			expect.Error(t, err, `step "outer": step "a": `)
		})
	}
}

func TestAStepThatEndsAbruptlyFailsAlone(t *testing.T) {
	for name, broken := range map[string]step{
		"exit":       {Run: edits(func(*testapi.WidgetStatus) { runtime.Goexit() })},
		"TearDownIf": {Run: nothing, TearDownIf: func(*widget) bool { panic("boom") }},
		"nil object": {Run: both(func(_ context.Context, req *request) (ctrlkit.Action, error) {
			req.Object = nil
			return ctrlkit.Done(), nil
		})},
	} {
		t.Run(name, func(t *testing.T) {
			broken.Name, broken.Condition = "broken", "Broken"
			req := literal()
			_, err := graphOf(t, broken,
				step{Name: "next", After: after("broken"), Run: nothing, Condition: "Next"},
				step{Name: "free", Run: nothing, Condition: "Free"},
			).CreateOrUpdate(t.Context(), req)
			expect.Error(t, err, `step "broken"`)
			wantConditions(t, req.Object, map[string]string{"Broken": "False/Failed", "Next": "False/Pending", "Free": "True/Reconciled"})
		})
	}
}

func TestNoStepStartsAfterTheContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	req := literal()
	_, err := graphOf(t,
		step{Name: "a", Run: edits(func(s *testapi.WidgetStatus) { s.ExternalID = "kept"; cancel() })},
		step{Name: "b", After: after("a"), Run: graphOf(t, step{Name: "c", Run: nothing, Condition: "Inner"})},
	).CreateOrUpdate(ctx, req)
	if !errors.Is(err, context.Canceled) || req.Object.Status.ExternalID != "kept" {
		t.Errorf("got %v and %+v", err, req.Object.Status)
	}
	wantConditions(t, req.Object, map[string]string{"Inner": "False/Failed"})
}

func TestConditionsAreNeverStale(t *testing.T) {
	var first, last funcs
	var off bool
	graph := graphOf(t,
		step{Name: "first", Run: &first, Condition: "First"},
		step{Name: "nested", After: after("first"), Condition: "Nested", TearDownIf: func(*widget) bool { return off },
			Run: graphOf(t, step{Name: "inner", Run: nothing, Condition: "Inner"})},
		step{Name: "last", After: after("nested"), Run: &last, Condition: "Last"},
	)
	const ready, held, deleting, deleted = "True/Reconciled", "False/Pending", "False/Deleting", "False/Deleted"
	pending, failing := returns(ctrlkit.Pending("soon", 0), nil), returns(ctrlkit.Done(), errBoom)
	for name, test := range map[string]struct {
		first, last funcs
		off, delete bool
		want        [3]string
	}{
		"pending":        {first: pending, want: [3]string{held, held, held}},
		"failed":         {first: failing, want: [3]string{"False/Failed", held, held}},
		"tearing down":   {off: true, last: pending, want: [3]string{ready, deleting, deleting}},
		"torn down":      {off: true, want: [3]string{ready, "", ""}},
		"Delete failing": {delete: true, last: failing, want: [3]string{deleting, deleting, "False/DeleteFailed"}},
		"deleted":        {delete: true, want: [3]string{deleted, deleted, deleted}},
	} {
		t.Run(name, func(t *testing.T) {
			req := literal()
			first, last, off = nothing, nothing, false
			mustFinish(t, graph, req)
			wantConditions(t, req.Object, map[string]string{"First": ready, "Nested": ready, "Inner": ready, "Last": ready})
			first, last, off = test.first, test.last, test.off
			req.Object.Generation++
			path := graph.CreateOrUpdate
			if test.delete {
				path = graph.Delete
			}
			_, _ = path(t.Context(), req)
			wantConditions(t, req.Object, map[string]string{"First": test.want[0], "Nested": test.want[1], "Inner": test.want[1], "Last": test.want[2]})
		})
	}
}

func TestATypeWithoutConditionsIsRefusedButCanBeDeleted(t *testing.T) {
	graph, err := dag.New([]dag.Step[*corev1.ConfigMap]{{Name: "a", Run: ctrlkit.Funcs[*corev1.ConfigMap]{}, Condition: "A"}})
	if err != nil {
		t.Fatal(err)
	}
	req := &ctrlkit.Request[*corev1.ConfigMap]{Object: &corev1.ConfigMap{}}
	_, err = graph.CreateOrUpdate(t.Context(), req)
	expect.Error(t, err, `cannot hold the condition "A"`)
	if action, err := graph.Delete(t.Context(), req); err != nil || action != ctrlkit.Done() {
		t.Errorf("Delete: %+v, %v", action, err)
	}
}

func TestMermaidEscapesNamesAndNestsGraphs(t *testing.T) {
	inner := graphOf(t, step{Name: "end", Run: nothing}, step{Name: "y", After: after("end"), Run: nothing})
	got := graphOf(t, step{Name: "in", After: after(`a "b" <c>`), Run: inner}, step{Name: `a "b" <c>`, Run: nothing}).Mermaid()
	const want = `flowchart TD
  s0["a #34;b#34; #60;c#62;"]
  subgraph s1["in"]
    s1_0["end"]
    s1_1["y"]
    s1_0 --> s1_1
  end
  s0 --> s1
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
