package kittest

import (
	"context"
	"regexp"
	"runtime"
	"time"
)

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
