package telemetry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// controller-runtime's global logger can be set once. If that has not happened 30 s into the
// process, it prints a stack trace and drops all logs; see eventuallyFulfillRoot in its pkg/log.
// So the kit leaves it to the author for as long as it can, and then sets it.
var (
	lastMoment      = time.Now().Add(27 * time.Second)
	setGlobalAtLast = sync.OnceFunc(func() {
		set := func() { ctrllog.SetLogger(slogLogger()) }
		if wait := time.Until(lastMoment); wait > 0 {
			time.AfterFunc(wait, set)
		} else {
			set()
		}
	})
)

func slogLogger() logr.Logger { return logr.FromSlogHandler(slog.Default().Handler()) }

// LoggerFor returns the logger in ctx. Without one it returns a logger that follows
// ctrl.SetLogger, whenever that is called, and until then slog.Default.
func LoggerFor(ctx context.Context) logr.Logger {
	setGlobalAtLast()
	if log, err := logr.FromContext(ctx); err == nil {
		return log
	}
	return logr.New(defaultSink{derive: func(root logr.Logger) logr.Logger { return root }})
}

// defaultSink picks its destination for each line.
type defaultSink struct {
	// derive gives a logger the names and values of this one.
	derive func(root logr.Logger) logr.Logger
}

func defaultRoot() logr.Logger {
	if ctrllog.Log.Enabled() {
		return ctrllog.Log
	}
	return slogLogger()
}

// framesAbove is how many calls lie between the code that logs and a method of the destination.
const framesAbove = 2

func (defaultSink) Init(logr.RuntimeInfo) {}

func (defaultSink) Enabled(level int) bool { return defaultRoot().V(level).Enabled() }

func (s defaultSink) Info(level int, message string, keysAndValues ...any) {
	s.derive(defaultRoot()).WithCallDepth(framesAbove).V(level).Info(message, keysAndValues...)
}

func (s defaultSink) Error(err error, message string, keysAndValues ...any) {
	s.derive(defaultRoot()).WithCallDepth(framesAbove).Error(err, message, keysAndValues...)
}

func (s defaultSink) WithValues(keysAndValues ...any) logr.LogSink {
	return defaultSink{func(root logr.Logger) logr.Logger { return s.derive(root).WithValues(keysAndValues...) }}
}

func (s defaultSink) WithName(name string) logr.LogSink {
	return defaultSink{func(root logr.Logger) logr.Logger { return s.derive(root).WithName(name) }}
}
