package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about work that has no bound, or that stops without a word.

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercept puts a proxy between the next controller and the server.
func (r *rig) intercept(proxy func(*http.Request, http.RoundTripper) (*http.Response, error)) {
	r.server.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return proxy(req, next) })
	})
}

func TestFewEventsAreInFlightAtOnce(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var inFlight, most atomic.Int32
		r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if strings.Contains(req.URL.Path, "/events") {
				most.Store(max(most.Load(), inFlight.Add(1)))
				defer inFlight.Add(-1)
				time.Sleep(time.Second)
			}
			return next.RoundTrip(req)
		})
		r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "events" }, Refuse: http.StatusTooManyRequests, Times: 100})
		start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { return errors.New("failed") })}, config{})
		for i := range 100 {
			r.widget(fmt.Sprint("w", i))
		}
		time.Sleep(10 * time.Minute)
		if events := r.Events(r.namespace, "Failed"); most.Load() > 4 || len(events) != 100 {
			r.t.Errorf("%d at once, and %d arrived", most.Load(), len(events))
		}
	})
}

func TestAnObjectGetsItsFirstCausesAtOnceAndItsNewestSoon(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var calls atomic.Int32
		var changed atomic.Bool
		start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
			if changed.Load() {
				return errors.New("another cause")
			}
			return fmt.Errorf("request %d failed", calls.Add(1))
		})}, config{Backoff: ctrlkit.Backoff{Max: 30 * time.Second}})
		r.widget("a")
		wantAfter := func(d time.Duration, count int) []eventsv1.Event {
			time.Sleep(d)
			events := r.Events(r.namespace, "Failed")
			if len(events) != count {
				r.t.Fatalf("%d events, want %d", len(events), count)
			}
			return events
		}
		wantAfter(time.Second, 3)
		wantAfter(5*time.Minute, 4)
		changed.Store(true)
		r.wantContains(wantAfter(3*time.Minute, 5)[4].Note, "another cause")
		if series := wantAfter(2*time.Hour, 5)[4].Series; series == nil || time.Since(series.LastObservedTime.Time) > 35*time.Minute {
			r.t.Errorf("the repeats show as %+v", series)
		}
	})
}

func TestAWatchThatNothingNeedsEnds(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			return client.IgnoreNotFound(req.Track(ctx, client.ObjectKey{Namespace: req.Object.Spec.Value, Name: "credentials"}, &corev1.Secret{}))
		})}, usual())
		var tenants []*widget
		for i := range 5 {
			tenants = append(tenants, r.ready(create(r, &widget{ObjectMeta: r.meta(fmt.Sprint("w", i)), Spec: testapi.WidgetSpec{Value: testenv.Namespace(r.t, r.Cluster)}})))
		}
		for _, w := range tenants[1:] {
			r.remove(w)
		}
		time.Sleep(2 * time.Minute)
		if open := r.ExpireWatches("secrets"); open != 1 {
			r.t.Errorf("%d watches for one tenant", open)
		}
		back := r.ready(create(r, &widget{ObjectMeta: r.meta("back"), Spec: tenants[1].Spec}))
		create(r, &corev1.Secret{ObjectMeta: metaIn(back.Spec.Value, "credentials")})
		r.eventually("a tenant that is back is woken", func() bool { return len(r.callsOf("back")) == 2 })
	})
}

func TestAPassThatIgnoresItsTimeoutIsReported(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			if req.Object.Name == "heeds" {
				<-ctx.Done()
			} else {
				time.Sleep(time.Hour)
			}
			return nil
		})}, config{Name: r.namespace, Timeout: time.Minute})
		r.widget("hangs")
		r.widget("heeds")
		time.Sleep(80 * time.Second)
		events, lines := r.Events(r.namespace, "PassOverdue"), r.Logged("overdue")
		if len(events) != 1 || events[0].Regarding.Name != "hangs" || len(lines) != 1 || r.series()["ctrlkit_overdue_passes"] != 1 {
			r.t.Errorf("events %v, log %q, metrics %v", events, lines, r.series())
		}
		time.Sleep(time.Hour)
		r.waitSeries(map[string]float64{"ctrlkit_overdue_passes": 0})
	})
}

func TestDiscoveryThatHangsFailsOnlyThePassThatNeedsIt(t *testing.T) {
	r := newRig(t)
	hanging, over := make(chan struct{}, 100), make(chan struct{})
	defer close(over)
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		// Once it hangs, so does every question that could lead to that API.
		if strings.HasPrefix(req.URL.Path, "/apis/hung.example.com") || req.URL.Path == "/apis" && len(r.callsOf("hung")) > 0 {
			hanging <- struct{}{}
			select {
			case <-req.Context().Done():
			case <-over:
			}
		}
		return next.RoundTrip(req)
	})
	cfg := usual()
	cfg.Timeout = 3 * time.Second
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		var obj client.Object = &corev1.Secret{}
		if req.Object.Name == "hung" {
			obj = ofKind(schema.GroupVersionKind{Group: "hung.example.com", Version: "v1", Kind: "Gadget"})
		}
		return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), obj))
	})}, cfg)
	hung := r.widget("hung")
	receive(r, "discovery", hanging)
	r.ready(r.widget("other"))
	r.wantContains(readiness(r.reaches(hung, "Failed")).Message, "discover kind Gadget")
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

func TestAWatchThatForwardsNothingIsReplaced(t *testing.T) {
	for _, resource := range []string{"widgets", "secrets"} {
		t.Run(resource, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				var broken atomic.Bool
				silenced := make(chan struct{}, 1)
				r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					query := req.URL.Query()
					if err == nil && strings.HasSuffix(req.URL.Path, resource) && query.Has("watch") && !query.Has("sendInitialEvents") && broken.CompareAndSwap(true, false) {
						resp.Body = silentBody{resp.Body, req.Context()}
						silenced <- struct{}{}
					}
					return resp, err
				})
				start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
					return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), &corev1.Secret{}))
				})}, usual())
				w := r.ready(r.widget("a"))
				broken.Store(true)
				<-silenced
				if resource == "widgets" {
					r.setValue(w, "edited")
				} else {
					create(r, &corev1.Secret{ObjectMeta: r.meta("a")})
				}
				time.Sleep(12 * time.Minute) // a watch asks for 10 minutes at most
				r.wantCalls("a", "create", "create")
			})
		})
	}
}

func TestTheEventOfAnObjectThatDoesNotDecodeIsRenewed(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usual())
		r.patch(r.widget("a"), `{"spec":{"interval":"1d"}}`)
		time.Sleep(3 * time.Hour)
		if !slices.ContainsFunc(r.Events(r.namespace, "DecodeFailed"), func(e eventsv1.Event) bool { return time.Since(e.EventTime.Time) < time.Hour }) {
			r.t.Error("a server would have dropped every event by now")
		}
	})
}

func TestAPodsWaitCountsFromItsDeleteAndNotFromTheEndOfItsGrace(t *testing.T) {
	r := newRig(t)
	start(r, ctrlkit.Funcs[*corev1.Pod]{OnDelete: func(context.Context, *ctrlkit.Request[*corev1.Pod]) (ctrlkit.Action, error) {
		return ctrlkit.Pending("draining", 0), nil
	}}, ctrlkit.Config[*corev1.Pod]{Name: r.namespace, Finalizer: ours})
	r.remove(create(r, &corev1.Pod{ObjectMeta: r.meta("a", ours), Spec: corev1.PodSpec{
		NodeName: "node", TerminationGracePeriodSeconds: new(int64(3600)), Containers: []corev1.Container{{Name: "c", Image: "none"}},
	}}))
	r.eventually("the wait counts", func() bool { return r.series()["ctrlkit_finalizer_oldest_wait_seconds"] > 0 })
}
