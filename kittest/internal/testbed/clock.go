package testbed

import (
	"context"
	"regexp"
	"runtime"
	"time"
)

var bubbleMark = regexp.MustCompile(`synctest bubble \d+\b`)

// Bubble returns the mark that stack traces give the caller's synctest bubble,
// or "" on the real clock. The standard library has no other way to tell.
func Bubble() string {
	header := make([]byte, 128)
	return string(bubbleMark.Find(header[:runtime.Stack(header, false)]))
}

// Sleep returns the cause of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
