package kittest

import (
	"context"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// One of apimachinery's error handlers sleeps until 1 ms after the last error.
// If that was on the real clock, a fake one, which starts in 2000, has decades
// to wait. Only during init can the list be changed without a race.
func init() {
	utilruntime.ErrorHandlers = slices.DeleteFunc(utilruntime.ErrorHandlers, func(h utilruntime.ErrorHandler) bool {
		name := runtime.FuncForPC(reflect.ValueOf(h).Pointer()).Name()
		return strings.HasPrefix(name, "k8s.io/apimachinery/") && strings.Contains(name, "backoffError")
	})
}

var bubbleMark = regexp.MustCompile(`synctest bubble \d+\b`)

// bubble returns the mark that stack traces give the caller's synctest bubble,
// or "" on the real clock. The standard library has no other way to tell.
func bubble() string {
	header := make([]byte, 128)
	return string(bubbleMark.Find(header[:runtime.Stack(header, false)]))
}

// sleep returns the cause of ctx if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
