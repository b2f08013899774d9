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

	mu       sync.Mutex
	requests []Request
	faults   []*Injection
	streams  map[*stream]struct{}
	holds    map[string]int // by resource
	events   map[string]int // by resource
}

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
	if l.life.Err() != nil {
		return nil, ErrCut
	}
	faults := l.tap.claim(r)
	defer faults.finish()
	index := l.tap.record(r)

	faults.before()
	if l.life.Err() != nil {
		l.tap.conclude(index, 0, "cut off before it was sent")
		return nil, ErrCut
	}
	if code := faults.refusal(); code != 0 {
		l.tap.conclude(index, code, "refused")
		faults.after()
		return refuse(req, r, code), nil
	}
	resp, err := l.send(r, req)
	if err != nil {
		return nil, err
	}
	l.tap.conclude(index, resp.StatusCode, "")
	faults.after()

	switch {
	case l.life.Err() != nil:
		l.tap.conclude(index, resp.StatusCode, "cut off before the reply")
		return nil, discard(resp.Body, ErrCut)
	case faults.losesReply():
		l.tap.conclude(index, resp.StatusCode, "reply lost")
		return nil, discard(resp.Body, ErrReplyLost)
	}
	return resp, nil
}

func (l *line) send(r Request, req *http.Request) (*http.Response, error) {
	if r.Verb == "watch" {
		return l.watch(r, req)
	}
	return l.next.RoundTrip(req)
}

func discard(body io.Closer, reason error) error {
	_ = body.Close() // the reason is what the client is to see
	return reason
}
