// Package events records Kubernetes events, at a bounded rate for each object.
package events

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/reference"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

const (
	// maxNote and maxReason are the server's limits for an event.
	maxNote, maxReason = 1024, 128
	// An object gets so many distinct events of one reason at once, and after that the
	// newest one in each eventInterval.
	warningBurst  = 3
	normalBurst   = 25
	eventInterval = 3 * time.Minute
	// seriesInterval spaces the writes that only count repeats. It is half of the hour
	// for which a server keeps an event by default.
	seriesInterval = 30 * time.Minute
	// forgetAfter is how long a repeat still counts as one.
	forgetAfter = 10 * time.Minute
)

// Recorder records events at a bounded rate. client-go's starts a goroutine for each
// event, has no limit for an object, folds different notes into the first, and drops
// what is under way when it stops.
type Recorder struct {
	scheme *runtime.Scheme
	log    logr.Logger
	sender *eventSender

	mu      sync.Mutex
	streams map[streamKey]*stream
	closed  bool
}

// streamKey names the events that share a limit.
type streamKey struct {
	uid                       types.UID
	kind, namespace, name     string
	eventType, reason, action string
}

// stream is the recent events of one key. The recorder's lock guards it.
type stream struct {
	key streamKey
	// allowance is how many more distinct events may be sent at once.
	allowance int
	// recent holds the last few distinct events, the newest last.
	recent []*event
	// shown is the one that the cluster has as the newest.
	shown *event
	timer *time.Timer
}

// event is one Event in the cluster, or one that is yet to be sent.
type event struct {
	key       streamKey
	regarding corev1.ObjectReference
	related   *corev1.ObjectReference
	note      string

	first, last time.Time
	count       int32
	// sentCount is the count in the last write, at sentAt; 0 before the first.
	sentCount int32
	sentAt    time.Time
	// name is empty until the event has been created.
	name   string
	queued bool
}

func (k streamKey) burst() int {
	if k.eventType == corev1.EventTypeWarning {
		return warningBurst
	}
	return normalBurst
}

// Eventf implements events.EventRecorder. It cuts a note that the server would refuse.
func (r *Recorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	ref, err := reference.GetReference(r.scheme, regarding)
	if err != nil {
		r.log.Error(err, "Cannot record an event", "reason", reason)
		return
	}
	fresh := &event{
		key:       streamKey{ref.UID, ref.Kind, ref.Namespace, ref.Name, eventType, reason[:min(len(reason), maxReason)], action},
		regarding: *ref,
		note:      errkit.Cut(fmt.Sprintf(note, args...), maxNote),
		first:     time.Now(),
	}
	if related != nil {
		fresh.related, _ = reference.GetReference(r.scheme, related) // the event is worth having without it
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.add(fresh)
	}
}

func (r *Recorder) add(fresh *event) {
	s := r.streams[fresh.key]
	if s == nil {
		s = &stream{key: fresh.key, allowance: fresh.key.burst()}
		s.timer = time.AfterFunc(eventInterval, func() { r.tick(s) })
		r.streams[s.key] = s
	}
	e := fresh
	if i := slices.IndexFunc(s.recent, fresh.repeats); i >= 0 {
		e = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else if len(s.recent) == s.key.burst() {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, e)
	e.count++
	e.last = fresh.first
	if e.sentCount == 0 && s.allowance > 0 {
		s.allowance--
		r.show(s, e)
	}
}

func (e *event) repeats(other *event) bool {
	if e.related == nil || other.related == nil {
		return e.note == other.note && e.related == other.related
	}
	return e.note == other.note && e.related.UID == other.related.UID && e.related.Name == other.related.Name
}

func (r *Recorder) show(s *stream, e *event) {
	s.shown, e.sentCount, e.sentAt = e, e.count, time.Now()
	r.sender.enqueue(e)
}

// tick sends the newest event of a stream if the cluster lacks it, and else lets the
// stream recover.
func (r *Recorder) tick(s *stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	newest := s.recent[len(s.recent)-1]
	idle := time.Since(newest.last) >= forgetAfter
	recount := newest.count > newest.sentCount && (newest.sentCount == 1 || idle || time.Since(newest.sentAt) >= seriesInterval)
	switch {
	case s.shown != nil && s.shown.queued: // the server is slow, and gets no more
	case s.shown != newest || recount:
		r.show(s, newest)
	case idle:
		delete(r.streams, s.key)
		return
	default:
		s.allowance = min(s.allowance+1, s.key.burst())
	}
	s.timer.Reset(eventInterval)
}

// retry has the next tick send an event again, unless a newer one has come by then.
func (r *Recorder) retry(e *event) {
	if s := r.streams[e.key]; s != nil && s.shown == e {
		s.shown = nil
	}
}

// Close sends the events that were held back, waits a few seconds at most for all
// that are under way, and drops any that come later.
func (r *Recorder) Close() {
	r.mu.Lock()
	r.closed = true
	for _, s := range r.streams {
		s.timer.Stop()
		if newest := s.recent[len(s.recent)-1]; s.shown != newest {
			r.show(s, newest)
		}
	}
	r.streams = nil
	r.mu.Unlock()
	r.sender.flush()
}
