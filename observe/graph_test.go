package observe_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/observe"
)

type step = dag.Step[*widget]

func graphOf(t *testing.T, steps ...step) *dag.Graph[*widget] {
	graph, err := dag.New(steps)
	expect.NoError(t, err)
	return graph
}

func counts(calls *atomic.Int32) func(context.Context, *request) (ctrlkit.Action, error) {
	return func(context.Context, *request) (ctrlkit.Action, error) {
		calls.Add(1)
		return ctrlkit.Done(), nil
	}
}

func TestNoStepIsTornDownOnTheWordOfAnObserverThatFails(t *testing.T) {
	for name, c := range map[string]struct{ stored, returned, says string }{
		"it has never succeeded":              {"", `{}`, `waiting for step "middle"`},
		"it returns a zero beside its error":  {`{"on":true}`, `{"on":false}`, "not torn down while an observer"},
		"it is new beside a stored whole one": {`{"other":1}`, `{}`, "not torn down while an observer"},
	} {
		t.Run(name, func(t *testing.T) {
			var deletes atomic.Int32
			all := observers{"flag": returns(c.returned, errBoom)}
			graph := graphOf(t,
				step{Name: "first", Run: graphOf(t, step{Name: "observe", Run: observe.Set[*widget]{Field: inStatus, Observers: all}})},
				step{Name: "middle", After: []string{"first"}, Run: ctrlkit.Funcs[*widget]{}},
				step{Name: "last", After: []string{"middle"}, Run: graphOf(t, step{
					Name: "data", Run: ctrlkit.Funcs[*widget]{OnDelete: counts(&deletes)}, Condition: "Data",
					TearDownIf: func(w *widget) bool { return !strings.Contains(configOf(w), `"on":true`) },
				})},
			)
			req := literal(c.stored)
			_, _ = graph.CreateOrUpdate(t.Context(), req)
			if data := meta.FindStatusCondition(req.Object.Status.Conditions, "Data"); deletes.Load() > 0 || data == nil || !strings.Contains(data.Message, c.says) {
				t.Fatalf("%d deletes, and the condition is %+v", deletes.Load(), data)
			}
			all["flag"] = returns(`{"on":false}`, nil)
			if _, err := graph.CreateOrUpdate(t.Context(), req); err != nil || deletes.Load() != 1 {
				t.Errorf("once the observer works: %d deletes, %v", deletes.Load(), err)
			}
		})
	}
}

func TestATypeWithoutConditionsStoresNoPartOfAFirstConfiguration(t *testing.T) {
	type request = ctrlkit.Request[*shaped]
	req, set := &request{Object: &shaped{}}, observe.Set[*shaped]{Field: "status.config", Observers: map[string]observe.Func[*shaped]{
		"port": func(context.Context, *request, config) (config, error) { return config{"port": 80}, nil },
		"tls":  func(context.Context, *request, config) (config, error) { return nil, errBoom },
	}}
	for range 2 {
		if _, err := set.CreateOrUpdate(t.Context(), req); err == nil || req.Object.Status.Config.Port != 0 {
			t.Fatalf("got %v, and stored %+v", err, req.Object.Status)
		}
	}
}

func TestAPartThatAnEarlierReleaseStoredIsNotGoneOnWith(t *testing.T) {
	req := literal("")
	req.Object.Status.ObservedConfig = &runtime.RawExtension{Raw: []byte(`{"b":1}`)}
	req.Object.Status.Conditions = []metav1.Condition{{Type: "ConfigObservationDegraded", Status: metav1.ConditionTrue, Reason: "Incomplete"}}
	for range 2 {
		_, err := pass(t, req, observers{"a": returns(`{}`, errBoom), "b": returns(`{"b":1}`, nil)})
		expect.Error(t, err, "boom")
	}
}

func TestTwoSetsShareOneConditionAndNeitherHidesTheOthersFailure(t *testing.T) {
	t.Parallel()
	for name, after := range map[string][]string{"in order": {"log"}, "side by side": nil} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var broken atomic.Bool
			var deploys atomic.Int32
			broken.Store(true)
			graph := graphOf(t,
				step{Name: "log", Run: observe.Set[*widget]{Field: inSpec, Observers: observers{"level": returns(`{"level":1}`, nil)}}},
				step{Name: "serving", After: after, Run: observe.Set[*widget]{Field: inStatus, Observers: observers{
					"port": returns(`{"port":80}`, nil),
					"tls": func(context.Context, *request, config) (config, error) {
						if broken.Load() {
							return nil, errBoom
						}
						return config{"tls": true}, nil
					},
				}}},
				step{Name: "deploy", After: []string{"log", "serving"}, Run: ctrlkit.Funcs[*widget]{OnCreateOrUpdate: counts(&deploys)}},
			)
			var passes atomic.Int32
			controller, err := ctrlkit.Start(r.Context(), r.Server, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				passes.Add(1)
				return graph.CreateOrUpdate(ctx, req)
			}}, ctrlkit.Config[*widget]{Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Condition: "Ready", Backoff: ctrlkit.Backoff{Max: 20 * time.Millisecond}})
			expect.NoError(t, err)
			defer func() { expect.NoError(t, controller.Stop(context.Background())) }()
			w := r.widget("w", "")
			r.Eventually("six passes", func() bool { return passes.Load() >= 6 })
			writes := len(r.Writes())
			r.Eventually("six more", func() bool { return passes.Load() >= 12 })
			if got := kittest.WaitFor(t, r.Cluster, w, nil); got.Status.ObservedConfig != nil || deploys.Load() > 0 || len(r.Writes()) > writes ||
				degraded(got) != `True/Incomplete: observer "tls": boom` {
				t.Fatalf("%d deploys and the writes %v, with the status %+v", deploys.Load(), r.Writes(), got.Status)
			}
			broken.Store(false)
			r.settled(w, `{"port":80,"tls":true}`)
		})
	}
}

func TestALaterStepSeesOnlyAConfigurationThatTheServerHas(t *testing.T) {
	r := newRig(t)
	g, _ := r.startGadget(inStatus, `{"type":"object","properties":{"mode":{"type":"string","enum":["fast"]}}}`, `{"mode":"fast"}`)
	kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return degraded(asWidget(g)) == healthy })
	r.source("s", `{"mode":"slow"}`)
	kittest.WaitFor(t, r.Cluster, g, func(g object) bool { return strings.HasPrefix(degraded(asWidget(g)), "True/NotStored") })
	if seen := strings.Join(r.read(&r.seen), " "); strings.Contains(seen, "slow") {
		t.Errorf("the next step saw %s", seen)
	}
}

func TestASetThatIsTornDownBeforeItsFirstConfigurationLeavesNoComplaint(t *testing.T) {
	set, req := observe.Set[*widget]{Field: inStatus, Observers: observers{"a": returns(`{}`, errBoom)}}, literal("")
	_, _ = set.CreateOrUpdate(t.Context(), req)
	complaints := len(req.Object.Status.Conditions)
	if _, err := set.Delete(t.Context(), req); err != nil || complaints != 1 || len(req.Object.Status.Conditions) > 0 {
		t.Errorf("%d conditions before, and then %+v and %v", complaints, req.Object.Status.Conditions, err)
	}
}
