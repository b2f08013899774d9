package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	eventsv1 "k8s.io/api/events/v1"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/kittest"
)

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
		if events := r.Events(r.Namespace, "Failed"); most.Load() > 4 || len(events) != 100 {
			r.T.Errorf("%d at once, and %d arrived", most.Load(), len(events))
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
			events := r.Events(r.Namespace, "Failed")
			if len(events) != count {
				r.T.Fatalf("%d events, want %d", len(events), count)
			}
			return events
		}
		wantAfter(time.Second, 3)
		wantAfter(5*time.Minute, 4)
		changed.Store(true)
		r.wantContains(wantAfter(3*time.Minute, 5)[4].Note, "another cause")
		if series := wantAfter(2*time.Hour, 5)[4].Series; series == nil || time.Since(series.LastObservedTime.Time) > 35*time.Minute {
			r.T.Errorf("the repeats show as %+v", series)
		}
	})
}

func TestTheEventOfTheLastPassIsDelivered(t *testing.T) {
	r, g := newRig(t), newGate()
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "events" }, Before: func() { time.Sleep(300 * time.Millisecond) }})
	c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error {
		return errors.Join(g.wait(ctx), errors.New("the last words"))
	})}, config{})
	r.widget("a")
	receive(r, "the pass", g.entered)
	g.open()
	r.stop(c)
	if len(r.Events(r.Namespace, "Failed")) == 0 {
		t.Error("Stop returned before the event was stored")
	}
}
