package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// orders is a trial whose operator orders one machine over HTTP. The faulty one
// repeats a failed order without looking whether it went through.
func orders(faulty bool) func() kittest.Trial {
	return func() kittest.Trial {
		var machines atomic.Int64
		outside := &kittest.Outside{}
		api := &http.Client{Transport: outside.Transport(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				machines.Add(1)
			}
			fmt.Fprint(w, machines.Load())
		}))}
		call := func(ctx context.Context, method string) (string, error) {
			req, _ := http.NewRequestWithContext(ctx, method, "http://cloud.invalid/machines", nil)
			resp, err := api.Do(req)
			if err != nil {
				return "", err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			return string(body), err
		}
		return kittest.Trial{
			Outside: outside,
			Operator: watching(func(ctx context.Context, _ client.Client, _ *testapi.Widget) error {
				if count, err := call(ctx, http.MethodGet); err != nil || count != "0" {
					return err
				}
				_, err := call(ctx, http.MethodPost)
				if err != nil && faulty {
					_, err = call(ctx, http.MethodPost)
				}
				return err
			}),
			Steps: []step{createWidget},
			Check: func(ctx context.Context, _ client.Client) error {
				if count, err := call(ctx, http.MethodGet); count != "1" {
					return errors.Join(err, fmt.Errorf("there are %s machines", count))
				}
				return nil
			},
		}
	}
}

func TestOutsideCatchesACreateThatIsRepeatedAfterALostReply(t *testing.T) {
	t.Parallel()
	var outcomes []string
	for v := range kittest.Matching(t, options, orders(true), "call") {
		if outcomes = append(outcomes, v.Fault+" "+v.Outcome); v.Outcome == "failed" {
			expect.Contains(t, v.Report, "there are 2 machines", "call POST /machines: 200 [reply lost]")
		}
	}
	want := "step1_refused_call_POST__machines survived, step1_reply-lost_call_POST__machines failed, " +
		"step1_crash-before_call_POST__machines survived, step1_crash-after_call_POST__machines survived"
	if got := strings.Join(outcomes, ", "); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	wantSurvived(t, orders(false), "")
}

func TestOutsideRefusesACrashedOperatorAndServesItsSuccessor(t *testing.T) {
	t.Parallel()
	wantSurvived(t, func() kittest.Trial {
		var served, late atomic.Int64
		outside := &kittest.Outside{}
		return kittest.Trial{
			Outside: outside,
			Operator: func(ctx context.Context, _ *rest.Config) error {
				_ = outside.Do(ctx, "start", func() error { served.Add(1); return nil })
				<-ctx.Done()
				go func() { // it outlives the restart, with a context that never ends
					time.Sleep(10 * time.Second)
					_ = outside.Do(context.WithoutCancel(ctx), "linger", func() error { late.Add(1); return nil })
				}()
				return nil
			},
			Steps: []step{func(ctx context.Context, _ client.Client) error {
				return outside.Do(ctx, "user", func() error { return nil })
			}},
			Check: func(context.Context, client.Client) error {
				if served.Load() == 0 || late.Load() > 0 {
					return fmt.Errorf("%d calls were served, and %d of a crashed operator", served.Load(), late.Load())
				}
				return nil
			},
		}
	}, "crash|downtime")
}

func TestOutsideWorksWithoutExplore(t *testing.T) {
	var outside kittest.Outside
	failing := func() error { return errors.New("over quota") }
	expect.Error(t, outside.Do(t.Context(), "create", failing), "over quota")
	ended, end := context.WithCancel(t.Context())
	end()
	expect.Error(t, outside.Do(ended, "create", failing), "context canceled")
	expect.Error(t, outside.Do(t.Context(), "create", nil), "needs a name and an effect")
}
