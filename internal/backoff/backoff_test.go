package backoff

import (
	"math"
	"testing"
	"time"
)

func TestADelayDoublesAndStaysInItsRange(t *testing.T) {
	r := Range{Min: time.Second, Max: 10 * time.Second}
	for earlier, want := range map[int]time.Duration{0: time.Second, 3: 8 * time.Second, 4: r.Max, 40: r.Max, math.MaxInt: r.Max} {
		jittered := r.Jittered(earlier)
		if r.After(earlier) != want || jittered < max(r.Min, want*4/5) || jittered > min(r.Max, want*6/5) {
			t.Errorf("after %d: %s, or %s with jitter; want %s", earlier, r.After(earlier), jittered, want)
		}
	}
}
