package inspect_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/browser"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// No test here is parallel, since a page shows every controller of the process.
func TestMain(m *testing.M) { testenv.Main(m) }

type (
	widget  = testapi.Widget
	request = ctrlkit.Request[*widget]
	config  = ctrlkit.Config[*widget]
	method  = func(context.Context, *request) (ctrlkit.Action, error)
)

const ours, foreign = "test.ctrlkit.dev/cleanup", "other.example.com/keep"

// page is an inspector with a provider that feeds it.
type page struct {
	*inspect.Inspector
	t      testing.TB
	traces trace.TracerProvider
}

func newPage(t testing.TB, opts inspect.Options) page {
	in := inspect.New(opts)
	return page{in, t, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(in))}
}

func (p page) get(query string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	p.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/any/prefix?"+query, nil))
	return reply
}

func decode[View any](p page, query string) (view View) {
	p.t.Helper()
	expect.NoError(p.t, json.Unmarshal(p.get("format=json&"+query).Body.Bytes(), &view))
	return view
}

type (
	row struct {
		Name, State string
		Since       time.Time
		Terminating *struct{ Finalizers []struct{ Name string } }
	}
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
	story struct{ Passes []pass }
)

func (r row) String() string { return r.Name + " " + r.State }

// operator is a process with a page, on a cluster.
type operator struct {
	*testenv.Rig
	page
	stops []func()
}

func inMemory(t testing.TB, opts inspect.Options) *operator {
	o := &operator{Rig: testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})), page: newPage(t, opts)}
	t.Cleanup(o.stop)
	return o
}

func start[T client.Object](o *operator, r ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) {
	cfg.Scheme, cfg.TracerProvider = testapi.Scheme(), o.traces
	c, err := ctrlkit.Start(o.Context(), o.Server, r, cfg)
	o.Must(err)
	o.stops = append(o.stops, func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = c.Stop(ctx) // a pass may be waiting for its context
		<-c.Done()
	})
}

// stop ends the process, so that the next has an empty page.
func (o *operator) stop() {
	for _, stop := range o.stops {
		stop()
	}
	o.stops, o.page = nil, newPage(o.T, inspect.Options{})
}

func usual() config {
	return config{Finalizer: ours, Condition: "Ready", PauseIf: func(w *widget) bool { return w.Spec.Value == "pause" }}
}

// obey does what the value of a Widget says.
func obey(ctx context.Context, req *request) (ctrlkit.Action, error) {
	req.Object.Status.Value = req.Object.Spec.Value
	switch value := req.Object.Spec.Value; {
	case strings.HasPrefix(value, "fail"):
		return ctrlkit.Done(), errors.New(value)
	case value == "wait":
		return ctrlkit.Pending("not yet", 0), nil
	case value == "spin":
		return ctrlkit.RequeueAfter(200 * time.Millisecond), nil
	case value == "hang":
		<-ctx.Done()
		return ctrlkit.Done(), ctx.Err()
	}
	return ctrlkit.Done(), nil
}

func both(f method) ctrlkit.Funcs[*widget] {
	return ctrlkit.Funcs[*widget]{OnCreateOrUpdate: f, OnDelete: f}
}

func (o *operator) widget(name, value string, finalizers ...string) *widget {
	o.T.Helper()
	w := &widget{ObjectMeta: o.Meta(name, finalizers...), Spec: testapi.WidgetSpec{Value: value}}
	o.Must(o.Client().Create(o.T.Context(), w, client.FieldOwner("kubectl")))
	return w
}

// named stands for a Widget, which may not decode.
func (o *operator) named(name string) client.Object {
	obj := &metav1.PartialObjectMetadata{ObjectMeta: o.Meta(name)}
	gvk, err := o.Client().GroupVersionKindFor(&widget{})
	o.Check(err)
	obj.SetGroupVersionKind(gvk)
	return obj
}

func merge(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

func (o *operator) patch(name, format string, args ...any) {
	o.T.Helper()
	o.Must(o.Client().Patch(o.T.Context(), o.named(name), merge(format, args...)))
}

func (o *operator) remove(name string) {
	o.T.Helper()
	o.Must(o.Client().Delete(o.T.Context(), o.named(name)))
}

// overwrite is what a careless peer does to a status.
func (o *operator) overwrite(name string) {
	o.Must(o.Client().Status().Patch(o.T.Context(), o.named(name), merge(`{"status":{"value":"theirs"}}`), client.FieldOwner("old-job")))
}

// window shows the page of an operator on a fake clock in a real browser. The browser and its
// server are outside of that clock, which stands still while they work.
type window struct {
	browser *browser.Browser
	url     string
	// actions go out to the browser, and its requests come in.
	actions  chan func()
	requests chan func(http.Handler)
	done     chan struct{}
}

func openWindow(t *testing.T) *window {
	w := &window{browser: browser.Start(t), actions: make(chan func()), requests: make(chan func(http.Handler)), done: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/passes/", func(reply http.ResponseWriter, req *http.Request) {
		recorded, served := httptest.NewRecorder(), make(chan struct{})
		w.requests <- func(h http.Handler) { h.ServeHTTP(recorded, req); close(served) }
		<-served
		maps.Copy(reply.Header(), recorded.Header())
		reply.WriteHeader(recorded.Code)
		_, _ = recorded.Body.WriteTo(reply) // the browser says if it got nothing
	})
	server := httptest.NewServer(mux)
	w.url = server.URL + "/debug/passes/?"
	go func() {
		for action := range w.actions {
			go func() {
				defer func() { w.done <- struct{}{} }()
				action()
			}()
		}
	}()
	t.Cleanup(func() { close(w.actions); server.Close() })
	return w
}

// visit is an operator with someone looking at its page.
type visit struct {
	*operator
	window *window
	text   string
}

func (w *window) run(t *testing.T, name string, test func(*visit)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(&visit{operator: inMemory(t, inspect.Options{}), window: w}) })
	})
}

func (v *visit) do(action func(*browser.Browser)) *visit {
	w := v.window
	w.actions <- func() { action(w.browser); v.text = w.browser.Text() }
	for {
		select {
		case serve := <-w.requests:
			serve(v.Inspector)
		case <-w.done:
			return v
		}
	}
}

// after lets time pass, and opens the list with a query.
func (v *visit) after(d time.Duration, query string) *visit {
	time.Sleep(d)
	synctest.Wait()
	return v.do(func(b *browser.Browser) { b.Open(v.window.url + query) })
}

func (v *visit) click(link string) *visit { return v.do(func(b *browser.Browser) { b.Click(link) }) }

// sees looks for texts, with any space between their words.
func (v *visit) sees(texts ...string) *visit {
	v.T.Helper()
	expect.Contains(v.T, strings.Join(strings.Fields(v.text), " "), texts...)
	return v
}

func (v *visit) misses(text string) *visit {
	v.T.Helper()
	if strings.Contains(strings.Join(strings.Fields(v.text), " "), text) {
		v.T.Errorf("the page has %q:\n%s", text, v.text)
	}
	return v
}
