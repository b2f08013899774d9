package dag_test

import (
	"context"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func setsValue(value string, delay time.Duration) funcs {
	return edits(func(s *testapi.WidgetStatus) { time.Sleep(delay); s.Value = value })
}

func TestIndependentStepsThatDisagreeFailAlikeInEitherOrder(t *testing.T) {
	for _, delays := range [][2]time.Duration{{1, 2}, {2, 1}} {
		synctest.Test(t, func(t *testing.T) {
			graph := graphOf(t,
				step{Name: "a", Run: setsValue("secret-a", delays[0]), Condition: "A"},
				step{Name: "b", Run: setsValue("secret-b", delays[1]), Condition: "B"},
				step{Name: "join", After: after("a", "b"), Run: nothing, Condition: "Join"},
				step{Name: "free", Run: edits(func(s *testapi.WidgetStatus) { s.Note = "lands" })},
			)
			req := literal()
			req.Object.Status.Value = "stored"
			for range 2 {
				_, err := graph.CreateOrUpdate(t.Context(), req)
				const want = `steps "a" and "b" set status.value differently: put one after the other, or give each its own field`
				if err == nil || err.Error() != want {
					t.Errorf("got %v", err)
				}
				if s := req.Object.Status; s.Value != "stored" || s.Note != "lands" {
					t.Errorf("status is %+v", s)
				}
				wantConditions(t, req.Object, map[string]string{"A": "False/Failed", "B": "False/Failed", "Join": "False/Pending"})
			}
		})
	}
}

func TestStepsThatAgreeOrAreOrderedDoNotClash(t *testing.T) {
	req := literal()
	mustFinish(t, graphOf(t,
		step{Name: "a", Run: setsValue("1", 0)},
		step{Name: "b", Run: setsValue("1", 0)},
		step{Name: "between", After: after("a", "b"), Run: nothing},
		step{Name: "c", After: after("between"), Run: setsValue("2", 0)},
	), req)
	if req.Object.Status.Value != "2" {
		t.Errorf("status is %+v", req.Object.Status)
	}
}

func TestAFieldClashesWithOneBeneathIt(t *testing.T) {
	type object = *unstructured.Unstructured
	sets := func(value any, delay time.Duration) ctrlkit.Funcs[object] {
		return ctrlkit.Funcs[object]{OnCreateOrUpdate: func(_ context.Context, req *ctrlkit.Request[object]) (ctrlkit.Action, error) {
			time.Sleep(delay)
			req.Object.Object["status"] = map[string]any{"x": value}
			return ctrlkit.Done(), nil
		}}
	}
	for _, delay := range []time.Duration{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			graph, err := dag.New([]dag.Step[object]{{Name: "a", Run: sets(1, delay)}, {Name: "b", Run: sets(map[string]int{"y": 1}, 2)}})
			if err != nil {
				t.Fatal(err)
			}
			req := &ctrlkit.Request[object]{Object: &unstructured.Unstructured{Object: map[string]any{"kind": "Thing"}}}
			_, err = graph.CreateOrUpdate(t.Context(), req)
			expect.Error(t, err, `steps "a" and "b" set status.x`)
			if got := req.Object.Object["status"]; got != nil {
				t.Errorf("status is %v", got)
			}
		})
	}
}

func TestChangesOutsideTheStatusStayInTheStep(t *testing.T) {
	req := literal()
	mustFinish(t, graphOf(t,
		step{Name: "a", Run: both(func(_ context.Context, req *request) (ctrlkit.Action, error) {
			req.Object.Spec.Value = "changed"
			return ctrlkit.Done(), nil
		})},
		step{Name: "b", After: after("a"), Run: both(func(_ context.Context, req *request) (ctrlkit.Action, error) {
			req.Object.Status.Note = req.Object.Spec.Value
			return ctrlkit.Done(), nil
		})},
	), req)
	if want := literal().Object; !reflect.DeepEqual(req.Object, want) {
		t.Errorf("got %+v", req.Object)
	}
}

func TestTearDownIfSeesTheStatusOfEarlierSteps(t *testing.T) {
	req := literal()
	mustFinish(t, graphOf(t,
		step{Name: "decide", Run: setsValue("on", 0)},
		step{Name: "feature", After: after("decide"), Run: nothing, Condition: "Feature",
			TearDownIf: func(w *widget) bool { return w.Status.Value != "on" }},
	), req)
	wantConditions(t, req.Object, map[string]string{"Feature": "True/Reconciled"})
}

func TestEachSaveHoldsAllThatIsWantedSoFar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saved []testapi.WidgetStatus
		req := literal()
		link.SetSaver(req, func(_ context.Context, obj client.Object) error {
			before := saved
			time.Sleep(time.Minute) // a second save at this time would be lost
			saved = append(before, obj.(*widget).Status)
			return nil
		})
		saves := func(delay time.Duration, edit func(*testapi.WidgetStatus)) funcs {
			return both(func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				time.Sleep(delay)
				edit(&req.Object.Status)
				err := req.SaveStatus(ctx)
				req.Object.Status.Count = 9
				time.Sleep(time.Hour)
				return ctrlkit.Done(), err
			})
		}
		mustFinish(t, graphOf(t,
			step{Name: "finished", Run: setsValue("v", 0)},
			step{Name: "a", Run: saves(1, func(s *testapi.WidgetStatus) { s.ExternalID = "id" })},
			step{Name: "nested", Run: graphOf(t, step{Name: "b", Run: saves(2, func(s *testapi.WidgetStatus) { s.Note = "n" })})},
		), req)
		want := []testapi.WidgetStatus{{Value: "v", ExternalID: "id"}, {Value: "v", ExternalID: "id", Note: "n"}}
		if !reflect.DeepEqual(saved, want) {
			t.Errorf("saved %+v, want %+v", saved, want)
		}
		if want[1].Count = 9; !reflect.DeepEqual(req.Object.Status, want[1]) {
			t.Errorf("ended with %+v", req.Object.Status)
		}
	})
}

func TestAClashNeverUndoesWhatWasSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		req := literal()
		link.SetSaver(req, func(context.Context, client.Object) error { return nil })
		_, err := graphOf(t,
			step{Name: "a", Run: both(func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				req.Object.Status.Value = "saved"
				return ctrlkit.Done(), req.SaveStatus(ctx)
			})},
			step{Name: "b", Run: setsValue("other", time.Second)},
		).CreateOrUpdate(t.Context(), req)
		expect.Error(t, err, `"a" and "b"`)
		if req.Object.Status.Value != "saved" {
			t.Errorf("status is %+v", req.Object.Status)
		}
	})
}

func TestTearDownIfIsAskedOnlyOnceTheStepsBeforeItHaveFinished(t *testing.T) {
	for name, first := range map[string]funcs{"pending": returns(ctrlkit.Pending("soon", 0), nil), "failed": returns(ctrlkit.Done(), errBoom)} {
		req := literal()
		_, _ = graphOf(t,
			step{Name: "decide", Run: first},
			step{Name: "feature", After: after("decide"), Run: nothing, Condition: "Feature", TearDownIf: func(*widget) bool {
				t.Errorf("it was asked after a step that is %s", name)
				return true
			}},
		).CreateOrUpdate(t.Context(), req)
		wantConditions(t, req.Object, map[string]string{"Feature": "False/Pending"})
	}
}
