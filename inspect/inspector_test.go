package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/testing/browser"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig makes up the spans of passes, as an inspector sees nothing else.
type rig struct {
	*inspect.Inspector
	t      testing.TB
	traces trace.TracerProvider
}

func newRig(t testing.TB, opts inspect.Options) rig {
	in := inspect.New(opts)
	return rig{in, t, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(in))}
}

func (r rig) begin(name, trigger string) (context.Context, trace.Span) {
	return r.traces.Tracer(telemetry.Scope).Start(context.Background(), "reconcile Widget", trace.WithAttributes(
		telemetry.ControllerName.String("widget"), telemetry.ResourceKind.String("Widget"), telemetry.ResourceNamespace.String("shop"),
		telemetry.ResourceName.String(name), telemetry.ResourceUID.String("uid-of-"+name), telemetry.Trigger.String(trigger),
	))
}

// pass runs one with a write. An outcome that begins with "delete " is on that path.
func (r rig) pass(name, trigger, outcome, message string) {
	ctx, root := r.begin(name, trigger)
	_, write := telemetry.Start(ctx, "patch Widget/status", telemetry.RequestVerb.String("patch"), telemetry.RequestName.String(name))
	write.End()
	outcome, leaving := strings.CutPrefix(outcome, "delete ")
	path := telemetry.Path.String(telemetry.PathCreateOrUpdate)
	if leaving {
		path = telemetry.Path.String(telemetry.PathDelete)
	}
	reason := map[string]string{"done": "Reconciled", "pending": "Pending", "error": "Failed"}[outcome]
	root.SetAttributes([]attribute.KeyValue{path, telemetry.Outcome.String(outcome), telemetry.Reason.String(reason), telemetry.Message.String(message)}...)
	root.End()
}

func (r rig) get(query string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	r.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/any/prefix?"+query, nil))
	return reply
}

func decode[View any](r rig, query string) (view View) {
	r.t.Helper()
	expect.NoError(r.t, json.Unmarshal(r.get("format=json&"+query).Body.Bytes(), &view))
	return view
}

type (
	row  struct{ Name, State string }
	list struct {
		Objects []row
		Matches int
		Dropped struct{ Departed, Healthy, Stuck int }
	}
	pass struct {
		TraceID, Message string
		Count            int
		Running          bool
		Spans            []struct{ Name string }
	}
	story struct {
		WaitsOn []row
		Passes  []pass
	}
)

func (r rig) story(name string) story { return decode[story](r, "controller=widget&uid=uid-of-"+name) }

func TestWhatNeedsAttentionComesFirstAndCanBeFiltered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, inspect.Options{})
		r.begin("hung", "create")
		time.Sleep(2 * time.Minute)
		r.pass("gone", "update", "delete done", "")
		for range 30 {
			r.pass("polled", "requeue", "done", "")
			r.pass("woken", "update", "done", "")
		}
		r.pass("waiting", "create", "pending", "waiting for Widget shop/broken, which is not Ready")
		r.pass("going", "update", "delete pending", "")
		r.pass("broken", "create", "error", "No Room")
		for query, want := range map[string]string{
			"":               "[{hung overdue} {broken failing} {going terminating} {waiting pending} {woken busy} {polled healthy} {gone departed}]",
			"q=no+room":      "[{broken failing}]",
			"state=busy":     "[{woken busy}]",
			"offset=5":       "[{polled healthy} {gone departed}]",
			"kind=Gadget":    "[]",
			"namespace=away": "[]",
		} {
			if got := fmt.Sprint(decode[list](r, query).Objects); got != want {
				t.Errorf("%s: got %s, want %s", query, got, want)
			}
		}
		if got := r.story("waiting").WaitsOn; !slices.Equal(got, []row{{"broken", "failing"}}) {
			t.Errorf("it waits on %v", got)
		}
	})
}

func TestAStoryFoldsRepeatsAndShowsAPassThatIsStillRunning(t *testing.T) {
	r := newRig(t, inspect.Options{})
	r.pass("a", "create", "error", "first")
	for range 100 {
		r.pass("a", "retry", "error", "again")
	}
	ctx, root := r.begin("a", "retry")
	defer root.End()
	telemetry.Start(ctx, "step slow")
	passes := r.story("a").Passes
	if len(passes) != 3 || !passes[0].Running || passes[1].Count != 100 || passes[2].Message != "first" {
		t.Fatalf("got %+v", passes)
	}
	expect.Contains(t, r.get("trace="+passes[0].TraceID).Body.String(), "step slow", "running for", passes[0].TraceID)
	expect.Contains(t, r.get("trace="+passes[1].TraceID).Body.String(), "patch Widget/status")
	post := httptest.NewRecorder()
	if r.ServeHTTP(post, httptest.NewRequest(http.MethodPost, "/", nil)); post.Code != http.StatusMethodNotAllowed || r.get("trace=nonsense").Code != http.StatusNotFound {
		t.Errorf("a POST got %d", post.Code)
	}
}

func TestHealthyAndDepartedObjectsAreDroppedBeforeStuckOnes(t *testing.T) {
	r := newRig(t, inspect.Options{MaxBytes: 100 << 10})
	r.pass("stuck", "create", "error", "since the start")
	for i := range 1000 {
		r.pass(fmt.Sprint("w", i), "create", []string{"done", "delete done"}[i%2], "")
	}
	got := decode[list](r, "")
	if got.Objects[0].Name != "stuck" || got.Matches > 100 || got.Dropped.Stuck != 0 || got.Matches+got.Dropped.Departed+got.Dropped.Healthy != 1001 {
		t.Errorf("got %+v", got)
	}
	expect.Contains(t, r.get("").Body.String(), fmt.Sprint(got.Dropped.Healthy, " healthy and 0 stuck"))
}

func TestInABrowserNamesAndMessagesStayTextAmongThousands(t *testing.T) {
	r, b := newRig(t, inspect.Options{}), browser.Start(t)
	const name, message = `<b>"a"</b>&`, `<img src=x onerror=alert(1)> & <a href="?">more</a>`
	r.pass(name, "create", "error", message)
	for i := range 5000 {
		if i%700 == 0 {
			r.pass(fmt.Sprint("order-", i), "create", "pending", strings.Repeat("Deployment shop/orders is not ready: Replicas: 1/3; ", 1+i/2000))
		} else {
			r.pass(fmt.Sprint("order-", i), "startup", "done", "")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/passes/", r)
	server := httptest.NewServer(mux)
	defer server.Close()
	b.Open(server.URL + "/debug/passes/")
	b.Screenshots("thousands")
	expect.Contains(t, b.Text(), name, message)
	for _, view := range []struct{ link, name string }{{name, "story"}, {" ago", "pass"}} {
		b.Click(view.link)
		expect.Contains(t, b.Text(), name, message)
		b.Screenshots("thousands-" + view.name)
	}
	b.Open(server.URL + "/debug/passes/?q=%22%3E%3Cb%3Ex")
	expect.Contains(t, b.Text(), "No object matches")
}

func TestInstallShowsWhatItsSamplerKeepsFromTheExporter(t *testing.T) {
	for sampler, want := range map[string]int{"always_off": 0, "parentbased_traceidratio": 1} {
		exports := make(chan string, 10)
		collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { exports <- req.URL.Path }))
		t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/v1/traces")
		t.Setenv("OTEL_TRACES_SAMPLER", sampler)
		in, shutdown, err := inspect.Install(t.Context(), inspect.Options{})
		expect.NoError(t, err)
		r := rig{in, t, otel.GetTracerProvider()}
		r.pass("a", "create", "done", "")
		expect.NoError(t, shutdown(t.Context()))
		if collector.Close(); len(exports) != want || len(r.story("a").Passes[0].Spans) != 2 {
			t.Errorf("%s: %d exports, and the page has %+v", sampler, len(exports), r.story("a"))
		}
	}
	for _, name := range []string{"OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER", "OTEL_PROPAGATORS", "OTEL_TRACES_SAMPLER_ARG", "OTEL_TRACES_SAMPLER"} {
		t.Setenv("OTEL_TRACES_SAMPLER", "traceidratio")
		t.Setenv(name, "pigeon")
		_, _, err := inspect.Install(t.Context(), inspect.Options{})
		expect.Error(t, err, name, "pigeon", "use ")
	}
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// BenchmarkAMillionPasses fails if the history outgrows MaxBytes, and times the list.
func BenchmarkAMillionPasses(b *testing.B) {
	for _, maxBytes := range []int{32 << 20, 512 << 20} {
		b.Run(fmt.Sprint(maxBytes>>20, "MiB"), func(b *testing.B) {
			before, r := heapInUse(), newRig(b, inspect.Options{MaxBytes: maxBytes})
			for i := range 1_000_000 {
				if n := i % 100_000; n%50 == 0 {
					r.pass(fmt.Sprint("widget-", n), "retry", "error", fmt.Sprint("the provider refused request ", i))
				} else {
					r.pass(fmt.Sprint("widget-", n), "requeue", "done", "")
				}
			}
			used := heapInUse() - before
			if used > maxBytes {
				b.Errorf("the history takes %d bytes", used)
			}
			for b.Loop() {
				r.get("")
			}
			b.ReportMetric(float64(used)/(1<<20), "MiB")
			b.ReportMetric(float64(decode[list](r, "").Matches), "objects")
		})
	}
}

// It is the race detector that fails this test.
func TestAnExporterMayReadASpanWhileItsPassEnds(t *testing.T) {
	exported := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(exported), sdktrace.WithSpanProcessor(inspect.New(inspect.Options{})))
	tracer := provider.Tracer(telemetry.Scope)
	ctx, root := tracer.Start(t.Context(), "reconcile")
	_, request := tracer.Start(ctx, "get", trace.WithAttributes(telemetry.RequestVerb.String("get")))
	request.End()
	attributes, read := exported.Ended()[0].Attributes(), make(chan string)
	go func() { read <- attributes[0].Value.AsString() }()
	root.End()
	if verb := <-read; verb != "get" {
		t.Errorf("the exporter read %q", verb)
	}
}

// It is the race detector that fails this test. One round alone seldom meets the race.
func TestThePageMayReadAPassWhileItEnds(t *testing.T) {
	for range 50 {
		r := newRig(t, inspect.Options{})
		_, root := r.begin("a", "create")
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				for range 20 {
					r.get("format=json")
				}
			})
		}
		expect.Contains(t, r.get("").Body.String(), "shop/a")
		root.End()
		readers.Wait()
	}
}

func TestLongSpanNamesCountTowardsMaxBytes(t *testing.T) {
	r := newRig(t, inspect.Options{MaxBytes: 100 << 10})
	for i := range 50 {
		ctx, root := r.begin(fmt.Sprint("w", i), "create")
		for range 10 {
			_, span := telemetry.Start(ctx, strings.Repeat("x", 1000))
			span.End()
		}
		root.End()
	}
	if kept := decode[list](r, "").Matches; kept == 0 || kept > 10 {
		t.Errorf("%d objects of over 10 KB each are kept in 100 KB", kept)
	}
}
