package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit"
)

func failAfter(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return errors.New("failed")
}

func TestFailingObjectsStarveNoRetryAndNoTimer(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.remove(r.widget("old-deleted", ours))
		r.widget("old-polled", ours)
		start(r, funcs{
			OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				if req.Object.Name == "old-polled" {
					return ctrlkit.RequeueAfter(time.Minute), nil
				}
				return ctrlkit.Done(), failAfter(ctx, 10*time.Second)
			},
			OnDelete: does(func(context.Context, *request) error { return errors.New("failed") }),
		}, config{Finalizer: ours, Workers: 1})
		for i := range 40 {
			r.widget(fmt.Sprint("new-", i), ours)
		}
		time.Sleep(time.Hour)
		for _, name := range []string{"old-deleted", "old-polled"} {
			before := len(r.callsOf(name))
			if time.Sleep(15 * time.Minute); len(r.callsOf(name)) == before {
				r.T.Errorf("%s has had no pass in 15 minutes", name)
			}
		}
	})
}

func TestANewObjectGoesAheadOfFailingOnes(t *testing.T) {
	for name, delay := range map[string]time.Duration{"that are new too": 15 * time.Second, "that are being retried": 20 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error { return failAfter(ctx, 2*time.Second) })}, config{Workers: 1})
				for i := range 300 {
					r.widget(fmt.Sprint("failing-", i))
				}
				time.Sleep(delay)
				r.widget("healthy")
				if time.Sleep(10 * time.Second); len(r.callsOf("healthy")) == 0 {
					r.T.Error("it is still waiting")
				}
			})
		})
	}
}

func TestAnEditGoesAheadOfTheBacklogOfARestart(t *testing.T) {
	r, g := newRig(t), newGate()
	for i := range 20 {
		r.widget(fmt.Sprint("w", i))
	}
	edited, seen := make(chan string, 1), make(chan struct{}, 1)
	// WakeIf tells the test that an edit has reached the handler which queues it.
	notice := func(_, _ *widget) bool { seen <- struct{}{}; return true }
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		select {
		case edited <- req.Object.Name:
		default:
		}
		return g.wait(ctx)
	})}, config{Workers: 1, WakeIf: notice})
	name := "w7"
	if receive(r, "the first pass", edited) == name {
		name = "w8"
	}
	r.setValue(&widget{ObjectMeta: r.Meta(name)}, "urgent")
	receive(r, "the edit", seen)
	r.setValue(&widget{ObjectMeta: r.Meta(name)}, "more urgent") // by now the first has been queued
	receive(r, "the edit", seen)
	g.open()
	if next := receive(r, "the second pass", edited); next != name {
		t.Errorf("%s went before the edited %s", next, name)
	}
}
