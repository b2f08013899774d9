package dag_test

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func create(t *testing.T, c client.Client, namespace string) *widget {
	t.Helper()
	w := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "w"}}
	expect.NoError(t, c.Create(t.Context(), w))
	return w
}

// start runs r until stop is called, or else until the test ends.
func start(t *testing.T, cluster *rest.Config, namespace string, r ctrlkit.Reconciler[*widget], cfg ctrlkit.Config[*widget]) (stop func()) {
	t.Helper()
	cfg.Scheme, cfg.Namespaces, cfg.Condition = testapi.Scheme(), []string{namespace}, "Ready"
	cfg.FormerFinalizers = []string{"example.com/former"} // which allows an OnDelete, and costs no write
	controller, err := ctrlkit.Start(logr.NewContext(t.Context(), logr.Discard()), cluster, r, cfg)
	expect.NoError(t, err)
	stop = func() { expect.NoError(t, controller.Stop(context.Background())) }
	t.Cleanup(stop)
	return stop
}

func ready(w *widget) bool { return meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") }

// meeting returns a function that returns once n callers are in it.
func meeting(n int) func() {
	var arrived atomic.Int32
	full := make(chan struct{})
	return func() {
		if int(arrived.Add(1)) == n {
			close(full)
		}
		<-full
	}
}

func TestTheTraceShowsStepsUnderThePassAndIndependentOnesOverlapping(t *testing.T) {
	t.Parallel()
	c, namespace := testenv.New(t)
	spans, meet := tracetest.NewSpanRecorder(), meeting(2)
	meets := edits(func(*testapi.WidgetStatus) { meet() })
	stop := start(t, c.Config(), namespace, graphOf(t,
		step{Name: "left", Run: meets},
		step{Name: "right", Run: meets},
		step{Name: "join", After: after("left", "right"), Run: returns(ctrlkit.Pending("soon", 0), nil)},
		step{Name: "held", After: after("join"), Run: nothing},
		step{Name: "broken", Run: returns(ctrlkit.Done(), reconcile.TerminalError(errBoom))},
		step{Name: "retired", Run: nothing, TearDownIf: always},
	), ctrlkit.Config[*widget]{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	kittest.WaitFor(t, c, create(t, c.Client(), namespace), func(w *widget) bool { return len(w.Status.Conditions) > 0 })
	stop()

	byName := map[string]sdktrace.ReadOnlySpan{}
	for _, span := range slices.Backward(spans.Ended()) {
		byName[span.Name()] = span
	}
	for name, want := range map[string][2]string{
		"left": {"create_or_update", "done"}, "right": {"create_or_update", "done"}, "join": {"create_or_update", "pending"},
		"broken": {"create_or_update", "error"}, "retired": {"delete", "done"},
	} {
		span := byName["step "+name]
		if span == nil || span.Parent().SpanID() != byName["reconcile Widget"].SpanContext().SpanID() {
			t.Fatalf("step %s has no span under the pass", name)
		}
		for key, value := range map[string]string{"step.name": name, "reconcile.path": want[0], "reconcile.outcome": want[1]} {
			if !slices.Contains(span.Attributes(), attribute.String(key, value)) {
				t.Errorf("step %s lacks %s=%s in %v", name, key, value, span.Attributes())
			}
		}
		if (span.Status().Code == codes.Error) != (name == "broken") {
			t.Errorf("step %s has the status %v", name, span.Status())
		}
	}
	left, right, join := byName["step left"], byName["step right"], byName["step join"]
	if left.StartTime().After(right.EndTime()) || right.StartTime().After(left.EndTime()) {
		t.Error("left and right do not overlap")
	}
	if join.StartTime().Before(left.EndTime()) || join.StartTime().Before(right.EndTime()) || byName["step held"] != nil {
		t.Error("a step did not wait")
	}
}

func TestStepsSaveAndWriteTheObjectWithoutConflictOrLoss(t *testing.T) {
	for _, mode := range []string{"controller", "literal"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			c, namespace := testenv.New(t)
			w, meet := create(t, c.Client(), namespace), meeting(3)
			saves := func(name string) funcs {
				return both(func(ctx context.Context, req *request) (ctrlkit.Action, error) {
					if req.Object.Status.Details == nil {
						req.Object.Status.Details = map[string]string{}
					}
					req.Object.Status.Details[name] = "saved"
					err := req.SaveStatus(ctx)
					meet()
					stored := &widget{}
					if err := cmp.Or(err, req.Reader.Get(ctx, client.ObjectKeyFromObject(w), stored)); err != nil || len(stored.Status.Details) != 3 {
						t.Errorf("after all saves the server has %v, %v", stored.Status.Details, err)
					}
					return ctrlkit.Done(), nil
				})
			}
			labels := func(key string) funcs {
				return both(func(ctx context.Context, req *request) (ctrlkit.Action, error) {
					if req.Object.Labels[key] == "" {
						metav1.SetMetaDataLabel(&req.Object.ObjectMeta, key, "yes")
						if err := req.Client.Update(ctx, req.Object); err != nil {
							t.Errorf("label %s: %v", key, err)
						}
					}
					return ctrlkit.Done(), nil
				})
			}
			graph := graphOf(t,
				step{Name: "a", Run: saves("a")},
				step{Name: "b", Run: saves("b")},
				step{Name: "nested", Run: graphOf(t, step{Name: "c", Run: saves("c")})},
				step{Name: "first", After: after("a", "b", "nested"), Run: graphOf(t, step{Name: "x", Run: labels("first")})},
				step{Name: "second", After: after("first"), Run: labels("second"), Condition: "Labelled"},
			)
			if mode == "literal" {
				req := &request{Object: w.DeepCopy(), Client: c.Client(), Reader: c.Client()}
				mustFinish(t, graph, req)
				expect.NoError(t, req.SaveStatus(t.Context()))
			} else {
				start(t, c.Config(), namespace, graph, ctrlkit.Config[*widget]{})
			}
			kittest.WaitFor(t, c, w, func(w *widget) bool {
				return len(w.Labels) == 2 && len(w.Status.Details) == 3 && meta.IsStatusConditionTrue(w.Status.Conditions, "Labelled")
			})
		})
	}
}

func TestStepConditionsCostNoWriteOfTheirOwn(t *testing.T) {
	t.Parallel()
	c, namespace := testenv.New(t)
	passes := make(chan struct{}, 8)
	graph := graphOf(t,
		step{Name: "a", Run: setsValue("v", 0), Condition: "A"},
		step{Name: "b", Run: edits(func(*testapi.WidgetStatus) { passes <- struct{}{} }), Condition: "B"},
		step{Name: "off", Run: graphOf(t, step{Name: "c", Run: nothing, Condition: "C"}), TearDownIf: always},
	)
	create(t, c.Client(), namespace)
	for range 2 {
		stop := start(t, c.Config(), namespace, graph, ctrlkit.Config[*widget]{})
		<-passes
		stop()
		if writes := c.Writes(); len(writes) != 1 {
			t.Errorf("wrote %v", writes)
		}
	}
}

func TestAnObjectGoesThoughItsFirstStepNeverSucceeded(t *testing.T) {
	t.Parallel()
	c, namespace := testenv.New(t)
	var mu sync.Mutex
	var deleted []string
	fails := func(name string) funcs {
		return funcs{OnCreateOrUpdate: returns(ctrlkit.Done(), errBoom).OnCreateOrUpdate, OnDelete: edits(func(*testapi.WidgetStatus) {
			mu.Lock()
			defer mu.Unlock()
			deleted = append(deleted, name)
		}).OnDelete}
	}
	stop := start(t, c.Config(), namespace, graphOf(t,
		step{Name: "a", Run: fails("a")}, step{Name: "b", After: after("a"), Run: fails("b")}, step{Name: "c", After: after("b"), Run: fails("c")},
	), ctrlkit.Config[*widget]{Finalizer: "example.com/steps"})
	w := kittest.WaitFor(t, c, create(t, c.Client(), namespace), func(w *widget) bool { return len(w.Status.Conditions) > 0 && !ready(w) })
	expect.NoError(t, c.Client().Delete(t.Context(), w))
	kittest.WaitGone(t, c, w)
	stop()
	if !slices.Equal(deleted, []string{"c", "b", "a"}) {
		t.Errorf("deleted %v", deleted)
	}
}

func TestAFailingStepCostsNoOtherItsTimer(t *testing.T) {
	for name, failure := range map[string]error{"terminal": reconcile.TerminalError(errBoom), "backing off": errBoom} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster, err := memcluster.New(memcluster.Options{CRDs: testapi.CRDs()})
				expect.NoError(t, err)
				t.Cleanup(cluster.Close)
				c, err := client.New(cluster.Config(), client.Options{Scheme: testapi.Scheme()})
				expect.NoError(t, err)
				create(t, c, "default")
				var polls atomic.Int32
				start(t, cluster.Config(), "default", graphOf(t, step{Name: "nested", Run: graphOf(t,
					step{Name: "fails", Run: returns(ctrlkit.RequeueAfter(0), failure)},
					step{Name: "polls", Run: both(func(context.Context, *request) (ctrlkit.Action, error) {
						polls.Add(1)
						return ctrlkit.Pending("soon", time.Minute), nil
					})},
				)}), ctrlkit.Config[*widget]{Backoff: ctrlkit.Backoff{Min: time.Hour, Max: time.Hour}})
				time.Sleep(10*time.Minute + 30*time.Second)
				if polls.Load() != 11 {
					t.Errorf("polled %d times, want 11", polls.Load())
				}
			})
		})
	}
}
