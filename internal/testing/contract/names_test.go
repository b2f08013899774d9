package contract

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// Dashboards and alerts are written against these. Lines may be added, and never changed.
var (
	spanAttributes = map[string]string{
		"reconcile <Kind>": "controller.name error.type k8s.namespace.name reconcile.attempt reconcile.changed_fields reconcile.message " +
			"reconcile.next_seconds reconcile.outcome reconcile.path reconcile.queued_seconds reconcile.reason reconcile.trigger " +
			"reconcile.trigger.changed_fields reconcile.trigger.manager reconcile.trigger.object resource.api_version resource.generation resource.kind resource.name " +
			"resource.namespace resource.uid",
		"add finalizer":    "finalizer.names",
		"remove finalizer": "finalizer.names",
		"save status":      "",
		"step <name>":      "error.type reconcile.message reconcile.outcome reconcile.path reconcile.reason step.name",
		"observe <name>":   "observer.name",
		"ensure <name>":    "ensure.set",
		"<verb> <Kind>":    "http.response.status_code reconcile.changed_fields request.dry_run request.kind request.name request.namespace request.subresource request.verb",
		"start controller": "controller.name",
		"stop controller":  "controller.name",
	}
	metricLabels = map[string]string{
		"ctrlkit_passes_total":                  "COUNTER controller outcome path",
		"ctrlkit_damped_total":                  "COUNTER controller",
		"ctrlkit_overdue_passes":                "GAUGE controller",
		"ctrlkit_objects":                       "GAUGE controller state",
		"ctrlkit_oldest_unready_seconds":        "GAUGE controller",
		"ctrlkit_finalizer_waiting_objects":     "GAUGE controller",
		"ctrlkit_finalizer_oldest_wait_seconds": "GAUGE controller",
	}
)

// passEnds is a span exporter that signals the end of each pass.
type passEnds chan struct{}

func (passEnds) Shutdown(context.Context) error { return nil }

func (p passEnds) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		if span.Name() == "reconcile Widget" {
			p <- struct{}{}
		}
	}
	return nil
}

func (p passEnds) wait(t *testing.T, passes int) {
	for range passes {
		select {
		case <-p:
		case <-time.After(time.Minute):
			t.Fatal("a pass is missing")
		}
	}
}

// pattern replaces what varies in a span's name, if the attributes confirm it.
func pattern(span sdktrace.ReadOnlySpan) string {
	values := map[string]string{}
	for _, attr := range span.Attributes() {
		values[string(attr.Key)] = attr.Value.AsString()
	}
	switch span.Name() {
	case "reconcile " + values["resource.kind"]:
		return "reconcile <Kind>"
	case "step " + values["step.name"]:
		return "step <name>"
	case "observe " + values["observer.name"]:
		return "observe <name>"
	case "ensure " + values["ensure.set"]:
		return "ensure <name>"
	case strings.TrimSuffix(values["request.verb"]+" "+values["request.kind"]+"/"+values["request.subresource"], "/"):
		return "<verb> <Kind>"
	}
	return span.Name()
}

func wantNames(t *testing.T, page string, got map[string]sets.Set[string], want map[string]string) {
	lines := map[string]string{}
	for name, keys := range got {
		lines[name] = strings.Join(sets.List(keys), " ")
		for _, word := range append(sets.List(keys), name) {
			if word != strings.ToUpper(word) && !strings.Contains(read(t, page), "`"+word) {
				t.Errorf("%s does not mention %s", page, word)
			}
		}
	}
	if fmt.Sprintf("%q", lines) != fmt.Sprintf("%q", want) {
		t.Errorf("got:\n%q\nwant:\n%q", lines, want)
	}
}

func TestTheExamplesFlagsStay(t *testing.T) {
	definition := regexp.MustCompile(`flags?\.(?:Bool|Duration|Func|String)(?:Var)?\((?:&[\w.]+, )?"([\w-]+)"`)
	for file, want := range map[string]string{
		"examples/quickstart/main.go":   "keep kubeconfig slow v",
		"examples/platform/main.go":     "in-cluster kubeconfig",
		"examples/database/settings.go": "advertise in-cluster kubeconfig lease-name lease-namespace metrics-address namespaces probe-address selector shutdown-grace",
	} {
		missing := sets.New(strings.Fields(want)...)
		for _, match := range definition.FindAllStringSubmatch(read(t, file), -1) {
			missing.Delete(match[1])
		}
		if missing.Len() > 0 {
			t.Errorf("%s has lost the flags %v", file, sets.List(missing))
		}
	}
}

func TestSpanAttributeAndMetricNamesStay(t *testing.T) {
	c, namespace := testenv.New(t)
	recorder := tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	stop := populate(t, c, namespace, traces)
	// Ensure has a span below its caller's, which never ends here and so is not recorded.
	caller, _ := traces.Tracer("caller").Start(t.Context(), "caller")
	_, err := defaults(namespace).Ensure(caller, c.Client())
	expect.NoError(t, err)
	// A child that drifts wakes a pass which names the manager and the field.
	child := &corev1.ConfigMap{ObjectMeta: named(namespace, "ready-retained")}
	expect.Eventually(t, "a child has woken a pass", func() bool {
		expect.NoError(t, c.Client().Patch(t.Context(), child, client.RawPatch(types.MergePatchType, []byte(`{"data":{"kept":"no"}}`))))
		kittest.WaitFor(t, c, child, func(live *corev1.ConfigMap) bool { return live.Data["kept"] == "yes" })
		return slices.ContainsFunc(recorder.Ended(), func(span sdktrace.ReadOnlySpan) bool {
			return slices.ContainsFunc(span.Attributes(), func(attr attribute.KeyValue) bool { return attr.Key == "reconcile.trigger.changed_fields" })
		})
	})
	w := &widget{ObjectMeta: named(namespace, "ready")}
	expect.NoError(t, c.Client().Delete(t.Context(), w))
	kittest.WaitGone(t, c, w)

	families, err := metrics.Registry.Gather()
	expect.NoError(t, err)
	labels := map[string]sets.Set[string]{}
	for _, family := range families {
		if strings.HasPrefix(family.GetName(), "ctrlkit") {
			labels[family.GetName()] = sets.New(family.GetType().String())
			for _, label := range family.Metric[0].Label {
				labels[family.GetName()].Insert(label.GetName())
			}
		}
	}
	wantNames(t, "docs/telemetry.md", labels, metricLabels)
	var alerts []struct{ Alert, Expr string }
	expect.NoError(t, yaml.Unmarshal([]byte(read(t, "examples/guides/ship/alerts.yaml")), &alerts))
	for _, alert := range alerts {
		if labels[regexp.MustCompile(`ctrlkit_\w+`).FindString(alert.Expr)] == nil {
			t.Errorf("the alert %s is on no metric of ours", alert.Alert)
		}
	}

	stop()
	attributes := map[string]sets.Set[string]{}
	for _, span := range recorder.Ended() {
		name := pattern(span)
		if attributes[name] == nil {
			attributes[name] = sets.New[string]()
		}
		for _, attr := range span.Attributes() {
			attributes[name].Insert(string(attr.Key))
		}
		if scope := span.InstrumentationScope().Name; scope != module {
			t.Errorf("span %s has the scope %s", span.Name(), scope)
		}
	}
	wantNames(t, "docs/telemetry.md", attributes, spanAttributes)
}
