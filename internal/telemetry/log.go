package telemetry

import (
	"context"
	"log/slog"
	"sync"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// controller-runtime's informers log to its global logger, which drops everything
// until it is set. Only the first setting counts, so the author's stays.
var defaultGlobalLogger = sync.OnceFunc(func() { ctrllog.SetLogger(logr.FromSlogHandler(slog.Default().Handler())) })

// LoggerFor returns the logger in ctx, or else that of slog.Default.
func LoggerFor(ctx context.Context) logr.Logger {
	defaultGlobalLogger()
	if log, err := logr.FromContext(ctx); err == nil {
		return log
	}
	return logr.FromSlogHandler(slog.Default().Handler())
}

// WithoutErrors returns a logger that drops the errors for which isNoise is true.
func WithoutErrors(log logr.Logger, isNoise func(error) bool) logr.Logger {
	if log.GetSink() == nil {
		return log
	}
	return log.WithSink(quietSink{LogSink: log.WithCallDepth(1).GetSink(), isNoise: isNoise})
}

type quietSink struct {
	logr.LogSink
	isNoise func(error) bool
}

// Info is spelled out so that it has the same call depth as Error.
func (s quietSink) Info(level int, message string, keysAndValues ...any) {
	s.LogSink.Info(level, message, keysAndValues...)
}

func (s quietSink) Error(err error, message string, keysAndValues ...any) {
	if err == nil || !s.isNoise(err) {
		s.LogSink.Error(err, message, keysAndValues...)
	}
}

func (s quietSink) WithValues(keysAndValues ...any) logr.LogSink {
	return quietSink{s.LogSink.WithValues(keysAndValues...), s.isNoise}
}

func (s quietSink) WithName(name string) logr.LogSink {
	return quietSink{s.LogSink.WithName(name), s.isNoise}
}
