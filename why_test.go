package ctrlkit_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about traces that say why. They pin the names of those attributes too.

func (r *rig) wantAttributes(span sdktrace.ReadOnlySpan, pairs ...string) {
	r.t.Helper()
	got := map[string]string{}
	for _, attr := range span.Attributes() {
		got[string(attr.Key)] = fmt.Sprint(attr.Value.AsInterface())
	}
	for pair := range slices.Chunk(pairs, 2) {
		if got[pair[0]] != pair[1] {
			r.t.Errorf("%s of %s is %q, want %q", pair[0], span.Name(), got[pair[0]], pair[1])
		}
	}
}

func (r *rig) lastSpan(name string) sdktrace.ReadOnlySpan {
	r.t.Helper()
	for _, span := range slices.Backward(r.spans.Ended()) {
		if span.Name() == name {
			return span
		}
	}
	r.t.Fatalf("there is no span %q", name)
	return nil
}

// copySecret is a set that tracks the Secret "source" and keeps a copy of it.
func (r *rig) copySecret(then ctrlkit.Action) children.Set[*widget] {
	return children.Set[*widget]{
		Name: "copy", Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(ctx context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			var source corev1.Secret
			err := req.Track(ctx, client.ObjectKey{Namespace: r.namespace, Name: "source"}, &source)
			return []client.Object{&corev1.Secret{ObjectMeta: r.meta("copy"), Data: source.Data, Immutable: new(req.Object.Spec.Size > 0)}}, then, err
		},
	}
}

func (r *rig) patchAs(owner string, obj client.Object, patch string) {
	r.must(r.Client().Patch(r.t.Context(), r.metadataOf(obj), mergePatch("%s", patch), client.FieldOwner(owner)))
}

func TestAPassSaysWhoWokeItWithWhatAndWhyItWaits(t *testing.T) {
	r := newRig(t)
	source := create(r, &corev1.Secret{ObjectMeta: r.meta("source"), StringData: map[string]string{"key": "1"}})
	set := r.copySecret(ctrlkit.Pending("for the tide", time.Hour).WithReason("Ebb"))
	start(r, r.graph(dag.Step[*widget]{Name: "copy", Run: set}), config{})
	w := r.managedWidget("a")
	r.wantAttributes(r.waitPasses("a", 1)[0], "reconcile.reason", "Ebb", "reconcile.message", "copy: for the tide", "reconcile.next_seconds", "3600")
	r.wantAttributes(r.lastSpan("step copy"), "reconcile.reason", "Ebb", "reconcile.message", "for the tide")

	r.patchAs("alice", w, `{"metadata":{"labels":{"tier":"gold"}},"spec":{"value":"new"}}`)
	r.wantAttributes(r.waitPasses("a", 2)[1], "reconcile.trigger.object", "Widget "+r.namespace+"/a", "reconcile.trigger.manager", "alice",
		"reconcile.changed_fields", "[metadata.labels.tier spec.value]")

	r.patchAs("vault", source, `{"stringData":{"key":"2"}}`)
	r.wantAttributes(r.waitPasses("a", 3)[2], "reconcile.trigger.object", "Secret "+r.namespace+"/source", "reconcile.trigger.manager", "vault",
		"reconcile.changed_fields", "")

	r.patchAs("bob", &corev1.Secret{ObjectMeta: r.meta("copy")}, `{"stringData":{"key":"3"}}`)
	r.wantAttributes(r.waitPasses("a", 4)[3], "reconcile.trigger", "child", "reconcile.trigger.manager", "bob")
	r.wantAttributes(r.lastSpan("apply Secret"), "reconcile.changed_fields", "[data.key]")
	if lines := r.Logged("for the tide"); len(lines) != 1 {
		t.Errorf("the log has %q", lines)
	}
}

func TestAPassLinksToThePassWhoseWriteWokeIt(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, using(&widget{}, "Ready"))
	user := r.reaches(r.user("user", "used"), "DependencyNotReady")
	r.waitPasses("user", 1)
	r.user("used", "")
	r.ready(user)
	r.settle()
	passes := r.passes("user")
	last := passes[len(passes)-1]
	r.wantAttributes(last, "reconcile.trigger", "used", "reconcile.uses", "[Widget "+r.namespace+"/used]")
	r.setValue(&widget{ObjectMeta: r.meta("used")}, "missing")
	r.reaches(user, "DependencyNotReady")
	r.settle()
	r.user("missing", "") // whose pass makes "used" Ready, whose pass wakes the user
	r.eventually("a pass links to one of the used object", func() bool {
		return slices.ContainsFunc(r.passes("user"), func(pass sdktrace.ReadOnlySpan) bool {
			return slices.ContainsFunc(r.passes("used"), func(writer sdktrace.ReadOnlySpan) bool {
				return len(pass.Links()) == 1 && pass.Links()[0].SpanContext.TraceID() == writer.SpanContext().TraceID()
			})
		})
	})
}

func TestASecretsValueIsInNoSpanLogEventOrPage(t *testing.T) {
	r, page := newRig(t), inspect.New(inspect.Options{})
	r.traces.RegisterSpanProcessor(page)
	const planted = "hunter2hunter2"
	plant := func(n int) string {
		return fmt.Sprintf(`{"metadata":{"labels":{"l":"%s%d"},"annotations":{"a":"%[1]s%[2]d"}},"stringData":{"key":"%[1]s%[2]d"}}`, planted, n)
	}
	source, child := r.secret("source"), &corev1.Secret{ObjectMeta: r.meta("copy")}
	r.patchAs("test", source, plant(0))
	cfg := usual()
	cfg.Uses = []ctrlkit.Use[*widget]{{Kind: source, Keys: func(*widget) []client.ObjectKey { return []client.ObjectKey{{Name: "source"}} }}}
	start(r, r.copySecret(ctrlkit.Done()), cfg)
	start(r, ctrlkit.Funcs[*corev1.Secret]{}, ctrlkit.Config[*corev1.Secret]{})
	w := r.ready(r.widget("a"))
	r.patchAs("test", child, plant(1))
	r.patch(w, `{"spec":{"value":%q,"size":1}}`, planted)
	r.patchStatusAs("peer", "a", fmt.Sprintf(`{"note":%q}`, planted))
	r.ready(w)
	r.patchAs("test", source, plant(2)) // which the immutable copy refuses
	r.warning("a", "Failed")
	r.patch(w, `{"spec":{"interval":%q}}`, planted)
	r.warning("a", "DecodeFailed")
	r.remove(source)
	r.warning("source", "InUse")

	var events eventsv1.EventList
	r.must(r.Client().List(t.Context(), &events, client.InNamespace(r.namespace)))
	told, _ := json.Marshal(events)
	told = fmt.Append(told, r.Logged(""))
	queries := []string{"", "controller=widget&uid=" + string(w.UID), "controller=secret&uid=" + string(source.UID)}
	for _, span := range r.spans.Ended() {
		attributes, _ := json.Marshal(span.Attributes())
		told = fmt.Append(told, span.Name(), string(attributes), span.Status(), span.Events())
		queries = append(queries, "trace="+span.SpanContext().TraceID().String())
	}
	for _, query := range queries {
		reply := httptest.NewRecorder()
		page.ServeHTTP(reply, httptest.NewRequest("GET", "/?"+query, nil))
		told = append(told, reply.Body.Bytes()...)
	}
	expect.Contains(t, string(told), "data.key", "metadata.annotations.a", "immutable")
	for _, form := range []string{planted, base64.StdEncoding.EncodeToString([]byte(planted))[:16]} {
		if at := strings.Index(string(told), form); at >= 0 {
			t.Errorf("it is told in: %s", told[max(at-200, 0):at+len(form)])
		}
	}
}

// traceIDs is an OTLP receiver that passes on the traces that its spans are in or link to.
type traceIDs struct {
	collector.UnimplementedTraceServiceServer
	seen chan trace.TraceID
}

func (c traceIDs) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range req.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				c.seen <- trace.TraceID(span.TraceId)
				for _, link := range span.Links {
					c.seen <- trace.TraceID(link.TraceId)
				}
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// It is not parallel, since it sets the global propagator.
func TestTheAPIServersOwnSpansJoinOurs(t *testing.T) {
	settings := "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\n"
	if testenv.Before(t, "1.34") {
		settings += "samplingRatePerMillion: 1000000\n" // it begins a trace of its own, and links to ours
	}
	otel.SetTextMapPropagator(propagation.TraceContext{})
	defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	receiver, server := traceIDs{seen: make(chan trace.TraceID, 100_000)}, grpc.NewServer()
	collector.RegisterTraceServiceServer(server, receiver)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	file := filepath.Join(t.TempDir(), "tracing.yaml")
	expect.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "%sendpoint: %s\n", settings, listener.Addr()), 0o600))
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: testapi.CRDs()[:1], Flags: map[string]string{"tracing-config-file": file}})
	expect.NoError(t, err)
	t.Cleanup(func() { _ = plane.Stop() })

	r := rigOn(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme()}), "default")
	start(r, funcs{}, usual())
	r.widget("a")
	ours := r.waitPasses("a", 1)[0].SpanContext().TraceID()
	r.eventually("a span of the server's is in our trace or links to it", func() bool {
		for range len(receiver.seen) {
			if <-receiver.seen == ours {
				return true
			}
		}
		return false
	})
}
