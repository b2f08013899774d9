package wire

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Hold keeps back the events of all watches of a resource, open or opened
// later, until release is called. Holds nest.
func (t *Tap) Hold(resource string) (release func()) {
	t.addHold(resource, 1)
	return sync.OnceFunc(func() { t.addHold(resource, -1) })
}

func (t *Tap) addHold(resource string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holds == nil {
		t.holds = map[string]int{}
	}
	t.holds[resource] += n
	for s := range t.streams {
		s.changed.Broadcast()
	}
}

// Drip lets the oldest event of each held watch of the resource through, and reports whether there was any.
func (t *Tap) Drip(resource string) (found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for s := range t.streams {
		if s.resource == resource && len(s.events) > 0 && s.life.Err() == nil {
			s.current, s.events = append(s.current, s.events[0]...), s.events[1:]
			s.changed.Broadcast()
			found = true
		}
	}
	return found
}

// Held reports whether a hold is in force for the resource.
func (t *Tap) Held(resource string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holds[resource] > 0
}

// Events counts, by resource, the events that watches have brought so far,
// delivered or not. Of bookmarks, only one that ends a streaming list counts.
func (t *Tap) Events() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.events)
}

// Expire ends the open watches of a resource with 410 Gone, drops the events
// that they have not delivered, and counts the watches.
func (t *Tap) Expire(resource string) (watches int) {
	status := encodeStatus(apierrors.NewResourceExpired("kittest: the watch has expired").ErrStatus)
	t.mu.Lock()
	defer t.mu.Unlock()
	for s := range t.streams {
		if s.resource == resource && !s.expired {
			s.events = [][]byte{fmt.Appendf(nil, `{"type":"ERROR","object":%s}`+"\n", status)}
			s.expired, s.end = true, io.EOF
			s.changed.Broadcast()
			watches++
		}
	}
	return watches
}

// stream is the body of a watch. It passes on whole events, so that one of our
// own can follow any of them. The tap's mutex guards it.
type stream struct {
	tap      *Tap
	life     context.Context
	resource string
	changed  *sync.Cond
	cancel   func()

	current []byte   // the rest of the event being read
	events  [][]byte // those after it
	end     error    // what follows the events
	expired bool
	aborted error

	burst, lastTurn time.Time // the pump's alone
}

func (l *line) watch(r Request, req *http.Request) (*http.Response, error) {
	req.Header.Set("Accept", onlyJSON(req.Header.Get("Accept")))
	if l.tap.Repeatable {
		query := req.URL.Query()
		query.Del("timeout")
		query.Del("timeoutSeconds")
		req.URL.RawQuery = query.Encode()
	}
	resp, err := l.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	t, upstream := l.tap, resp.Body
	s := &stream{tap: t, life: l.life, resource: r.Resource, changed: sync.NewCond(&t.mu)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.streams == nil {
		t.streams, t.events = map[*stream]struct{}{}, map[string]int{}
	}
	t.streams[s] = struct{}{}
	forgetRequest := context.AfterFunc(req.Context(), func() { s.abort(req.Context().Err()) })
	s.cancel = func() {
		forgetRequest()
		_ = upstream.Close() // nothing more is wanted from it
	}
	go s.pump(upstream)
	resp.Body = s
	return resp, nil
}

// onlyJSON drops the binary encodings from an Accept header. Clients decode by the reply's content type.
func onlyJSON(accept string) string {
	kept := slices.DeleteFunc(strings.Split(accept, ","), func(mediaType string) bool {
		return !strings.HasPrefix(strings.TrimSpace(mediaType), runtime.ContentTypeJSON)
	})
	if len(kept) == 0 {
		return runtime.ContentTypeJSON
	}
	return strings.Join(kept, ",")
}

// pump reads the events, which come one to a line.
func (s *stream) pump(upstream io.Reader) {
	lines := bufio.NewReader(upstream)
	for {
		event, err := lines.ReadBytes('\n')
		if s.tap.Repeatable {
			s.awaitTurn(event)
		}
		if !s.push(event, err) {
			return
		}
	}
}

// resourceVersionIn searches an event and does not decode it, which would slow
// Explore down. A false match in an object's data costs no more than the event's turn.
func resourceVersionIn(event []byte) (version int, found bool) {
	const most = 99999 // nanoseconds of delay, well within the pause after a write
	_, rest, _ := bytes.Cut(event, []byte(`"resourceVersion":"`))
	digits, _, _ := bytes.Cut(rest, []byte(`"`))
	version, err := strconv.Atoi(string(digits))
	return version, err == nil && version <= most
}

func isPlainBookmark(event []byte) bool {
	return bytes.Contains(event, []byte(`"type":"BOOKMARK"`)) && !bytes.Contains(event, []byte(metav1.InitialEventsAnnotationKey))
}

// awaitTurn delays an event by a nanosecond for each commit before it, counted from the start of its burst.
func (s *stream) awaitTurn(event []byte) {
	commits, found := resourceVersionIn(event)
	if !found {
		return
	}
	if now := time.Now(); now.After(s.lastTurn) {
		s.burst = now
	}
	time.Sleep(time.Until(s.burst.Add(time.Duration(commits))))
	s.lastTurn = time.Now()
}

func (s *stream) push(event []byte, err error) (more bool) {
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	defer s.changed.Broadcast()
	if s.end == nil {
		s.end = err
	}
	if s.end != nil {
		return false
	}
	if !isPlainBookmark(event) {
		s.tap.events[s.resource]++
		if s.tap.Overhear != nil {
			s.tap.Overhear(s.resource, event)
		}
	}
	s.events = append(s.events, event)
	return true
}

func (s *stream) held() bool { return s.tap.holds[s.resource] > 0 && !s.expired }

func (s *stream) Read(p []byte) (int, error) {
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	for {
		switch {
		case s.aborted != nil:
			return 0, s.aborted
		case len(s.current) > 0:
			n := copy(p, s.current)
			s.current = s.current[n:]
			return n, nil
		case s.life.Err() != nil && len(s.events) > 0:
			s.events = nil
		case !s.held() && len(s.events) > 0:
			s.current, s.events = s.events[0], s.events[1:]
		case !s.held() && s.end != nil:
			return 0, s.end
		default:
			s.changed.Wait()
		}
	}
}

func (s *stream) Close() error {
	s.abort(io.EOF)
	return nil
}

func (s *stream) abort(reason error) {
	s.tap.mu.Lock()
	first := s.aborted == nil
	if first {
		s.aborted = reason
		delete(s.tap.streams, s)
		s.changed.Broadcast()
	}
	s.tap.mu.Unlock()
	if first {
		s.cancel()
	}
}
