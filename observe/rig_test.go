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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/observe"
)

type rig struct {
	*testenv.Rig
	spans *tracetest.SpanRecorder

	mu  sync.Mutex
	log []string
	// seen has "object config" for each run of the step after the set.
	seen []string
}

func newRig(t *testing.T) *rig {
	return &rig{Rig: testenv.OnServer(t), spans: tracetest.NewSpanRecorder()}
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

func (r *rig) sees(lines ...string) {
	r.T.Helper()
	for _, line := range lines {
		r.Eventually(line, func() bool { return slices.Contains(r.read(&r.seen), line) })
	}
}

// start runs a graph of the set and a step that notes what it sees.
func start[T client.Object](r *rig, example T, set observe.Set[T]) (stop func()) {
	r.T.Helper()
	graph, err := dag.New([]dag.Step[T]{
		{Name: "observe", Run: set},
		{Name: "use", After: []string{"observe"}, Run: ctrlkit.Funcs[T]{OnCreateOrUpdate: func(_ context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
			r.note(&r.seen, req.Object.GetName()+" "+configOf(asWidget(req.Object)))
			return ctrlkit.Done(), nil
		}}},
	})
	expect.NoError(r.T, err)
	log := funcr.New(func(_, line string) { r.note(&r.log, line) }, funcr.Options{Verbosity: 4})
	controller, err := ctrlkit.Start(logr.NewContext(r.T.Context(), log), r.Server, graph, ctrlkit.Config[T]{
		Object: example, Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Condition: "Ready",
		Backoff:        ctrlkit.Backoff{Min: 50 * time.Millisecond, Max: 200 * time.Millisecond},
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)),
	})
	expect.NoError(r.T, err)
	stop = func() { expect.NoError(r.T, controller.Stop(context.Background())) }
	r.T.Cleanup(stop)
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
	w := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name}, Spec: testapi.WidgetSpec{Value: source}}
	expect.NoError(r.T, r.Client().Create(r.T.Context(), w))
	return w
}

func (r *rig) source(name, text string) *corev1.ConfigMap {
	source := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name}, Data: map[string]string{"json": text}}
	if r.Client().Update(r.T.Context(), source) != nil {
		expect.NoError(r.T, r.Client().Create(r.T.Context(), source))
	}
	return source
}

func (r *rig) settled(w *widget, want string) {
	r.T.Helper()
	kittest.WaitFor(r.T, r.Cluster, w, func(w *widget) bool {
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
