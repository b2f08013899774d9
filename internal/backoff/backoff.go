// Package backoff is the one rule for how the delay between tries grows.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Range doubles a delay with each try, from Min to Max.
type Range struct{ Min, Max time.Duration }

// After returns the delay that follows a try with so many earlier ones in a row before it.
func (r Range) After(earlier int) time.Duration {
	if earlier < 63 && r.Min <= r.Max>>earlier {
		return r.Min << earlier
	}
	return r.Max
}

// Jittered is After, moved by up to a fifth within the range, so that what failed together does not retry together.
func (r Range) Jittered(earlier int) time.Duration {
	delay := r.After(earlier)
	low, high := max(delay-delay/5, r.Min), delay+min(delay/5, r.Max-delay)
	return low + rand.N(high-low+1)
}

// Sleep waits for d, and reports whether ctx has lasted that long.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
