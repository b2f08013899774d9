package ctrlkit_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/observe"
)

type (
	reconciler = ctrlkit.Reconciler[*widget]
	step       = dag.Step[*widget]
)

func graphOf(t *testing.T, steps ...step) reconciler {
	g, err := dag.New(steps)
	expect.NoError(t, err)
	return g
}

// oneChild is a set with one ConfigMap.
func oneChild(set, name string) children.Set[*widget] {
	return children.Set[*widget]{
		Name: set, Kinds: []children.Kind{{Object: &configMap{}}},
		Desired: func(context.Context, *request, children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{&configMap{ObjectMeta: metaIn("", name)}}, ctrlkit.Done(), nil
		},
	}
}

// counted is a resource outside the cluster that counts its creates.
func counted(creates *atomic.Int32) external.Resource[*widget, bool] {
	return external.Resource[*widget, bool]{
		Find:    func(context.Context, *request) (bool, bool, error) { return true, creates.Load() > 0, nil },
		Create:  func(context.Context, *request) error { creates.Add(1); return nil },
		Destroy: func(context.Context, *request, bool) (ctrlkit.Action, error) { return ctrlkit.Done(), nil },
	}
}

// embedsFuncs has all that Funcs could say of itself, and a Delete of its own.
type embedsFuncs struct{ funcs }

func (embedsFuncs) Delete(context.Context, *request) (ctrlkit.Action, error) {
	return ctrlkit.Done(), nil
}

// embedsGraph is a wrapper whose graph is still nil at start.
type embedsGraph struct{ *dag.Graph[*widget] }

// refusal is an operator that is refused, what the error says, and the same operator after doing just that.
type refusal struct {
	reconciler reconciler
	config     config
	says       []string
	mend       func(*reconciler, *config)
}

func refusals(t *testing.T) map[string]refusal {
	const setFinalizer = "set Config.Finalizer"
	done, always := returns(ctrlkit.Done(), nil), func(*widget) bool { return true }
	addFinalizer := func(_ *reconciler, cfg *config) { cfg.Finalizer = "example.com/cleanup" }
	becomes := func(mended reconciler) func(*reconciler, *config) {
		return func(r *reconciler, _ *config) { *r = mended }
	}
	observes := func(field string) observe.Set[*widget] { return observe.Set[*widget]{Field: field} }
	noDestroy := counted(&atomic.Int32{})
	noDestroy.Destroy = nil
	finalized := config{Finalizer: ours}
	return map[string]refusal{
		"an OnDelete": {funcs{OnDelete: done}, config{}, []string{"Finalizer: is empty, so Funcs.OnDelete would never run", setFinalizer}, addFinalizer},
		"an OnDelete in a nested step": {
			graphOf(t, step{Name: "outer", Run: graphOf(t, step{Name: "inner", Run: &funcs{OnDelete: done}})}), config{},
			[]string{`in step "outer/inner"`, "remove OnDelete"}, becomes(graphOf(t, step{Name: "outer", Run: graphOf(t, step{Name: "inner", Run: &funcs{}})})),
		},
		"a resource":   {counted(&atomic.Int32{}), config{}, []string{"external.Resource.Destroy", setFinalizer}, addFinalizer},
		"a TearDownIf": {funcs{}, config{TearDownIf: func(*widget) bool { return false }}, []string{"TearDownIf", setFinalizer}, addFinalizer},
		"a type of the author's": {
			embedsFuncs{}, config{}, []string{"the Delete of ctrlkit_test.embedsFuncs", "ctrlkit.Funcs[T]{OnCreateOrUpdate: r.CreateOrUpdate}"},
			becomes(funcs{OnCreateOrUpdate: embedsFuncs{}.CreateOrUpdate}),
		},
		"a wrapper of a graph": {
			&embedsGraph{}, config{}, []string{"*ctrlkit_test.embedsGraph", setFinalizer},
			func(r *reconciler, cfg *config) {
				(*r).(*embedsGraph).Graph, cfg.Finalizer = graphOf(t).(*dag.Graph[*widget]), ours
			},
		},
		"a set with no name": {oneChild("", "a"), finalized, []string{"children.Set", "no Name: give it one"}, becomes(oneChild("set", "a"))},
		"two sets of one name": {
			graphOf(t, step{Name: "new", Run: oneChild("set", "a")}, step{Name: "old", Run: oneChild("set", "b"), TearDownIf: always}), finalized,
			[]string{`in step "old": children.Set.Name is "set" in step "new" too`, "give each its own", "that is being torn down"},
			becomes(graphOf(t, step{Name: "new", Run: oneChild("set", "a")}, step{Name: "old", Run: oneChild("old", "b"), TearDownIf: always})),
		},
		"a field that the type lacks": {observes("status.typo"), config{}, []string{"observe.Set", "status.typo", "correct Field"}, becomes(observes("status.observedConfig"))},
		"two sets with one field": {
			graphOf(t, step{Name: "a", Run: observes("status.observedConfig")}, step{Name: "b", Run: observes(".status.observedConfig")}), config{},
			[]string{`in step "b": observe.Set.Field`, `in step "a"`, "give each its own"},
			becomes(graphOf(t, step{Name: "a", Run: observes("status.observedConfig")}, step{Name: "b", Run: observes("spec.observedConfig")})),
		},
		"a field inside another": {
			graphOf(t, step{Name: "a", Run: observes("status.observedConfig")}, step{Name: "b", Run: observes("status.observedConfig.tls")}), config{},
			[]string{`"status.observedConfig.tls", which overlaps "status.observedConfig" in step "a"`, "give each its own"},
			becomes(graphOf(t, step{Name: "a", Run: observes("status.observedConfig.net")}, step{Name: "b", Run: observes("status.observedConfig.tls")})),
		},
		"a resource with no Destroy": {noDestroy, finalized, []string{"Destroy is nil: set a function"}, becomes(counted(&atomic.Int32{}))},
		"Pods in Uses": {
			funcs{}, config{Finalizer: ours, Uses: []ctrlkit.Use[*widget]{{Kind: &corev1.Pod{}, Keys: func(*widget) []client.ObjectKey { return nil }}}},
			[]string{"Uses[0].Kind: is Pod", "set Keys to nil"}, func(_ *reconciler, cfg *config) { cfg.Uses[0].Keys = nil },
		},
	}
}

func TestWhatIsRefusedAtStartIsMendedByWhatTheErrorSays(t *testing.T) {
	t.Parallel()
	for name, c := range refusals(t) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			mgr, err := manager.New(offline(t), manager.Options{Scheme: testapi.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}})
			r.Must(err)
			registered := ctrlkit.Register(mgr, c.reconciler, c.config)
			c.config.Scheme = testapi.Scheme()
			for _, err := range []error{registered, startError(t, c.reconciler, c.config)} {
				wantInvalid(t, err, c.says[0])
				expect.Error(t, err, c.says...)
			}

			c.mend(&c.reconciler, &c.config)
			c.config.Condition, c.config.Namespaces = "Ready", []string{r.Namespace}
			controller, err := ctrlkit.Start(r.Context(), r.Server, c.reconciler, c.config)
			r.Must(err)
			defer r.stop(controller)
			w := r.ready(r.widget("a"))
			r.remove(w)
			r.Gone(w)
		})
	}
}

func TestAllThatIsWrongWithAGraphAndItsConfigIsInOneError(t *testing.T) {
	wantInvalid(t, startError(t, graphOf(t,
		step{Name: "set", Run: children.Set[*widget]{Kinds: []children.Kind{{Object: &unregistered{}}}}},
		step{Name: "observe", Run: observe.Set[*widget]{Field: "status", Observers: map[string]observe.Func[*widget]{"tls": nil}}},
		step{Name: "machine", Run: counted(&atomic.Int32{})},
	), config{Scheme: testapi.Scheme(), Workers: -1, Manager: func(o *manager.Options) { o.LeaderElection = true }}),
		"Workers: -1", "no Name", "no Desired", "Kinds[0] must be a type in the scheme", "invalid Field", `observer "tls" is nil`, `Destroy in step "machine"`, "LeaderElectionID is empty")

	conditioned, err := dag.New([]dag.Step[*configMap]{{Name: "a", Run: ctrlkit.Funcs[*configMap]{}, Condition: "A"}})
	expect.NoError(t, err)
	wantInvalid(t, startError(t, conditioned, ctrlkit.Config[*configMap]{}), `in step "a": dag.Step.Condition`)
}

type unregistered struct{ configMap }

func TestAPartThatIsHiddenInAFunctionMakesTheSameChecksInItsFirstPass(t *testing.T) {
	t.Parallel()
	for name, c := range refusals(t) {
		if c.config.TearDownIf != nil || c.config.Uses != nil || strings.Contains(name, "author") || strings.Contains(name, "wrapper") {
			continue // these are no parts of the kit
		}
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c.config.Condition = "Ready"
			start(r, c.reconciler, c.config) // which hides it in a function that records the calls
			w := r.reaches(r.widget("a"), "Failed")
			r.wantContains(readiness(w).Message, c.says...)
			if writes := r.writesTo(""); len(writes) > 0 || len(r.writesTo("b")) > 0 {
				t.Errorf("it wrote %v", r.Writes())
			}
		})
	}
}

func TestAResourceWhoseDeleteCannotRunCreatesNothing(t *testing.T) {
	t.Parallel()
	for says, cfg := range map[string]config{
		"Finalizer: is empty":      {},
		"OnDelete: is nil":         {Finalizer: ours},
		"none of FormerFinalizers": {FormerFinalizers: []string{ours}},
	} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t)
			var creates atomic.Int32
			var hidden reconciler = funcs{OnCreateOrUpdate: counted(&creates).CreateOrUpdate}
			if len(cfg.FormerFinalizers) > 0 {
				hidden = counted(&creates)
			}
			cfg.Scheme, cfg.Condition, cfg.Namespaces = testapi.Scheme(), "Ready", []string{r.Namespace}
			controller, err := ctrlkit.Start(r.Context(), r.Server, hidden, cfg)
			r.Must(err)
			defer r.stop(controller)
			w := r.waitFor(r.widget("a"), func(w *widget) bool { return readiness(w).Reason != "" })
			if r.wantContains(readiness(w).Message, says); creates.Load() > 0 {
				t.Error("it made what nothing would destroy")
			}
		})
	}
}

func TestAHiddenSetNeverDeletesTheChildOfAnotherOfItsName(t *testing.T) {
	t.Parallel()
	hide := func(inner reconciler) reconciler {
		return funcs{OnCreateOrUpdate: inner.CreateOrUpdate, OnDelete: inner.Delete}
	}
	for name, live := range map[string]reconciler{"beside one in view": oneChild("set", "child"), "beside another that is hidden": hide(oneChild("set", "child"))} {
		t.Run(name, func(t *testing.T) {
			r, cfg := newRig(t), usual()
			var failure atomic.Pointer[error]
			cfg.Scheme, cfg.Namespaces = testapi.Scheme(), []string{r.Namespace}
			cfg.OnError = func(_ context.Context, _ *request, err error, _ time.Duration) ctrlkit.Action {
				failure.Store(&err)
				return ctrlkit.Done()
			}
			controller, err := ctrlkit.Start(r.Context(), r.Server, graphOf(t,
				step{Name: "live", Run: live},
				step{Name: "retired", After: []string{"live"}, Run: hide(oneChild("set", "other")), TearDownIf: func(*widget) bool { return true }},
			), cfg)
			r.Must(err)
			defer r.stop(controller)
			w := r.waitFor(r.widget("a"), func(w *widget) bool { return readiness(w).Reason != "" })
			r.wantContains(readiness(w).Message, `"set"`, "give each its own")
			r.wantWrites("child", 1)
			if live, _ := live.(children.Set[*widget]); live.Name != "" && !errors.Is(*failure.Load(), ctrlkit.ErrInvalidConfig) {
				t.Errorf("got %v", *failure.Load())
			}
		})
	}
}

func TestCleanupInOneStepDoesNotVouchForWhatIsHiddenInAnother(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cleans, cfg := funcs{OnDelete: returns(ctrlkit.Done(), nil)}, usual()
		cfg.Scheme = testapi.Scheme()
		c, err := ctrlkit.Start(r.Context(), r.Server, r.graph(step{Name: "other", Run: cleans}, step{Name: "hidden", Run: funcs{OnCreateOrUpdate: cleans.CreateOrUpdate}}), cfg)
		r.Must(err)
		defer r.stop(c)
		r.wantContains(readiness(r.reaches(r.widget("a"), "Failed")).Message, `Funcs.OnDelete in step "hidden" would never run`)
	})
}
