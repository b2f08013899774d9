package ctrlkit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	testenv.Main(m)
}

type (
	widget  = testapi.Widget
	request = ctrlkit.Request[*widget]
	funcs   = ctrlkit.Funcs[*widget]
	config  = ctrlkit.Config[*widget]
)

const (
	ours    = "test.ctrlkit.dev/cleanup"
	foreign = "other.example.com/keep"

	patience      = time.Minute
	barrierPrefix = "barrier-"
)

// rig is one test's namespace on the real server, with what its controllers did.
type rig struct {
	*testenv.Rig
	spans  *tracetest.SpanRecorder
	traces *sdktrace.TracerProvider

	mu       sync.Mutex
	calls    map[string][]string
	barriers int
}

func newRig(t *testing.T) *rig { return rigOn(testenv.OnServer(t)) }

func rigOn(base *testenv.Rig) *rig {
	r := &rig{Rig: base, spans: tracetest.NewSpanRecorder(), calls: map[string][]string{}}
	r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.T.Cleanup(func() {
		if r.T.Failed() {
			r.T.Logf("requests: %.8000s\nlog:\n%.8000s", fmt.Sprint(r.Requests()), strings.Join(r.Logged(""), "\n"))
		}
	})
	return r
}

func onFakeClock(t *testing.T, test func(*rig)) {
	testenv.OnFakeClock(t, func(base *testenv.Rig) {
		r := rigOn(base)
		// The name is for metrics too, which all tests share.
		r.Namespace = testenv.Create(r, &corev1.Namespace{ObjectMeta: metaIn("", fmt.Sprint("memory-", clustersInMemory.Add(1)))}).Name
		r.traces = sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
		test(r)
	})
}

var clustersInMemory atomic.Int32

// recorded notes each call under the object's name, and keeps barriers from inner.
func recorded[T client.Object](r *rig, inner ctrlkit.Reconciler[T]) ctrlkit.Funcs[T] {
	type method = func(context.Context, *ctrlkit.Request[T]) (ctrlkit.Action, error)
	wrap := func(name string, call method) method {
		return func(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
			if strings.HasPrefix(req.Object.GetName(), barrierPrefix) {
				return ctrlkit.Done(), nil
			}
			r.mu.Lock()
			r.calls[req.Object.GetName()] = append(r.calls[req.Object.GetName()], name)
			r.mu.Unlock()
			return call(ctx, req)
		}
	}
	return ctrlkit.Funcs[T]{OnCreateOrUpdate: wrap("create", inner.CreateOrUpdate), OnDelete: wrap("delete", inner.Delete)}
}

func tryStart[T client.Object](r *rig, reconciler ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) (*ctrlkit.Controller, error) {
	cfg.Scheme, cfg.TracerProvider = testapi.Scheme(), r.traces
	cfg.Namespaces = append(cfg.Namespaces, r.Namespace)
	calls := recorded(r, reconciler)
	if cfg.Finalizer == "" && len(cfg.FormerFinalizers) == 0 {
		calls.OnDelete = nil
	}
	c, err := ctrlkit.Start(r.Context(), r.Server, calls, cfg)
	if err == nil {
		r.T.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = c.Stop(ctx) // a test may leave a pass waiting for its context
			<-c.Done()
		})
	}
	return c, err
}

func start[T client.Object](r *rig, reconciler ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) *ctrlkit.Controller {
	r.T.Helper()
	c, err := tryStart(r, reconciler, cfg)
	r.Must(err)
	return c
}

func (r *rig) stop(c *ctrlkit.Controller) {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), patience)
	defer cancel()
	r.Must(c.Stop(ctx))
}

// usual has a finalizer and a Ready condition.
func usual() config { return config{Finalizer: ours, Condition: "Ready"} }

func (r *rig) widget(name string, finalizers ...string) *widget {
	r.T.Helper()
	return testenv.Create(r, &widget{ObjectMeta: r.Meta(name, finalizers...)})
}

// metadataOf lets the helpers work on an object that does not decode.
func (r *rig) metadataOf(obj client.Object) client.Object {
	gvk, err := r.Client().GroupVersionKindFor(obj)
	r.Check(err)
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName()}}
	target.SetGroupVersionKind(gvk)
	return target
}

func (r *rig) remove(obj client.Object) {
	r.T.Helper()
	r.Check(r.Client().Delete(r.T.Context(), r.metadataOf(obj)))
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

func (r *rig) patch(obj client.Object, format string, args ...any) {
	r.T.Helper()
	r.Check(r.Client().Patch(r.T.Context(), r.metadataOf(obj), mergePatch(format, args...)))
}

func (r *rig) setValue(obj client.Object, value string) {
	r.T.Helper()
	r.patch(obj, `{"spec":{"value":%q}}`, value)
}

func (r *rig) forceOff(obj client.Object) {
	r.T.Helper()
	r.patch(obj, `{"metadata":{"finalizers":null}}`)
}

func (r *rig) waitFor(w *widget, ok func(*widget) bool) *widget {
	r.T.Helper()
	return kittest.WaitFor(r.T, r.Cluster, w, ok)
}

func readiness(w *widget) metav1.Condition {
	if c := meta.FindStatusCondition(w.Status.Conditions, "Ready"); c != nil {
		return *c
	}
	return metav1.Condition{}
}

// reaches waits until Ready has a reason for the current generation.
func (r *rig) reaches(w *widget, reason string) *widget {
	r.T.Helper()
	return r.waitFor(w, func(w *widget) bool {
		return readiness(w).Reason == reason && w.Status.ObservedGeneration == w.Generation
	})
}

func (r *rig) ready(w *widget) *widget {
	r.T.Helper()
	return r.reaches(w, "Reconciled")
}

func receive[T any](r *rig, what string, from <-chan T) T {
	r.T.Helper()
	return expect.Receive(r.T, what, from)
}

func attributeOf(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return ""
}

// passes returns the ended passes of an object.
func (r *rig) passes(name string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return attributeOf(s, "resource.name") != name })
}

func (r *rig) waitPasses(name string, count int) []sdktrace.ReadOnlySpan {
	r.T.Helper()
	r.Eventually(fmt.Sprintf("%s has had %d passes", name, count), func() bool { return len(r.passes(name)) >= count })
	return r.passes(name)
}

// settle returns once the controller has dealt with every event so far: a new
// widget comes behind them in the watch and in the queue.
func (r *rig) settle() { r.T.Helper(); r.settleWith(&widget{}) }

func (r *rig) settleWith(barrier client.Object) {
	r.T.Helper()
	for range 2 { // the second is for what the passes before the first have caused
		r.barriers++
		next := barrier.DeepCopyObject().(client.Object)
		next.SetNamespace(r.Namespace)
		next.SetName(fmt.Sprintf("%s%s-%d", barrierPrefix, r.Namespace, r.barriers))
		r.waitPasses(testenv.Create(r, next).GetName(), 1)
		r.Eventually("no pass runs", func() bool { return len(r.spans.Started()) == len(r.spans.Ended()) })
	}
}

func (r *rig) callsOf(name string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls[name])
}

func (r *rig) wantCalls(name string, want ...string) {
	r.T.Helper()
	if got := r.callsOf(name); !slices.Equal(got, want) {
		r.T.Errorf("calls for %s: %v, want %v", name, got, want)
	}
}

func (r *rig) writesTo(name string) []kittest.Request {
	return slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return q.Name != name })
}

func (r *rig) wantWrites(name string, want int) {
	r.T.Helper()
	if got := r.writesTo(name); len(got) != want {
		r.T.Errorf("%d writes to %s, want %d: %v", len(got), name, want, got)
	}
}

func (r *rig) reads(name string) int {
	return len(slices.DeleteFunc(r.Requests(), func(q kittest.Request) bool { return q.Verb != "get" || q.Name != name }))
}

func (r *rig) wantFinalizers(obj client.Object, want ...string) {
	r.T.Helper()
	if got := testenv.Get(r, obj).GetFinalizers(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.T.Errorf("finalizers %v, want %v", got, want)
	}
}

func (r *rig) wantNoFailure() {
	r.T.Helper()
	if lines := r.Logged(`"error"=`); len(lines) > 0 {
		r.T.Errorf("errors were logged: %v", lines)
	}
	for _, span := range r.spans.Ended() {
		if span.Status().Code == codes.Error && attributeOf(span, "request.verb") == "" {
			r.T.Errorf("span %q failed: %s", span.Name(), span.Status().Description)
		}
	}
}

func (r *rig) wantContains(text string, parts ...string) {
	r.T.Helper()
	expect.Contains(r.T, text, parts...)
}

// warning waits for a Warning event about an object.
func (r *rig) warning(name, reason string) eventsv1.Event {
	r.T.Helper()
	event := r.AwaitEvent(r.Namespace, name, reason)
	if event.Type != "Warning" {
		r.T.Errorf("the event %s is of type %s", reason, event.Type)
	}
	return event
}

func isApply(q kittest.Request) bool   { return q.PatchType == types.ApplyYAMLPatchType }
func isRelease(q kittest.Request) bool { return q.PatchType == types.JSONPatchType && !isStatus(q) }
func isStatus(q kittest.Request) bool  { return q.Subresource == "status" }

// gate holds passes until the test opens it.
type gate struct {
	entered chan struct{}
	opened  chan struct{}
}

func newGate() *gate { return &gate{entered: make(chan struct{}, 100), opened: make(chan struct{})} }

func (g *gate) open() { close(g.opened) }

func (g *gate) wait(ctx context.Context) error {
	g.entered <- struct{}{}
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// does makes a reconciler's function that is Done unless it fails.
func does(f func(context.Context, *request) error) func(context.Context, *request) (ctrlkit.Action, error) {
	return func(ctx context.Context, req *request) (ctrlkit.Action, error) { return ctrlkit.Done(), f(ctx, req) }
}

// copyValue is a reconciler that reports the spec that it saw.
var copyValue = funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
	req.Object.Status.Value = req.Object.Spec.Value
	return nil
})}

func metaIn(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// managedWidget has a spec, without which the server would keep no managedFields.
func (r *rig) managedWidget(name string) *widget {
	return testenv.Create(r, &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: "first"}})
}

// every calls do at an interval until the result is called.
func every(interval time.Duration, do func()) (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(interval):
				do()
			}
		}
	})
	return func() { close(done); running.Wait() }
}

func (r *rig) patchStatusAs(owner, name, status string) {
	r.Check(r.Client().Status().Patch(r.T.Context(), &widget{ObjectMeta: r.Meta(name)}, mergePatch(`{"status":%s}`, status), client.FieldOwner(owner)))
}

// hangOnce leaves the first request that matches without an answer.
func (r *rig) hangOnce(match func(*http.Request) bool) *atomic.Bool {
	var struck atomic.Bool
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if match(req) && struck.CompareAndSwap(false, true) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}
		return next.RoundTrip(req)
	})
	return &struck
}

func returns(action ctrlkit.Action, err error) func(context.Context, *request) (ctrlkit.Action, error) {
	return func(context.Context, *request) (ctrlkit.Action, error) { return action, err }
}

func conditionOf(w *widget, conditionType string) metav1.Condition {
	if c := meta.FindStatusCondition(w.Status.Conditions, conditionType); c != nil {
		return *c
	}
	return metav1.Condition{}
}

func (r *rig) graph(steps ...dag.Step[*widget]) ctrlkit.Reconciler[*widget] {
	g, err := dag.New(steps)
	r.Must(err)
	return g
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept puts a proxy between the next controller and the server.
func (r *rig) intercept(proxy func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	r.Server.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return proxy(req, next) })
	})
}

// silentBody forwards nothing until its request ends.
type silentBody struct {
	io.Closer
	ctx context.Context
}

func (b silentBody) Read([]byte) (int, error) {
	<-b.ctx.Done()
	return 0, b.ctx.Err()
}
