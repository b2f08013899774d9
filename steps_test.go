package ctrlkit_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func counts(calls *atomic.Int32, action ctrlkit.Action, err error) funcs {
	call := func(context.Context, *request) (ctrlkit.Action, error) {
		calls.Add(1)
		return action, err
	}
	return funcs{OnCreateOrUpdate: call, OnDelete: call}
}

var banned = &ctrlkit.Failure{Err: errors.New("slow down"), Reason: "Throttled", RetryAfter: time.Hour}

func (r *rig) wantCountAfter(d time.Duration, calls *atomic.Int32, want int32) {
	r.T.Helper()
	if time.Sleep(d); calls.Load() != want {
		r.T.Fatalf("%d calls, want %d", calls.Load(), want)
	}
}

func TestOnlyTheStepThatAsksForARestRests(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var rests, polls, later atomic.Int32
		start(r, r.graph(step{Name: "nested", Run: r.graph(
			step{Name: "rests", Run: counts(&rests, ctrlkit.Done(), banned), Condition: "Rests"},
			step{Name: "later", After: []string{"rests"}, Run: counts(&later, ctrlkit.Done(), nil)},
			step{Name: "polls", Run: counts(&polls, ctrlkit.RequeueAfter(5*time.Second), nil)},
		)}), usual())
		w := r.widget("a")
		r.wantCountAfter(62*time.Second, &polls, 13)
		if w = testenv.Get(r, w); readiness(w).Reason != "Throttled" || conditionOf(w, "Rests").Reason != "Throttled" {
			r.T.Errorf("the rest is not reported: %+v", w.Status)
		}
		r.wantCountAfter(58*time.Minute, &rests, 1)
		r.wantCountAfter(time.Minute+5*time.Second, &rests, 2)
		r.wantCountAfter(0, &later, 0)
	})
}

func TestAChildIsRepairedWhileAStepRestsAndOnlyAnEditCutsThatShort(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var rests atomic.Int32
		start(r, r.graph(step{Name: "set", Run: oneChild("set", "child")}, step{Name: "rests", Run: counts(&rests, ctrlkit.Done(), banned)}), usual())
		w, child := r.widget("a"), &configMap{ObjectMeta: r.Meta("child")}
		r.wantCountAfter(30*time.Minute, &rests, 1)
		if passes := len(r.callsOf("a")); passes != 1 {
			r.T.Errorf("%d passes while the only step that failed rested", passes)
		}
		r.remove(testenv.Get(r, child))
		r.patch(w, `{"metadata":{"labels":{"a":"b"}}}`)
		r.wantCountAfter(time.Second, &rests, 1)
		r.wantWrites("child", 2)
		r.wantCountAfter(31*time.Minute, &rests, 2)
		r.patch(w, `{"metadata":{"annotations":{"a":"b"}}}`)
		r.wantCountAfter(time.Second, &rests, 3)
		r.setValue(w, "edited")
		r.wantCountAfter(time.Second, &rests, 4)
		r.remove(w)
		r.wantCountAfter(59*time.Minute, &rests, 5)
		r.wantCountAfter(2*time.Minute, &rests, 6)
	})
}

func TestAStepThatFailsIsRetriedWhileAnotherRests(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var rests, fails atomic.Int32
		cfg := usual()
		cfg.Backoff = ctrlkit.Backoff{Min: time.Minute, Max: time.Minute}
		start(r, r.graph(step{Name: "rests", Run: counts(&rests, ctrlkit.Done(), banned)}, step{Name: "fails", Run: counts(&fails, ctrlkit.Done(), errors.New("boom"))}), cfg)
		r.widget("a")
		r.wantCountAfter(10*time.Minute+time.Second, &fails, 11)
		r.wantCountAfter(0, &rests, 1)
	})
}

func TestAFieldThatAStepSetsBackAfterItsOwnUpdateIsSaved(t *testing.T) {
	r := newRig(t)
	start(r, r.graph(step{Name: "busy", Run: funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		if len(r.callsOf("a")) > 1 {
			return nil
		}
		req.Object.Status.Note, req.Object.Status.ExternalID = "busy", "id"
		err := req.Client.Status().Update(ctx, req.Object)
		req.Object.Status.Note = ""
		return err
	})}}), usual())
	if status := r.ready(r.widget("a")).Status; status.Note != "" || status.ExternalID != "id" {
		t.Errorf("got %+v", status)
	}
}
