// Package wire sits in the transport of a *rest.Config, where it records
// requests and injects faults, whatever server is behind.
package wire

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
)

var (
	// ErrReplyLost is what a client gets in place of a lost reply.
	ErrReplyLost = errors.New("kittest: the reply was lost")
	// ErrCut is what a client gets once its line is cut.
	ErrCut = errors.New("kittest: the connection is cut")
)

// Tap is a log of requests and a set of faults. The zero value is ready for use.
type Tap struct {
	// Repeatable is for a fake clock, and is set before use. Events that reach
	// several watches at one instant are then delivered in the order of their
	// commits, and no watch ends at the random timeout that its client asked for.
	Repeatable bool
	// Staggered is for a fake clock too. Writes that are sent at one instant then land in a fixed order.
	Staggered bool
	// Relay, if set before use, sends each request that the faults let through, by calling send.
	Relay func(r Request, req *http.Request, send Send) (*http.Response, error)
	// Overhear, if set before use, gets each event that a watch brings, delivered or not. It must not call the tap.
	Overhear func(resource string, event []byte)

	mu       sync.Mutex
	requests []Request
	faults   []*Injection
	streams  map[*stream]struct{}
	holds    map[string]int // by resource
	events   map[string]int // by resource
}

// Send takes a request to the server.
type Send func(*http.Request) (*http.Response, error)

// Wrap returns a copy of cfg whose requests pass through the tap.
func (t *Tap) Wrap(cfg *rest.Config) *rest.Config { return t.WrapUntil(context.Background(), cfg) }

// WrapUntil is Wrap on a line that is cut when life ends: from that instant no
// request is sent, no reply is delivered, and the watches fall silent.
func (t *Tap) WrapUntil(life context.Context, cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &line{tap: t, life: life, next: next} })
	return cfg
}

// Requests returns the requests in the order in which they were sent, from the one at index from.
func (t *Tap) Requests(from int) []Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.requests[from:])
}

// Len returns the number of requests so far.
func (t *Tap) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.requests)
}

func (t *Tap) record(r Request) (index int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests = append(t.requests, r)
	return len(t.requests) - 1
}

func (t *Tap) conclude(index, code int, fault string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests[index].Code, t.requests[index].Fault = code, fault
}

type line struct {
	tap  *Tap
	life context.Context
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport below, to close its connections.
func (l *line) WrappedRoundTripper() http.RoundTripper { return l.next }

func (l *line) RoundTrip(req *http.Request) (*http.Response, error) {
	r, req, err := describe(req)
	if err != nil {
		return nil, err
	}
	var resp *http.Response
	refusal, err := l.tap.exchange(l.life, r, func() (code int, err error) {
		if resp, err = l.send(r, req); err != nil { //nolint:bodyclose // it is returned or closed below
			return 0, err
		}
		return resp.StatusCode, nil
	})
	switch {
	case err != nil && resp != nil:
		return nil, discard(resp.Body, err)
	case err != nil:
		return nil, err
	case refusal != 0:
		return refuse(req, r, refusal), nil
	}
	return resp, nil
}

// exchange records r and calls send, as far as the faults and life allow. It
// returns the status with which a fault has refused r, if one has.
func (t *Tap) exchange(life context.Context, r Request, send func() (code int, err error)) (refusal int, err error) {
	if t.Staggered && r.IsWrite() {
		Stagger(r.Target() + r.GenerateName())
	}
	if life.Err() != nil {
		return 0, ErrCut
	}
	faults := t.claim(r)
	defer faults.finish()
	index := t.record(r)

	faults.before()
	if life.Err() != nil {
		t.conclude(index, 0, "cut off before it was sent")
		return 0, ErrCut
	}
	if code := faults.refusal(); code != 0 {
		t.conclude(index, code, "refused")
		faults.after()
		return code, nil
	}
	code, err := send()
	if err != nil {
		return 0, err
	}
	t.conclude(index, code, "")
	faults.after()

	switch {
	case life.Err() != nil:
		t.conclude(index, code, "cut off before the reply")
		return 0, ErrCut
	case faults.losesReply():
		t.conclude(index, code, "reply lost")
		return 0, ErrReplyLost
	}
	return 0, nil
}

func (l *line) send(r Request, req *http.Request) (*http.Response, error) {
	send := l.next.RoundTrip
	if r.Verb == "watch" {
		send = func(req *http.Request) (*http.Response, error) { return l.watch(r, req) }
	}
	if l.tap.Relay == nil {
		return send(req)
	}
	return l.tap.Relay(r, req, send)
}

func discard(body io.Closer, reason error) error {
	_ = body.Close() // the reason is what the client is to see
	return reason
}
