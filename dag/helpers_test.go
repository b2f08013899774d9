package dag_test

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	widget  = testapi.Widget
	request = ctrlkit.Request[*widget]
	step    = dag.Step[*widget]
	funcs   = ctrlkit.Funcs[*widget]
)

var nothing funcs

func always(*widget) bool { return true }

func after(names ...string) []string { return names }

func literal() *request {
	return &request{Object: &widget{ObjectMeta: metav1.ObjectMeta{Name: "w", Generation: 3}}}
}

func graphOf(t testing.TB, steps ...step) *dag.Graph[*widget] {
	t.Helper()
	graph, err := dag.New(steps)
	if err != nil {
		t.Fatal(err)
	}
	return graph
}

// both runs f on either path.
func both(f func(context.Context, *request) (ctrlkit.Action, error)) funcs {
	return funcs{OnCreateOrUpdate: f, OnDelete: f}
}

func returns(action ctrlkit.Action, err error) funcs {
	return both(func(context.Context, *request) (ctrlkit.Action, error) { return action, err })
}

func edits(edit func(*testapi.WidgetStatus)) funcs {
	return both(func(_ context.Context, req *request) (ctrlkit.Action, error) {
		edit(&req.Object.Status)
		return ctrlkit.Done(), nil
	})
}

func mustFinish(t *testing.T, graph *dag.Graph[*widget], req *request) {
	t.Helper()
	if action, err := graph.CreateOrUpdate(t.Context(), req); err != nil || action != ctrlkit.Done() {
		t.Fatalf("got %+v, %v; want Done", action, err)
	}
}

// wantConditions compares "status/reason" by type; "" is absent.
func wantConditions(t *testing.T, w *widget, want map[string]string) {
	t.Helper()
	for conditionType, expected := range want {
		got := ""
		if c := meta.FindStatusCondition(w.Status.Conditions, conditionType); c != nil {
			got = string(c.Status) + "/" + c.Reason
			if c.ObservedGeneration != w.Generation {
				t.Errorf("%s speaks of generation %d, want %d", conditionType, c.ObservedGeneration, w.Generation)
			}
		}
		if got != expected {
			t.Errorf("%s is %q, want %q", conditionType, got, expected)
		}
	}
}
