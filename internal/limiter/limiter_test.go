package limiter

import (
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// writesIn counts the writes of one cost that get through in a while, when each waits as it is told.
func writesIn(l *Limiter, key Key, cost Cost, d time.Duration) (writes int) {
	for end := time.Now().Add(d); !time.Now().Add(l.Wait(key, cost)).After(end); writes++ {
		time.Sleep(l.Wait(key, cost))
		if empty := l.Charge(key, cost); empty != (l.WaitToRepeat(key) > 0) {
			return -1
		}
	}
	return writes
}

func TestABucketAllowsABurstOfTenAndThenOneInTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Limiter
		a, b := Key{ObjectKey: client.ObjectKey{Name: "a"}}, Key{ObjectKey: client.ObjectKey{Name: "b"}}
		for _, c := range []struct {
			what string
			key  Key
			cost Cost
			in   time.Duration
			want int
		}{
			{"a burst", a, Undo, 0, 10},
			{"the next minute", a, Undo, time.Minute, 6},
			{"another object's burst of answers", b, Answer, 0, 200},
			{"their next minute", b, Answer, time.Minute, 120},
		} {
			if got := writesIn(&l, c.key, c.cost, c.in); got != c.want {
				t.Errorf("%s: %d writes, want %d", c.what, got, c.want)
			}
		}
		time.Sleep(2 * capacity)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.buckets != nil {
			t.Errorf("full buckets are kept: %v", l.buckets)
		}
	})
}
