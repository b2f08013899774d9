package memcluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// bookmarkDelay is how long a watch may trail the cluster's version before it is told.
const bookmarkDelay = time.Minute

type event struct {
	Type   watch.EventType
	Object any

	unconverted *change // in place of both, where the reader must first call a conversion webhook
}

// watcher is the body of a watch response. The client's own Read does the waiting,
// on channels and timers only, which is what lets fake time pass under synctest.
type watcher struct {
	cluster  *Cluster
	request  *request
	opts     *internalversion.ListOptions
	from     uint64    // changes up to this version are not reported
	deadline time.Time // zero: none
	wake     chan struct{}

	// Guarded by the cluster's lock.
	queue      []event
	bookmarkAt time.Time // zero while the client knows the latest version
	ended      bool

	// The reader's own.
	ctx    context.Context
	detach func() bool
	unread bytes.Buffer
}

func (c *Cluster) watch(r *request, opts *internalversion.ListOptions) (*watcher, error) {
	from, err := parseVersion(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	w := &watcher{cluster: c, request: r, opts: opts, from: from, wake: make(chan struct{}, 1)}
	if seconds := opts.TimeoutSeconds; seconds != nil && *seconds > 0 {
		w.deadline = time.Now().Add(time.Duration(*seconds) * time.Second)
	}
	t := c.tables[r.kind.stored.resource()]
	streamingList := opts.SendInitialEvents != nil && *opts.SendInitialEvents
	switch {
	case streamingList || opts.SendInitialEvents == nil && from == 0:
		if _, err := c.reached(opts.ResourceVersion); err != nil {
			return w.fail(err), nil
		}
		for _, rec := range t.at(c.version, r.namespace) {
			w.report(change{location: rec.location, after: rec})
		}
		if streamingList && opts.AllowWatchBookmarks {
			w.pushBookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		}
	case from == 0:
	case from < t.oldest:
		return w.fail(expired(from, t.oldest)), nil
	default:
		for _, ch := range t.since(from) {
			w.offer(ch)
		}
	}
	c.watchers[w] = struct{}{}
	return w, nil
}

func (w *watcher) fail(err error) *watcher {
	w.queue, w.ended = []event{{Type: watch.Error, Object: statusOf(err)}}, true
	return w
}

// offer tells the watch of a change to any object.
func (w *watcher) offer(ch change) {
	if ch.version <= w.from {
		return
	}
	r := w.request
	ours := ch.resource == r.kind.stored.resource() && (r.namespace == "" || r.namespace == ch.namespace)
	if reported := ours && w.report(ch); !reported && w.opts.AllowWatchBookmarks && w.bookmarkAt.IsZero() {
		w.bookmarkAt = time.Now().Add(bookmarkDelay)
		w.notify()
	}
}

// report queues a change to one of the watched objects, unless the selectors hide it.
func (w *watcher) report(ch change) (reported bool) {
	e := event{unconverted: &ch}
	if w.request.kind.conversion == nil {
		if e = w.eventFor(ch); e.Type == "" {
			return false
		}
	}
	w.push(e)
	return true
}

// eventFor returns a change as this watch sees it, or no event: an object that enters or leaves its selectors
// is added or deleted. For a kind with a conversion webhook, the caller must not hold the lock.
func (w *watcher) eventFor(ch change) event {
	r := w.request
	var failure error
	selected := func(rec *record) *object {
		if rec == nil {
			return nil
		}
		converted, err := w.cluster.convertUnlocked(r, r.kind, r.kind.nativeTo(rec).view(rec))
		if failure = cmp.Or(failure, err); err != nil || !r.selects(w.opts, converted[0]) {
			return nil
		}
		return converted[0]
	}
	switch before, after := selected(ch.before), selected(ch.after); {
	case failure != nil:
		return event{Type: watch.Error, Object: statusOf(failure)}
	case before != nil && after != nil:
		return event{Type: watch.Modified, Object: r.present(after)}
	case after != nil:
		return event{Type: watch.Added, Object: r.present(after)}
	case before != nil:
		return event{Type: watch.Deleted, Object: r.present(withVersion(before, ch.version))}
	}
	return event{}
}

func (w *watcher) push(e event) {
	w.queue = append(w.queue, e)
	w.bookmarkAt = time.Time{}
	w.notify()
}

func (w *watcher) pushBookmark(annotations map[string]string) {
	obj := &object{}
	obj.SetGroupVersionKind(w.request.kind.gvk)
	obj.SetResourceVersion(formatVersion(max(w.cluster.version, w.from)))
	obj.SetAnnotations(annotations)
	w.push(event{Type: watch.Bookmark, Object: w.request.present(obj)})
}

func (w *watcher) notify() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// endWatch lets the client read what is queued, and then the end of the stream.
func (c *Cluster) endWatch(w *watcher) {
	delete(c.watchers, w)
	w.ended = true
	w.notify()
}

// open ties the watch to the context of its request.
func (w *watcher) open(ctx context.Context) io.ReadCloser {
	w.ctx, w.detach = ctx, context.AfterFunc(ctx, w.abandon)
	return w
}

func (w *watcher) abandon() {
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	w.queue = nil
	w.cluster.endWatch(w)
}

// Close ends the watch, and any Read that is waiting.
func (w *watcher) Close() error {
	w.detach()
	w.abandon()
	return nil
}

// Read waits for the next events.
func (w *watcher) Read(p []byte) (int, error) {
	for w.unread.Len() == 0 {
		events, ended, alarm := w.take()
		if err := w.ctx.Err(); err != nil {
			return 0, err
		}
		for _, e := range events {
			if e.unconverted != nil {
				e = w.eventFor(*e.unconverted)
			}
			if e.Type == "" {
				continue
			}
			data, err := appendJSON(fmt.Appendf(w.unread.AvailableBuffer(), `{"type":%q,"object":`, e.Type), e.Object)
			if err != nil {
				return 0, err
			}
			w.unread.Write(append(data, "}\n"...))
			if e.Type == watch.Error {
				w.abandon()
				break
			}
		}
		switch {
		case len(events) > 0:
		case ended:
			return 0, io.EOF
		default:
			w.sleep(alarm)
		}
	}
	return w.unread.Read(p)
}

// take empties the queue, and says when to look again if nothing else happens.
func (w *watcher) take() (events []event, ended bool, alarm time.Time) {
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	due := func(t time.Time) bool { return !w.ended && !t.IsZero() && !time.Now().Before(t) }
	timedOut := due(w.deadline)
	if due(w.bookmarkAt) || timedOut && w.opts.AllowWatchBookmarks {
		w.pushBookmark(nil)
	}
	if timedOut {
		w.cluster.endWatch(w)
	}
	alarm = w.deadline
	if !w.bookmarkAt.IsZero() && (alarm.IsZero() || w.bookmarkAt.Before(alarm)) {
		alarm = w.bookmarkAt
	}
	events, w.queue = w.queue, nil
	return events, w.ended, alarm
}

// sleep also ends with the request's context, through abandon.
func (w *watcher) sleep(alarm time.Time) {
	var ring <-chan time.Time
	if !alarm.IsZero() {
		timer := time.NewTimer(time.Until(alarm))
		defer timer.Stop()
		ring = timer.C
	}
	select {
	case <-w.wake:
	case <-ring:
	}
}
