package watches

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// Constructor is the type of cache.Options.NewInformer.
type Constructor = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

const (
	// watchMargin is how long a watch may outlast the timeout that it asked the server for.
	watchMargin = 30 * time.Second
	// listTimeout is well above the minute that a server allows a request by default.
	listTimeout = 3 * time.Minute
)

// withDeadlines ends the requests of source that get no answer in time. A proxy can
// keep a watch open and forward nothing, and client-go leaves it to the server to end one.
func withDeadlines(source toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			return source.ListWithContext(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if opts.TimeoutSeconds == nil {
				return source.WatchWithContext(ctx, opts)
			}
			ctx, cancel := context.WithTimeout(ctx, time.Duration(*opts.TimeoutSeconds)*time.Second+watchMargin)
			stream, err := source.WatchWithContext(ctx, opts)
			if err != nil {
				cancel()
				return nil, err
			}
			return cancelledOnStop{Interface: stream, cancel: cancel}, nil
		},
	}
}

type cancelledOnStop struct {
	watch.Interface
	cancel context.CancelFunc
}

func (c cancelledOnStop) Stop() {
	c.Interface.Stop()
	c.cancel()
}

// Draining wraps next, or the default if that is nil, so that a stopped watch is
// read to its end. controller-runtime passes metadata-only events through a
// goroutine that would otherwise block for ever on one that is under way.
func Draining(next Constructor) Constructor {
	if next == nil {
		next = toolscache.NewSharedIndexInformer
	}
	return func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		if _, metadataOnly := example.(*metav1.PartialObjectMetadata); metadataOnly {
			source = draining(toolscache.ToListerWatcherWithContext(source))
		}
		return next(source, example, resync, indexers)
	}
}

func draining(source toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		ListWithContextFunc: source.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			stream, err := source.WatchWithContext(ctx, opts)
			if err != nil {
				return nil, err
			}
			return drainedOnStop{stream}, nil
		},
	}
}

type drainedOnStop struct{ watch.Interface }

func (d drainedOnStop) Stop() {
	d.Interface.Stop()
	go func() {
		for range d.ResultChan() {
		}
	}()
}
