package main

import (
	"context"
	"maps"
	"net/http"
	"runtime/metrics"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// tally is what an operator process has done since it started.
type tally struct {
	Writes       int // sent, whether or not they were accepted; without child deletes
	ChildDeletes int
	Reads        int // of one object, from the server
	Lists        int // pages and watches
	Calls        int // of the handler, for an object that exists
	InFlight     int

	Started, FirstCall, FirstWrite, LastWrite, LastActive time.Time

	Processor time.Duration
	PeakHeap  int64 // in bytes, garbage included, if job.WatchPeak is set

	// Turns has the number of the latest call for each name and spec value, if job.Work is set.
	Turns map[string]int

	// These two are filled on request only.
	Heap   int64 // growth of the live heap, in bytes
	Cached int   // Widgets
}

func (t *tally) add(other tally) {
	t.Writes += other.Writes
	t.ChildDeletes += other.ChildDeletes
	t.Reads += other.Reads
	t.Lists += other.Lists
	t.Calls += other.Calls
	t.InFlight += other.InFlight
	t.Heap += other.Heap
	t.Cached += other.Cached
	t.Processor += other.Processor
	t.PeakHeap += other.PeakHeap
	t.Started, t.FirstCall, t.FirstWrite = earlier(t.Started, other.Started), later(t.FirstCall, other.FirstCall), earlier(t.FirstWrite, other.FirstWrite)
	t.LastWrite, t.LastActive = later(t.LastWrite, other.LastWrite), later(t.LastActive, other.LastActive)
}

// earlier ignores a time that is not set.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func turnKey(name, value string) string { return name + "=" + value }

// meter counts an operator's requests and calls. It keeps no request, which would count as heap.
type meter struct {
	latency, work time.Duration

	mu    sync.Mutex
	tally tally
}

func (m *meter) update(edit func(*tally)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally.LastActive = time.Now()
	edit(&m.tally)
}

func (m *meter) read() tally {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tally
	t.Turns = maps.Clone(t.Turns)
	return t
}

// watchPeak samples the heap until ctx ends.
func (m *meter) watchPeak(ctx context.Context) {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for sleep(ctx, 5*time.Millisecond) == nil {
		metrics.Read(heap)
		m.mu.Lock()
		m.tally.PeakHeap = max(m.tally.PeakHeap, int64(heap[0].Value.Uint64()))
		m.mu.Unlock()
	}
}

func (m *meter) called(w *testapi.Widget) {
	m.update(func(t *tally) {
		t.Calls++
		t.FirstCall = earlier(t.FirstCall, t.LastActive)
		if m.work > 0 {
			t.Turns[turnKey(w.Name, w.Spec.Value)] = t.Calls
		}
	})
	time.Sleep(m.work)
}

func (m *meter) wrap(next http.RoundTripper) http.RoundTripper { return metered{m, next} }

type metered struct {
	*meter
	next http.RoundTripper
}

var apiPaths = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (m metered) RoundTrip(req *http.Request) (*http.Response, error) {
	info, err := apiPaths.NewRequestInfo(req)
	if err != nil {
		return nil, err
	}
	write := false
	m.update(func(t *tally) {
		t.InFlight++
		switch {
		case !info.IsResourceRequest: // discovery
		case info.Verb == "get":
			t.Reads++
		case info.Verb == "list", info.Verb == "watch":
			t.Lists++
		case info.Verb == "delete" && info.Resource == "configmaps":
			t.ChildDeletes++
		default:
			write = true
			if t.Writes++; t.Writes == 1 {
				t.FirstWrite = t.LastActive
			}
		}
	})
	defer m.update(func(t *tally) {
		if t.InFlight--; write {
			t.LastWrite = t.LastActive
		}
	})
	// All of it on the way out. Were the reply held back, a write's watch event
	// would always overtake it, which no network does.
	time.Sleep(m.latency)
	return m.next.RoundTrip(req)
}
