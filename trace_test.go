package ctrlkit_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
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
			r.check(errors.Join(req.Client.Get(ctx, key, &widget{}), req.Reader.Get(ctx, key, &widget{})))
			return ctrlkit.Done(), errors.New("broken")
		case 2:
			return ctrlkit.Pending("waiting", -1), nil
		}
		return ctrlkit.Done(), nil
	}}, usual())
	w := &widget{ObjectMeta: r.meta("a")}
	w.Annotations = map[string]string{"tracing.k8s.io/traceparent": "00-" + origin + "-b7ad6b7169203331-01"}
	r.remove(r.ready(create(r, w)))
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
			"resource.namespace": r.namespace, "k8s.namespace.name": r.namespace, "resource.uid": string(w.UID),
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
