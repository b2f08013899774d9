package ctrlkit

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// controller-runtime's informers log to its global logger, which drops everything
// until it is set. Only the first setting counts, so the author's stays.
var defaultGlobalLogger = sync.OnceFunc(func() { ctrllog.SetLogger(logr.FromSlogHandler(slog.Default().Handler())) })

func loggerFor(ctx context.Context) logr.Logger {
	defaultGlobalLogger()
	if log, err := logr.FromContext(ctx); err == nil {
		return log
	}
	return logr.FromSlogHandler(slog.Default().Handler())
}

// withoutShutdownNoise drops the errors that leader election logs on a clean
// stop, which is once running has ended.
func withoutShutdownNoise(running context.Context, log logr.Logger) logr.Logger {
	if log.GetSink() == nil {
		return log
	}
	return log.WithSink(quietSink{LogSink: log.WithCallDepth(1).GetSink(), running: running})
}

type quietSink struct {
	logr.LogSink
	running context.Context
}

// Info is spelled out so that it has the same call depth as Error.
func (s quietSink) Info(level int, message string, keysAndValues ...any) {
	s.LogSink.Info(level, message, keysAndValues...)
}

func (s quietSink) Error(err error, message string, keysAndValues ...any) {
	noise := s.running.Err() != nil && err != nil && (err.Error() == leaseLost || errors.Is(err, context.Canceled))
	if !noise {
		s.LogSink.Error(err, message, keysAndValues...)
	}
}

func (s quietSink) WithValues(keysAndValues ...any) logr.LogSink {
	return quietSink{s.LogSink.WithValues(keysAndValues...), s.running}
}

func (s quietSink) WithName(name string) logr.LogSink {
	return quietSink{s.LogSink.WithName(name), s.running}
}
