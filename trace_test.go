package ctrlkit_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// tree prints the names below a span, as in "a(b c(d))".
func (r *rig) tree(root sdktrace.ReadOnlySpan) string {
	var below []string
	for _, span := range r.spans.Ended() {
		if span.Parent().SpanID() == root.SpanContext().SpanID() {
			below = append(below, r.tree(span))
		}
	}
	if len(below) == 0 {
		return root.Name()
	}
	return root.Name() + "(" + strings.Join(below, ", ") + ")"
}

func TestEachPassIsOneTrace(t *testing.T) {
	const origin = "0af7651916cd43dd8448eb211c80319c"
	r := newRig(t)
	c := start(r, funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		switch len(r.callsOf("a")) {
		case 1:
			logr.FromContextOrDiscard(ctx).Info("from the author")
			key := client.ObjectKeyFromObject(req.Object)
			r.Check(errors.Join(req.Client.Get(ctx, key, &widget{}), req.Reader.Get(ctx, key, &widget{})))
			return ctrlkit.Done(), errors.New("broken")
		case 2:
			return ctrlkit.Pending("waiting", -1), nil
		}
		return ctrlkit.Done(), nil
	}}, usual())
	w := &widget{ObjectMeta: r.Meta("a")}
	w.Annotations = map[string]string{"tracing.k8s.io/traceparent": "00-" + origin + "-b7ad6b7169203331-01"}
	r.remove(r.ready(testenv.Create(r, w)))
	passes := r.waitPasses("a", 4)
	r.stop(c)

	const saved = "save status(patch Widget/status))"
	for i, want := range []struct{ tree, generation, path, outcome, trigger, attempt, errorType string }{
		{"reconcile Widget(add finalizer(apply Widget), get Widget, " + saved, "1", "create_or_update", "error", "create", "0", "_OTHER"},
		{"reconcile Widget(" + saved, "1", "create_or_update", "pending", "retry", "1", ""},
		{"reconcile Widget(" + saved, "1", "create_or_update", "done", "requeue", "0", ""},
		{"reconcile Widget(remove finalizer(patch Widget))", "2", "delete", "done", "update", "0", ""},
	} {
		pass := passes[i]
		if got := r.tree(pass); got != want.tree {
			t.Errorf("pass %d is %s, want %s", i, got, want.tree)
		}
		for key, value := range map[attribute.Key]string{
			"controller.name": "widget", "resource.api_version": "test.ctrlkit.dev/v1", "resource.kind": "Widget",
			"resource.namespace": r.Namespace, "k8s.namespace.name": r.Namespace, "resource.uid": string(w.UID),
			"resource.generation": want.generation, "reconcile.path": want.path, "reconcile.outcome": want.outcome,
			"reconcile.trigger": want.trigger, "reconcile.attempt": want.attempt, "error.type": want.errorType,
		} {
			if got := attributeOf(pass, key); got != value {
				t.Errorf("pass %d has %s=%q, want %q", i, key, got, value)
			}
		}
		if (pass.Status().Code == codes.Error) != (want.outcome == "error") || attributeOf(pass, "reconcile.queued_seconds") == "" {
			t.Errorf("pass %d has status %v and attributes %v", i, pass.Status(), pass.Attributes())
		}
		if links := pass.Links(); pass.Parent().IsValid() || len(links) != 1 || links[0].SpanContext.TraceID().String() != origin {
			t.Errorf("pass %d has parent %v and links %v", i, pass.Parent(), links)
		}
	}
	for _, line := range []string{"from the author", "Pass failed"} {
		r.wantContains(strings.Join(r.Logged(line), ""), passes[0].SpanContext().TraceID().String())
	}
	for _, name := range []string{"start controller", "stop controller"} {
		if !slices.ContainsFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() == name }) {
			t.Errorf("no span %q", name)
		}
	}
	for _, write := range r.Writes() {
		if strings.Contains(wire.Behind(write).Body, "traceparent") {
			t.Errorf("the annotation was written: %v", write)
		}
	}
}

func (r *rig) wantAttributes(span sdktrace.ReadOnlySpan, pairs ...string) {
	r.T.Helper()
	got := map[string]string{}
	for _, attr := range span.Attributes() {
		got[string(attr.Key)] = fmt.Sprint(attr.Value.AsInterface())
	}
	for pair := range slices.Chunk(pairs, 2) {
		if got[pair[0]] != pair[1] {
			r.T.Errorf("%s of %s is %q, want %q", pair[0], span.Name(), got[pair[0]], pair[1])
		}
	}
}

func (r *rig) lastSpan(name string) sdktrace.ReadOnlySpan {
	r.T.Helper()
	for _, span := range slices.Backward(r.spans.Ended()) {
		if span.Name() == name {
			return span
		}
	}
	r.T.Fatalf("there is no span %q", name)
	return nil
}

// copySecret is a set that tracks the Secret "source" and keeps a copy of it.
func (r *rig) copySecret(then ctrlkit.Action) children.Set[*widget] {
	return children.Set[*widget]{
		Name: "copy", Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(ctx context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			var source corev1.Secret
			err := req.Track(ctx, client.ObjectKey{Namespace: r.Namespace, Name: "source"}, &source)
			return []client.Object{&corev1.Secret{ObjectMeta: r.Meta("copy"), Data: source.Data, Immutable: new(req.Object.Spec.Size > 0)}}, then, err
		},
	}
}

func (r *rig) patchAs(owner string, obj client.Object, patch string) {
	r.Must(r.Client().Patch(r.T.Context(), r.metadataOf(obj), mergePatch("%s", patch), client.FieldOwner(owner)))
}

func TestAPassSaysWhoWokeItWithWhatAndWhyItWaits(t *testing.T) {
	r := newRig(t)
	source := testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("source"), StringData: map[string]string{"key": "1"}})
	set := r.copySecret(ctrlkit.Pending("for the tide", time.Hour).WithReason("Ebb"))
	start(r, r.graph(dag.Step[*widget]{Name: "copy", Run: set}), config{})
	w := r.managedWidget("a")
	r.wantAttributes(r.waitPasses("a", 1)[0], "reconcile.reason", "Ebb", "reconcile.message", "copy: for the tide", "reconcile.next_seconds", "3600")
	r.wantAttributes(r.lastSpan("step copy"), "reconcile.reason", "Ebb", "reconcile.message", "for the tide")

	r.patchAs("alice", w, `{"metadata":{"labels":{"tier":"gold"}},"spec":{"value":"new"}}`)
	r.wantAttributes(r.waitPasses("a", 2)[1], "reconcile.trigger.object", "Widget "+r.Namespace+"/a", "reconcile.trigger.manager", "alice",
		"reconcile.changed_fields", "[metadata.labels.tier spec.value]")

	r.patchAs("vault", source, `{"stringData":{"key":"2"}}`)
	r.wantAttributes(r.waitPasses("a", 3)[2], "reconcile.trigger.object", "Secret "+r.Namespace+"/source", "reconcile.trigger.manager", "vault",
		"reconcile.changed_fields", "")

	r.patchAs("bob", &corev1.Secret{ObjectMeta: r.Meta("copy")}, `{"stringData":{"key":"3"}}`)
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
	r.wantAttributes(last, "reconcile.trigger", "used", "reconcile.uses", "[Widget "+r.Namespace+"/used]")
	r.setValue(&widget{ObjectMeta: r.Meta("used")}, "missing")
	r.reaches(user, "DependencyNotReady")
	r.settle()
	r.user("missing", "") // whose pass makes "used" Ready, whose pass wakes the user
	r.Eventually("a pass links to one of the used object", func() bool {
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
	source, child := r.secret("source"), &corev1.Secret{ObjectMeta: r.Meta("copy")}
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
	r.Must(r.Client().List(t.Context(), &events, client.InNamespace(r.Namespace)))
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

	r := rigOn(testenv.NewRig(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme()})))
	start(r, funcs{}, usual())
	r.widget("a")
	ours := r.waitPasses("a", 1)[0].SpanContext().TraceID()
	r.Eventually("a span of the server's is in our trace or links to it", func() bool {
		for range len(receiver.seen) {
			if <-receiver.seen == ours {
				return true
			}
		}
		return false
	})
}

func TestADryRunOfAnApplyIsTracedAsOneAndARefusedApplyKeepsItsCause(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		owner, pod := client.FieldOwner("test"), corev1ac.Pod("absent", r.Namespace)
		_ = req.Client.Status().Apply(ctx, pod, owner, client.DryRunAll)
		return errors.Join(
			req.Client.Apply(ctx, corev1ac.ConfigMap("tried", r.Namespace), owner, client.DryRunAll),
			req.Client.DeleteAllOf(ctx, &configMap{}, client.InNamespace(r.Namespace), client.DryRunAll),
			req.Client.Apply(ctx, corev1ac.ConfigMap("Refused", r.Namespace), owner, client.DryRunAll),
		)
	})}, usual())
	r.wantContains(readiness(r.reaches(r.widget("a"), "Failed")).Message, "metadata.name", "RFC 1123")
	r.waitPasses("a", 1)
	for _, name := range []string{"apply ConfigMap", "apply Pod/status", "deletecollection ConfigMap"} {
		if !slices.ContainsFunc(r.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool {
			return s.Name() == name && attributeOf(s, "request.dry_run") == "true"
		}) {
			t.Errorf("%s is not traced as a dry run", name)
		}
	}
}
