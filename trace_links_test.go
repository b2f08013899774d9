package ctrlkit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	corev1 "k8s.io/api/core/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestLinksFollowAppliesAndDeletesButBlameNoOldPass(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
		note := &corev1.ConfigMap{ObjectMeta: r.Meta("note")}
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if req.Object.Spec.Value == "none" {
				return req.Client.Delete(ctx, note.DeepCopy())
			}
			return req.Client.Apply(ctx, corev1ac.ConfigMap("note", r.Namespace), client.FieldOwner("author"))
		})}, config{})
		// The delay lets the reply to a write come before the end of the pass that it causes.
		start(r, ctrlkit.Funcs[*corev1.ConfigMap]{}, ctrlkit.Config[*corev1.ConfigMap]{Finalizer: ours, Debounce: time.Millisecond})
		wantLinks := func(after string, want int) {
			time.Sleep(time.Second)
			passes := r.waitPasses("note", 1)
			if got := len(passes[len(passes)-1].Links()); got != want {
				r.T.Errorf("%d links after %s, want %d", got, after, want)
			}
		}
		w := r.widget("a")
		wantLinks("an apply", 1)
		r.setValue(w, "none")
		wantLinks("a delete", 1)
		r.setValue(w, "again")
		wantLinks("an apply", 1)
		r.remove(note)
		wantLinks("a stranger's delete", 0)
	})
}

func TestThePageShowsNoDryRunAsAWriteAndNoGoneObjectAsFailing(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
		page := inspect.New(inspect.Options{})
		r.traces.RegisterSpanProcessor(page)
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			return errors.Join(errors.New("no"), req.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: r.Meta("tried")}, client.DryRunAll))
		})}, config{})
		w := r.widget("a")
		story := func() string {
			time.Sleep(time.Second)
			out := httptest.NewRecorder()
			page.ServeHTTP(out, httptest.NewRequest(http.MethodGet, "/?controller=widget&uid="+string(w.UID), nil))
			return out.Body.String()
		}
		r.wantContains(story(), "failing for", "no write")
		r.remove(w)
		r.wantContains(story(), "departed for", "Gone")
	})
}

// The events of a pass's own writes wait together with that of a stranger's change.
func TestAPassIsNotBlamedOnTheOwnWritesAroundAStrangersChange(t *testing.T) {
	for name, story := range map[string]struct{ steps, manager string }{
		"an edit after a save":     {"save edit", "alice"},
		"an edit between saves":    {strings.Repeat("save ", 30) + "edit save save", "alice"},
		"an edit after many saves": {strings.Repeat("save ", 100) + "edit", "alice"},
		"a delete after a save":    {"save delete", ""},
		"an edit with no event":    {"hold edit save", ""},
		"an edit of a new child":   {"child edit-child", "bob"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
				testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("source"), StringData: map[string]string{"key": "1"}})
				start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) (err error) {
					if len(r.callsOf("a")) > 1 {
						return nil
					}
					for i, step := range strings.Fields(story.steps) {
						switch step {
						case "save":
							req.Object.Status.Value = strconv.Itoa(i)
							err = req.SaveStatus(ctx)
						case "child":
							_, err = r.copySecret(ctrlkit.Done()).CreateOrUpdate(ctx, req)
						case "edit":
							r.patchAs("alice", req.Object, `{"spec":{"value":"new"}}`)
						case "edit-child":
							r.patchAs("bob", &corev1.Secret{ObjectMeta: r.Meta("copy")}, `{"stringData":{"key":"2"}}`)
						case "delete":
							r.remove(req.Object.DeepCopy())
						case "hold":
							r.T.Cleanup(r.HoldWatches("widgets"))
						}
						r.Check(err)
						time.Sleep(time.Millisecond) // for its event
					}
					return nil
				})}, config{Finalizer: ours})
				r.widget("a")
				woken := r.waitPasses("a", 2)[1]
				r.wantAttributes(woken, "reconcile.trigger.manager", story.manager)
				if len(woken.Links()) > 0 {
					r.T.Error("the pass links to the one before it")
				}
			})
		})
	}
}

func TestAPassLinksToThePeerWhoseStatusMadeTheLastSaveNeedless(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
		start(r, ctrlkit.Funcs[*corev1.ConfigMap]{OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*corev1.ConfigMap]) (ctrlkit.Action, error) {
			return ctrlkit.Done(), req.Client.Status().Patch(ctx, &widget{ObjectMeta: r.Meta("a")}, mergePatch(`{"status":{"value":"same"}}`))
		}}, ctrlkit.Config[*corev1.ConfigMap]{})
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if len(r.callsOf("a")) == 1 {
				req.Object.Status.Note = "saved before"
				r.Check(req.SaveStatus(ctx))
				r.T.Cleanup(r.HoldWatches("widgets"))
				testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("peer")})
				time.Sleep(time.Second) // for the peer's pass
			}
			req.Object.Status.Value = "same"
			return nil
		})}, config{Finalizer: ours})
		r.widget("a")
		links, peer := r.waitPasses("a", 2)[1].Links(), r.waitPasses("peer", 1)[0]
		if len(links) != 1 || links[0].SpanContext.TraceID() != peer.SpanContext().TraceID() {
			r.T.Errorf("the links are %v", links)
		}
	})
}
