package ctrlkit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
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
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit"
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
	t         *testing.T
	namespace string
	// server is what the next controller connects with.
	server *rest.Config
	spans  *tracetest.SpanRecorder
	traces *sdktrace.TracerProvider

	mu       sync.Mutex
	calls    map[string][]string
	barriers int
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newSerialRig(t)
}

func newSerialRig(t *testing.T) *rig {
	c, namespace := testenv.New(t)
	return rigOn(t, c, namespace)
}

func rigOn(t *testing.T, c *kittest.Cluster, namespace string) *rig {
	r := &rig{Rig: testenv.NewRig(t, c), t: t, namespace: namespace, server: c.Config(), spans: tracetest.NewSpanRecorder(), calls: map[string][]string{}}
	r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("requests: %.8000s\nlog:\n%.8000s", fmt.Sprint(c.Requests()), strings.Join(r.Logged(""), "\n"))
		}
	})
	return r
}

var clustersInMemory atomic.Int32

// onFakeClock runs a test in memory, where hours take no time.
func onFakeClock(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
		// The name is for metrics too, which all tests share.
		r := rigOn(t, c, fmt.Sprint("memory-", clustersInMemory.Add(1)))
		create(r, &corev1.Namespace{ObjectMeta: metaIn("", r.namespace)})
		r.traces = sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
		test(r)
	})
}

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
	cfg.Namespaces = append(cfg.Namespaces, r.namespace)
	calls := recorded(r, reconciler)
	if cfg.Finalizer == "" && len(cfg.FormerFinalizers) == 0 {
		calls.OnDelete = nil
	}
	c, err := ctrlkit.Start(r.Context(), r.server, calls, cfg)
	if err == nil {
		r.t.Cleanup(func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = c.Stop(ctx) // a test may leave a pass waiting for its context
			<-c.Done()
		})
	}
	return c, err
}

func start[T client.Object](r *rig, reconciler ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) *ctrlkit.Controller {
	r.t.Helper()
	c, err := tryStart(r, reconciler, cfg)
	r.must(err)
	return c
}

func (r *rig) stop(c *ctrlkit.Controller) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	r.must(c.Stop(ctx))
}

// usual has a finalizer and a Ready condition.
func usual() config { return config{Finalizer: ours, Condition: "Ready"} }

func (r *rig) must(err error) {
	r.t.Helper()
	expect.NoError(r.t, err)
}

// check is must for code that does not run on the test's goroutine.
func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Error(err)
	}
}

func (r *rig) meta(name string, finalizers ...string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name, Finalizers: finalizers}
}

func (r *rig) widget(name string, finalizers ...string) *widget {
	r.t.Helper()
	return create(r, &widget{ObjectMeta: r.meta(name, finalizers...)})
}

func create[T client.Object](r *rig, obj T) T {
	r.t.Helper()
	r.check(r.Client().Create(r.t.Context(), obj))
	return obj
}

func get[T client.Object](r *rig, obj T) T {
	r.t.Helper()
	return kittest.WaitFor(r.t, r.Cluster, obj, nil)
}

// metadataOf lets the helpers work on an object that does not decode.
func (r *rig) metadataOf(obj client.Object) client.Object {
	gvk, err := r.Client().GroupVersionKindFor(obj)
	r.check(err)
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName()}}
	target.SetGroupVersionKind(gvk)
	return target
}

func (r *rig) remove(obj client.Object) {
	r.t.Helper()
	r.check(r.Client().Delete(r.t.Context(), r.metadataOf(obj)))
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

func (r *rig) patch(obj client.Object, format string, args ...any) {
	r.t.Helper()
	r.check(r.Client().Patch(r.t.Context(), r.metadataOf(obj), mergePatch(format, args...)))
}

func (r *rig) setValue(obj client.Object, value string) {
	r.t.Helper()
	r.patch(obj, `{"spec":{"value":%q}}`, value)
}

func (r *rig) forceOff(obj client.Object) {
	r.t.Helper()
	r.patch(obj, `{"metadata":{"finalizers":null}}`)
}

func (r *rig) gone(obj client.Object) {
	r.t.Helper()
	kittest.WaitGone(r.t, r.Cluster, obj)
}

func (r *rig) waitFor(w *widget, ok func(*widget) bool) *widget {
	r.t.Helper()
	return kittest.WaitFor(r.t, r.Cluster, w, ok)
}

func readiness(w *widget) metav1.Condition {
	if c := meta.FindStatusCondition(w.Status.Conditions, "Ready"); c != nil {
		return *c
	}
	return metav1.Condition{}
}

// reaches waits until Ready has a reason for the current generation.
func (r *rig) reaches(w *widget, reason string) *widget {
	r.t.Helper()
	return r.waitFor(w, func(w *widget) bool {
		return readiness(w).Reason == reason && w.Status.ObservedGeneration == w.Generation
	})
}

func (r *rig) ready(w *widget) *widget {
	r.t.Helper()
	return r.reaches(w, "Reconciled")
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	expect.Eventually(r.t, what, holds)
}

func receive[T any](r *rig, what string, from <-chan T) T {
	r.t.Helper()
	return expect.Receive(r.t, what, from)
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
	r.t.Helper()
	r.eventually(fmt.Sprintf("%s has had %d passes", name, count), func() bool { return len(r.passes(name)) >= count })
	return r.passes(name)
}

// settle returns once the controller has dealt with every event so far: a new
// widget comes behind them in the watch and in the queue.
func (r *rig) settle() { r.t.Helper(); r.settleWith(&widget{}) }

func (r *rig) settleWith(barrier client.Object) {
	r.t.Helper()
	for range 2 { // the second is for what the passes before the first have caused
		r.barriers++
		next := barrier.DeepCopyObject().(client.Object)
		next.SetNamespace(r.namespace)
		next.SetName(fmt.Sprintf("%s%s-%d", barrierPrefix, r.namespace, r.barriers))
		r.waitPasses(create(r, next).GetName(), 1)
		r.eventually("no pass runs", func() bool { return len(r.spans.Started()) == len(r.spans.Ended()) })
	}
}

func (r *rig) callsOf(name string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls[name])
}

func (r *rig) wantCalls(name string, want ...string) {
	r.t.Helper()
	if got := r.callsOf(name); !slices.Equal(got, want) {
		r.t.Errorf("calls for %s: %v, want %v", name, got, want)
	}
}

func (r *rig) writesTo(name string) []kittest.Request {
	return slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return q.Name != name })
}

func (r *rig) wantWrites(name string, want int) {
	r.t.Helper()
	if got := r.writesTo(name); len(got) != want {
		r.t.Errorf("%d writes to %s, want %d: %v", len(got), name, want, got)
	}
}

func (r *rig) reads(name string) int {
	return len(slices.DeleteFunc(r.Requests(), func(q kittest.Request) bool { return q.Verb != "get" || q.Name != name }))
}

func (r *rig) wantFinalizers(obj client.Object, want ...string) {
	r.t.Helper()
	if got := get(r, obj).GetFinalizers(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.t.Errorf("finalizers %v, want %v", got, want)
	}
}

func (r *rig) wantNoFailure() {
	r.t.Helper()
	if lines := r.Logged(`"error"=`); len(lines) > 0 {
		r.t.Errorf("errors were logged: %v", lines)
	}
	for _, span := range r.spans.Ended() {
		if span.Status().Code == codes.Error && attributeOf(span, "request.verb") == "" {
			r.t.Errorf("span %q failed: %s", span.Name(), span.Status().Description)
		}
	}
}

func (r *rig) wantContains(text string, parts ...string) {
	r.t.Helper()
	expect.Contains(r.t, text, parts...)
}

// warning waits for a Warning event about an object.
func (r *rig) warning(name, reason string) eventsv1.Event {
	r.t.Helper()
	event := r.AwaitEvent(r.namespace, name, reason)
	if event.Type != "Warning" {
		r.t.Errorf("the event %s is of type %s", reason, event.Type)
	}
	return event
}

func isApply(q kittest.Request) bool   { return q.PatchType == types.ApplyYAMLPatchType }
func isRelease(q kittest.Request) bool { return q.PatchType == types.JSONPatchType }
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
