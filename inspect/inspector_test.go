package inspect_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// The tests of the history make up the spans of passes.

func (r page) begin(name, trigger string) (context.Context, trace.Span) {
	return r.traces.Tracer(telemetry.Scope).Start(context.Background(), "reconcile Widget", trace.WithAttributes(
		telemetry.ControllerName.String("widget"), telemetry.ResourceKind.String("Widget"), telemetry.ResourceNamespace.String("shop"),
		telemetry.ResourceName.String(name), telemetry.ResourceUID.String("uid-of-"+name), telemetry.Trigger.String(trigger),
	))
}

// pass runs one with a write. An outcome that begins with "delete " is on that path.
func (r page) pass(name, trigger, outcome, message string) {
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

func (r page) story(name string) story { return decode[story](r, "controller=widget&uid=uid-of-"+name) }

func TestAStoryFoldsRepeatsAndShowsAPassThatIsStillRunning(t *testing.T) {
	r := newPage(t, inspect.Options{})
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

func TestThePastOfHealthyAndDepartedObjectsIsDroppedBeforeThatOfStuckOnes(t *testing.T) {
	r := newPage(t, inspect.Options{MaxBytes: 100 << 10})
	r.pass("stuck", "create", "error", "since the start")
	for i := range 1000 {
		r.pass(fmt.Sprint("w", i), "create", []string{"done", "delete done"}[i%2], "")
	}
	got := decode[list](r, "").Dropped
	if len(r.story("stuck").Passes) != 1 || got.Stuck != 0 || got.Departed < 499 || got.Healthy < 400 {
		t.Errorf("dropped %+v", got)
	}
	expect.Contains(t, r.get("").Body.String(), fmt.Sprint(got.Healthy, " healthy and 0 stuck"))
}

func TestWhatNeedsAttentionComesFirstAndNothingLeavesTheListForRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := inMemory(t, inspect.Options{MaxBytes: 4 << 10})
		start(o, both(obey), usual())
		for _, value := range []string{"ok", "pause", "spin", "wait", "fail", "fail-later", "hang"} {
			o.widget(value, value)
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		for query, want := range map[string]string{
			"":               "[hang overdue fail failing fail-later failing wait pending spin busy pause paused ok healthy]",
			"q=Not+Yet":      "[wait pending]",
			"state=busy":     "[spin busy]",
			"offset=5":       "[pause paused ok healthy]",
			"kind=Gadget":    "[]",
			"namespace=away": "[]",
		} {
			if got := fmt.Sprint(decode[list](o.page, query).Objects); got != want {
				t.Errorf("%s: got %s, want %s", query, got, want)
			}
		}
		if dropped := decode[list](o.page, "").Dropped; dropped.Healthy == 0 {
			t.Errorf("the history had room for all: %+v", dropped)
		}
	})
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// BenchmarkAMillionPasses fails if the history outgrows MaxBytes.
func BenchmarkAMillionPasses(b *testing.B) {
	for _, maxBytes := range []int{32 << 20, 512 << 20} {
		b.Run(fmt.Sprint(maxBytes>>20, "MiB"), func(b *testing.B) {
			before, r := heapInUse(), newPage(b, inspect.Options{MaxBytes: maxBytes})
			for i := range 1_000_000 {
				if n := i % 100_000; n%50 == 0 {
					r.pass(fmt.Sprint("widget-", n), "retry", "error", fmt.Sprint("the provider refused request ", i))
				} else {
					r.pass(fmt.Sprint("widget-", n), "requeue", "done", "")
				}
			}
			used := heapInUse() - before
			runtime.KeepAlive(r)
			if used > maxBytes {
				b.Errorf("the history takes %d bytes", used)
			}
			b.ReportMetric(float64(used)/(1<<20), "MiB")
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
		r := newPage(t, inspect.Options{})
		r.pass("a", "create", "done", "")
		_, root := r.begin("a", "update")
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				for range 20 {
					r.get("controller=widget&uid=uid-of-a")
				}
			})
		}
		expect.Contains(t, r.get("controller=widget&uid=uid-of-a").Body.String(), "running for")
		root.End()
		readers.Wait()
	}
}

func TestTheSlowestOfManySpansAtOnceIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newPage(t, inspect.Options{})
		ctx, root := r.begin("a", "create")
		var spans sync.WaitGroup
		for i := range 250 {
			_, span := telemetry.Start(ctx, fmt.Sprint("call ", i))
			spans.Go(func() { time.Sleep(time.Duration(i) * time.Second); span.End() })
		}
		spans.Wait()
		root.End()
		expect.Contains(t, r.get("trace="+r.story("a").Passes[0].TraceID).Body.String(), "call 249", "51 quicker spans")
	})
}

func TestLongSpanNamesCountTowardsMaxBytes(t *testing.T) {
	r := newPage(t, inspect.Options{MaxBytes: 100 << 10})
	for i := range 50 {
		ctx, root := r.begin(fmt.Sprint("w", i), "create")
		for range 10 {
			_, span := telemetry.Start(ctx, strings.Repeat("x", 1000))
			span.End()
		}
		root.End()
	}
	if kept := 50 - decode[list](r, "").Dropped.Stuck; kept == 0 || kept > 10 {
		t.Errorf("%d objects of over 10 KB each are kept in 100 KB", kept)
	}
}
