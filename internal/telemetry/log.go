package telemetry

import "github.com/go-logr/logr"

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
