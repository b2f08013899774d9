package kittest

import (
	"context"
	"testing"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Settle returns once no object has changed for a while and no pass under Run
// is in progress. Events and Leases do not count, nor do passes and writes that
// change nothing. If changes go on, it fails the test with the writes that repeat.
//
// On a fake clock the while is 17 minutes, which outlasts any default backoff,
// and within one second, over 200 writes to one object, 200 creates of one kind
// by generateName, or 5,000 requests count as a loop.
// On the real clock it is one second, so a slow operator can seem settled: where
// there is a state to wait for, prefer WaitFor.
func (c *Cluster) Settle(t testing.TB) {
	t.Helper()
	p := testbed.Pace{Quiet: time.Second, Limit: c.timeout}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	if testbed.Bubble() != "" {
		p = testbed.FakePace
		guard := c.testbed().GuardAgainstLoops(1, cancel)
		t.Cleanup(guard.Remove) // after a failure it stays, or the loop would go on
		defer func() {
			if ctx.Err() == nil {
				guard.Remove()
			}
		}()
	}
	if _, err := c.testbed().Settle(ctx, p); err != nil {
		t.Fatalf("kittest: %v", err)
	}
}
