package inspect_test

import (
	"context"
	"html"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

// link returns the query of the first link on a page whose text ends as given.
func (r page) link(query, text string) string {
	r.t.Helper()
	match := regexp.MustCompile(`href="\?([^"]*)"[^>]*>[^<]*` + text + `</a>`).FindStringSubmatch(r.get(query).Body.String())
	if match == nil {
		r.t.Fatalf("?%s has no link %q", query, text)
	}
	return html.UnescapeString(match[1])
}

// retry begins a pass a second from now. It writes, and ends in an error with the message.
func (r page) retry(name, message string) trace.Span {
	time.Sleep(time.Second)
	ctx, root := r.begin(name, "retry")
	_, write := telemetry.Start(ctx, "patch Gadget", telemetry.RequestVerb.String("patch"))
	write.End()
	return failing{root, message}
}

type failing struct {
	trace.Span
	message string
}

func (f failing) End(...trace.SpanEndOption) {
	f.SetAttributes(telemetry.Outcome.String(telemetry.OutcomeError), telemetry.Message.String(f.message))
	f.Span.End()
}

// An object that fails is retried while its page is being read.
func TestALinkToAPassLeadsToTheRepeatThatItWasFoldedInto(t *testing.T) {
	const storyOfA, storyOfB = "controller=widget&uid=uid-of-a", "controller=widget&uid=uid-of-b"
	wakeB := func(r page, cause trace.Span) {
		_, root := r.begin("b", "tracked")
		root.AddLink(trace.LinkFromContext(trace.ContextWithSpan(context.Background(), cause)))
		root.End()
	}
	for name, endAndLink := range map[string]func(r page, pass trace.Span) string{
		"from its story": func(r page, pass trace.Span) string {
			pass.End()
			return r.link(storyOfA, " ago")
		},
		"from its story while it ran": func(r page, pass trace.Span) string {
			defer pass.End()
			return r.link(storyOfA, " ago")
		},
		"from a pass that it caused": func(r page, pass trace.Span) string {
			pass.End()
			wakeB(r, pass)
			return r.link(storyOfB, "the pass that did it")
		},
		"from a pass that it caused and outlasted": func(r page, pass trace.Span) string {
			wakeB(r, pass)
			pass.End()
			return r.link(storyOfB, "the pass that did it")
		},
		"from a pass that it caused, which outlasted its repeats": func(r page, pass trace.Span) string {
			pass.End()
			r.retry("a", "no room").End()
			wakeB(r, pass)
			return r.link(storyOfB, "the pass that did it")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// It has room for the story, but not for the trace IDs of all the repeats.
				r := newPage(t, inspect.Options{MaxBytes: 200 << 10})
				r.retry("a", "the cause before").End()
				r.retry("a", "no room").End()
				wanted := r.retry("a", "no room")
				id, link := wanted.SpanContext().TraceID().String(), endAndLink(r, wanted)
				jsonLink := r.link(link, "JSON")
				if page := r.get(link).Body.String(); strings.Contains(page, "is not kept") == (r.story("a").Passes[0].TraceID == id) {
					t.Errorf("the page is wrong about which pass it shows: %s", page)
				}

				for range 100 {
					r.retry("a", "no room").End()
				}
				r.retry("a", "the cause after").End()
				fold := r.story("a").Passes[1]
				expect.Contains(t, r.get(link).Body.String(), "no room", "00:00:03 UTC", "is not kept", id, fold.TraceID)
				expect.Contains(t, r.get(jsonLink).Body.String(), `"foldedTraceID"`, fold.TraceID)
				for _, unknown := range []string{"trace=" + id, strings.Replace(link, id, "abc", 1)} {
					if code := r.get(unknown).Code; code != http.StatusNotFound {
						t.Errorf("?%s gets %d", unknown, code)
					}
				}

				for i := range 30 {
					r.retry("a", strings.Repeat("x", i)).End()
				}
				if reply := r.get(link); reply.Code != http.StatusNotFound || !strings.Contains(reply.Body.String(), id) {
					t.Errorf("once the repeats are dropped too, the link gets %d: %s", reply.Code, reply.Body)
				}
			})
		})
	}
}
