package kittest

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// patience is the real time for which a run may make no progress.
var patience = 20 * time.Second

// A watchdog sees from outside a bubble that its clock has stopped, which it
// does for as long as any goroutine runs or waits for something real.
type watchdog struct {
	progress atomic.Int64
	gaveUp   atomic.Bool
	mark     atomic.Pointer[string]
}

// frozen describes a bubble whose clock has stopped.
type frozen struct {
	stacks  []string // of the goroutines that keep it so
	onMutex bool     // all of them wait for a mutex
}

func (f *frozen) String() string {
	return "the fake clock has stopped: the operator or the trial blocks on real I/O, waits for a mutex or " +
		"a channel made outside newTrial, or spins. Replace network calls with in-memory fakes, and turn off " +
		`the manager's servers (Metrics.BindAddress "0", no probe address, no webhooks). The goroutines in question:` +
		"\n\n" + strings.Join(f.stacks[:min(len(f.stacks), 5)], "\n\n")
}

// inBubble runs play on a fake clock. Nothing outside a bubble may wake the
// goroutines in it, so a frozen one is left behind.
func (w *watchdog) inBubble(t *testing.T, play func()) *frozen {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer func() {
			// A real crash would take goroutines that outlive the operator with it, so they are no failure.
			if p := recover(); p != nil && !strings.Contains(fmt.Sprint(p), "main bubble goroutine has exited") {
				panic(p)
			}
		}()
		synctest.Test(t, func(*testing.T) {
			w.mark.Store(new(bubble()))
			play()
		})
	}()
	// Ticks are counted and not timed, so that a starved or suspended process gets its due.
	const tick, ticksForMutex = 100 * time.Millisecond, 20
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for last, idle := int64(0), 0; ; idle++ {
		select {
		case <-ended:
			return nil
		case <-ticker.C:
		}
		if now := w.progress.Load(); now != last {
			last, idle = now, 0
		}
		outOfPatience := idle >= int(patience/tick)
		if idle != ticksForMutex && !outOfPatience {
			continue
		}
		if f := w.inspect(); f.onMutex || outOfPatience {
			w.gaveUp.Store(true)
			return f
		}
	}
}

func (w *watchdog) inspect() *frozen {
	f := &frozen{}
	mark := w.mark.Load()
	if mark == nil {
		return f
	}
	ours := regexp.MustCompile(*mark + `\b`)
	dump := make([]byte, 16<<20)
	onMutex := 0
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		header, _, _ := strings.Cut(stack, "\n")
		if !ours.MatchString(header) || strings.Contains(header, "(durable)") {
			continue
		}
		f.stacks = append(f.stacks, stack)
		if strings.Contains(header, "Mutex.") {
			onMutex++
		}
	}
	f.onMutex = onMutex > 0 && onMutex == len(f.stacks)
	return f
}
