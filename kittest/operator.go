package kittest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Start runs an operator on Config until stop is called or the test ends. The
// operator has the form of Trial.Operator, and the logger in its context writes
// to the test's log. The test fails if it returns an error or returns early, or
// if it does not return once its context has ended.
func (c *Cluster) Start(t testing.TB, operator func(ctx context.Context, cluster *rest.Config) error) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), testLogger(t)))
	ended := make(chan error, 1)
	go func() {
		err := testbed.Protect(func() error { return operator(ctx, c.Config()) })
		if ctx.Err() == nil {
			t.Errorf("kittest: %v", testbed.EarlyExit(err))
			err = nil
		}
		ended <- err
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-ended:
			if err != nil && !errors.Is(err, context.Canceled) {
				t.Errorf("kittest: stopping the operator: %v", err)
			}
		case <-time.After(c.timeout):
			t.Errorf("kittest: the operator has not returned %v after its context ended", c.timeout)
		}
	})
	t.Cleanup(stop)
	return stop
}

// testLogger falls silent when the test ends, after which t.Logf would panic.
func testLogger(t testing.TB) logr.Logger {
	var (
		mu    sync.Mutex
		ended bool
	)
	t.Cleanup(func() {
		mu.Lock()
		defer mu.Unlock()
		ended = true
	})
	return funcr.New(func(_, line string) {
		mu.Lock()
		defer mu.Unlock()
		if !ended {
			t.Logf("%s", line)
		}
	}, funcr.Options{})
}
