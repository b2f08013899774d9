package events

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record/util"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

const (
	maxEventsInFlight = 4
	eventTimeout      = 10 * time.Second
	flushTimeout      = 3 * time.Second
	// maxInstance is the server's limit for reportingInstance.
	maxInstance = 128
)

// NewRecorder returns a recorder whose events come from controller. It has
// goroutines only while it sends.
func NewRecorder(config *rest.Config, httpClient *http.Client, scheme *runtime.Scheme, controller string, log logr.Logger) (*Recorder, error) {
	events, err := eventsclient.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	hostname, _ := os.Hostname() // the instance is only a hint
	r := &Recorder{scheme: scheme, log: log, streams: map[streamKey]*stream{}}
	r.sender = &eventSender{recorder: r, client: events, controller: controller, instance: errkit.Cut(controller+"-"+hostname, maxInstance)}
	r.sender.ctx, r.sender.cancel = context.WithCancel(logr.NewContext(context.Background(), log))
	return r, nil
}

// eventSender writes a recorder's events, a few at a time.
type eventSender struct {
	recorder             *Recorder
	client               eventsclient.EventsGetter
	controller, instance string

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// The recorder's lock guards these two.
	waiting []*event
	workers int
}

func (s *eventSender) enqueue(e *event) {
	if e.queued {
		return
	}
	e.queued = true
	s.waiting = append(s.waiting, e)
	if s.workers < maxEventsInFlight {
		s.workers++
		s.running.Go(s.work)
	}
}

func (s *eventSender) work() {
	r := s.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(s.waiting) > 0 && s.ctx.Err() == nil {
		e := s.waiting[0]
		s.waiting[0], s.waiting = nil, s.waiting[1:]
		snapshot := *e
		r.mu.Unlock()
		name, err := s.write(snapshot)
		r.mu.Lock()
		e.queued = false
		switch {
		case err == nil:
			e.name = name
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), apierrors.IsNotFound(err), s.ctx.Err() != nil:
			// No event can be made in a namespace that is going.
		case errkit.IsRefusal(err):
			r.log.Error(err, "The server refuses an event", "reason", e.key.reason)
		default:
			r.retry(e)
		}
	}
	s.workers--
}

// write counts the repeats of e in its Event, or creates one, and returns its name.
func (s *eventSender) write(e event) (string, error) {
	ctx, cancel := context.WithTimeout(s.ctx, eventTimeout)
	defer cancel()
	events := s.client.Events(cmp.Or(e.regarding.Namespace, metav1.NamespaceDefault))
	var series *eventsv1.EventSeries
	if e.count > 1 {
		series = &eventsv1.EventSeries{Count: e.count, LastObservedTime: metav1.NewMicroTime(e.last)}
	}
	if e.name != "" {
		patch, err := json.Marshal(map[string]*eventsv1.EventSeries{"series": series})
		if err == nil {
			_, err = events.Patch(ctx, e.name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if !apierrors.IsNotFound(err) { // or else it has expired
			return e.name, err
		}
	}
	name := util.GenerateEventName(e.regarding.Name, uniqueTime())
	_, err := events.Create(ctx, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		EventTime:  metav1.NewMicroTime(e.first), Series: series,
		ReportingController: s.controller, ReportingInstance: s.instance,
		Type: e.key.eventType, Reason: e.key.reason, Action: e.key.action,
		Regarding: e.regarding, Related: e.related, Note: e.note,
	}, metav1.CreateOptions{})
	return name, err
}

var eventsNamed atomic.Int64

// uniqueTime is for an event's name, which must differ also where the clock stands still.
func uniqueTime() int64 { return time.Now().UnixNano() + eventsNamed.Add(1) }

func (s *eventSender) flush() {
	defer s.cancel()
	defer time.AfterFunc(flushTimeout, s.cancel).Stop()
	s.running.Wait()
}
