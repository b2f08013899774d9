package kittest

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Fault is something that happens to the operator's requests.
type Fault struct {
	// Match picks the requests. The default is Request.IsWrite. Calls never overlap.
	Match func(Request) bool
	// Times is how many requests are struck. The default is 1; -1 is all, until Remove.
	Times int

	// Refuse answers with this HTTP status, from 400 to 599, and the server sees nothing.
	Refuse int
	// LoseReply lets the server act, and gives the operator a network error.
	LoseReply bool
	// Before runs just before the request is sent, and After between the
	// server's answer and the operator's seeing it. The request waits for them.
	// They run on the operator's goroutine, so they must not call t.Fatal.
	Before, After func()
}

// Injection is a Fault in force.
type Injection struct {
	injection *wire.Injection
	cluster   *Cluster
	counted   atomic.Bool // the test has itself looked at whether it fired
}

// Inject applies a fault to the operator's requests from now on. It panics if Refuse is not an error status.
//
// A fault that has struck nothing by the end of the test fails it, since the test has then not shown what it
// was meant to. One that may rightly never strike is spared by a call of Fired.
func (c *Cluster) Inject(f Fault) *Injection {
	if f.Refuse != 0 && (f.Refuse < 400 || f.Refuse > 599) {
		panic("kittest: Fault.Refuse must be an HTTP status from 400 to 599")
	}
	if f.Match == nil {
		f.Match = Request.IsWrite
	}
	in := &Injection{cluster: c, injection: c.tap.Inject(wire.Fault{
		Match: func(r wire.Request) bool { return f.Match(newRequest(r)) },
		Times: f.Times, Refuse: f.Refuse, LoseReply: f.LoseReply, Before: f.Before, After: f.After,
	})}
	// One that does nothing to a request only looks on, through Match.
	if f.Refuse != 0 || f.LoseReply || f.Before != nil || f.After != nil {
		_, file, line, _ := runtime.Caller(1)
		c.atEnd.add(func() error {
			if in.counted.Load() || in.injection.Fired() > 0 {
				return nil
			}
			return fmt.Errorf("the fault that was injected at %s:%d never fired; mend its Match, wait for it with Wait, or call Fired if it need not strike; the operator's last requests:\n%s",
				filepath.Base(file), line, testbed.LastLines(c.Requests(), 20))
		})
	}
	return in
}

// Fired counts the requests that the fault has struck.
func (in *Injection) Fired() int {
	in.counted.Store(true)
	return in.injection.Fired()
}

// Remove spares all later requests.
func (in *Injection) Remove() { in.injection.Remove() }

// Wait returns once the fault has struck a request and that request has ended.
func (in *Injection) Wait(t testing.TB) {
	t.Helper()
	in.counted.Store(true)
	ctx, end := in.cluster.beginWait()
	defer end()
	select {
	case <-in.injection.Done():
	case <-ctx.Done():
		t.Fatalf("kittest: %v", in.cluster.gaveUp(ctx, "the fault to strike; the operator's last requests:\n%s", testbed.LastLines(in.cluster.Requests(), 20)))
	}
}

// HoldWatches makes the operator's cache of a resource, such as "configmaps",
// fall behind: its watches deliver nothing until release is called. Gets and
// lists still work. An informer that starts meanwhile may not sync until then. It
// panics if given a kind, which would hold nothing.
func (c *Cluster) HoldWatches(resource string) (release func()) {
	if resource != strings.ToLower(resource) {
		panic(fmt.Sprintf("kittest: HoldWatches(%q): give the resource's lower-case plural, such as \"configmaps\"", resource))
	}
	return c.tap.Hold(resource)
}

// ExpireWatches ends the operator's open watches of a resource with 410 Gone,
// so that its informers list again, and counts them. Events that HoldWatches
// has kept back are lost; release the hold afterwards.
func (c *Cluster) ExpireWatches(resource string) int { return c.tap.Expire(resource) }
