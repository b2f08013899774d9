package observe_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/observe"
)

type rig struct {
	*testenv.Rig
	t      *testing.T
	ns     string
	config *rest.Config
	spans  *tracetest.SpanRecorder

	mu  sync.Mutex
	log []string
	// seen has "object config" for each run of the step after the set.
	seen []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	c, namespace := testenv.New(t)
	return &rig{Rig: testenv.NewRig(t, c), t: t, ns: namespace, config: c.Config(), spans: tracetest.NewSpanRecorder()}
}

func inBothFields(t *testing.T, test func(r *rig, t *testing.T, field string)) {
	t.Parallel()
	for _, field := range []string{inStatus, inSpec} {
		t.Run(field, func(t *testing.T) { test(newRig(t), t, field) })
	}
}

func (r *rig) note(list *[]string, line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, line)
}

func (r *rig) read(list *[]string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(*list)
}

func (r *rig) until(what string, ok func() bool) {
	r.t.Helper()
	if wait.PollUntilContextTimeout(r.t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return ok(), nil }) != nil {
		r.t.Fatalf("still waiting for %s; seen %q, logged %q", what, r.read(&r.seen), r.read(&r.log))
	}
}

func (r *rig) sees(lines ...string) {
	r.t.Helper()
	for _, line := range lines {
		r.until(line, func() bool { return slices.Contains(r.read(&r.seen), line) })
	}
}

// start runs a graph of the set and a step that notes what it sees.
func start[T client.Object](r *rig, example T, set observe.Set[T]) (stop func()) {
	r.t.Helper()
	graph, err := dag.New([]dag.Step[T]{
		{Name: "observe", Run: set},
		{Name: "use", After: []string{"observe"}, Run: ctrlkit.Funcs[T]{OnCreateOrUpdate: func(_ context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
			r.note(&r.seen, req.Object.GetName()+" "+configOf(asWidget(req.Object)))
			return ctrlkit.Done(), nil
		}}},
	})
	must(r.t, err)
	log := funcr.New(func(_, line string) { r.note(&r.log, line) }, funcr.Options{Verbosity: 4})
	controller, err := ctrlkit.Start(logr.NewContext(r.t.Context(), log), r.config, graph, ctrlkit.Config[T]{
		Object: example, Scheme: testapi.Scheme(), Namespaces: []string{r.ns}, Condition: "Ready",
		Backoff:        ctrlkit.Backoff{Min: 50 * time.Millisecond, Max: 200 * time.Millisecond},
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)),
	})
	must(r.t, err)
	stop = func() { must(r.t, controller.Stop(context.Background())) }
	r.t.Cleanup(stop)
	return stop
}

func asWidget(obj client.Object) *widget {
	w := &widget{}
	data, _ := json.Marshal(obj)
	_ = json.Unmarshal(data, w)
	return w
}

// fromSource observes the JSON in the ConfigMap that spec.value names.
func fromSource[T client.Object](field string) observe.Set[T] {
	return observe.Set[T]{Field: field, Observers: map[string]observe.Func[T]{
		"source": func(ctx context.Context, req *ctrlkit.Request[T], _ config) (result config, _ error) {
			source := &corev1.ConfigMap{}
			if err := req.Track(ctx, client.ObjectKey{Namespace: req.Object.GetNamespace(), Name: asWidget(req.Object).Spec.Value}, source); err != nil {
				return nil, client.IgnoreNotFound(err)
			}
			return result, json.Unmarshal([]byte(source.Data["json"]), &result)
		},
	}}
}

func (r *rig) widget(name, source string) *widget {
	w := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: name}, Spec: testapi.WidgetSpec{Value: source}}
	must(r.t, r.Client().Create(r.t.Context(), w))
	return w
}

func (r *rig) source(name, text string) *corev1.ConfigMap {
	source := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.ns, Name: name}, Data: map[string]string{"json": text}}
	if r.Client().Update(r.t.Context(), source) != nil {
		must(r.t, r.Client().Create(r.t.Context(), source))
	}
	return source
}

func (r *rig) settled(w *widget, want string) {
	r.t.Helper()
	kittest.WaitFor(r.t, r.Cluster, w, func(w *widget) bool {
		return configOf(w) == want && degraded(w) == healthy && w.Status.ObservedGeneration == w.Generation && meta.IsStatusConditionTrue(w.Status.Conditions, "Ready")
	})
}

func (r *rig) events() string {
	var all []string
	for _, request := range r.Requests() {
		if request.Resource == "events" && request.Code/100 == 2 {
			all = append(all, wire.Behind(request).Body)
		}
	}
	return strings.Join(all, "\n")
}
