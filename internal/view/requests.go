package view

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const (
	// watchMargin is how long a watch may outlast the timeout that it asked the server for.
	watchMargin = 30 * time.Second
	// listTimeout is well above the minute that a server allows a request by default.
	listTimeout = 3 * time.Minute
)

// streamPatience is how long a streamed list may be silent before its end. A server sends the
// bookmark that ends it within a second or two, and some aggregated APIs never do.
const streamPatience = 5 * time.Second

// Bounded ends the requests of source that get no answer in time. A proxy can keep a watch open
// and forward nothing, and client-go leaves it to the server to end one. After a streamed list
// that has stalled, it refuses to stream, which makes a reflector list instead.
func Bounded(source toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	var stalled atomic.Bool
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			return source.ListWithContext(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			streamed := ptr.Deref(opts.SendInitialEvents, false)
			if streamed && stalled.Load() {
				return nil, errors.New("the server does not end a streamed list")
			}
			ctx, cancel := context.WithTimeout(ctx, time.Duration(ptr.Deref(opts.TimeoutSeconds, 600))*time.Second+watchMargin)
			stream, err := source.WatchWithContext(ctx, opts)
			if err != nil {
				cancel()
				return nil, err
			}
			if !streamed {
				return drained{Interface: stream, cancel: cancel}, nil
			}
			silence := time.AfterFunc(streamPatience, func() {
				stalled.Store(ctx.Err() == nil)
				stream.Stop()
			})
			return drained{cancel: cancel, Interface: watch.Filter(stream, func(event watch.Event) (watch.Event, bool) {
				if streamed = streamed && !EndsList(event); !streamed {
					silence.Stop()
				} else if event.Type == watch.Added {
					silence.Reset(streamPatience)
				}
				return event, true
			})}, nil
		},
	}
}

// EndsList reports whether an event is the bookmark at the end of a streamed list.
func EndsList(event watch.Event) bool {
	obj, ok := event.Object.(metav1.Object)
	return ok && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
}

// drained reads a stopped watch to its end. A watch.Filter, of which controller-runtime has one
// too, would otherwise block for ever on an event that is under way.
type drained struct {
	watch.Interface
	cancel context.CancelFunc
}

func (d drained) Stop() {
	d.Interface.Stop()
	d.cancel()
	go func() {
		for range d.ResultChan() {
		}
	}()
}
