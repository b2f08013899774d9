package run

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// Patience is the real time for which a run may make no progress.
var Patience = 20 * time.Second

// A watchdog sees from outside a bubble that its clock has stopped, which it
// does for as long as any goroutine runs or waits for something real.
type watchdog struct {
	progress atomic.Int64
	gaveUp   atomic.Bool
	mark     atomic.Pointer[string]
}

// Frozen describes a bubble whose clock has stopped.
type Frozen struct {
	stacks  []string // of the goroutines that keep it so
	OnPause bool     // all of them wait for a mutex, while a write or an event is taking its time
	Late    bool     // it has not stopped, but the test's deadline has come
	busy    bool     // they may only be short of CPU
}

func (f *Frozen) String() string {
	cause := "blocks on real I/O, or waits for a mutex or a channel made outside newTrial. Replace network calls with " +
		`in-memory fakes, and use kittest.Manager or turn off the manager's servers (Metrics.BindAddress "0", no probe address, no webhooks).`
	if f.busy {
		cause = "spins without sending requests, as when every pass asks for the next at once, or waits for a mutex. Give each requeue a delay."
	}
	return "the fake clock has stopped: the operator or the trial " + cause + " The goroutines in question:\n\n" + strings.Join(f.stacks[:min(len(f.stacks), 5)], "\n\n")
}

// inBubble runs play on a fake clock. Nothing outside a bubble may wake the
// goroutines in it, so a frozen one is left behind.
func (w *watchdog) inBubble(t *testing.T, deadline time.Time, play func()) *Frozen {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer func() {
			// A real crash would take goroutines that outlive the operator with it, so they are no failure.
			if p := recover(); p != nil && !strings.Contains(fmt.Sprint(p), "main bubble goroutine has exited") {
				panic(p)
			}
		}()
		var mark string
		defer func() { playing.Delete(mark) }() // only now has the last goroutine had its say
		synctest.Test(t, func(*testing.T) {
			mark = testbed.Bubble()
			w.mark.Store(new(mark))
			play()
		})
	}()
	// Ticks are counted and not timed, so that a starved or suspended process gets its due.
	const tick, busyFactor = 100 * time.Millisecond, 6
	limit := int(Patience / tick)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for last, idle := int64(0), 0; ; {
		select {
		case <-ended:
			return nil
		case <-ticker.C:
		}
		if !deadline.IsZero() && time.Now().After(deadline) {
			w.gaveUp.Store(true)
			select {
			case <-ended:
			case <-time.After(5 * tick):
			}
			return &Frozen{Late: true}
		}
		if now := w.progress.Load(); now != last {
			last, idle = now, 0
		}
		// A wait for a write that waits for the clock cannot end, so it gets a tenth of the time.
		if idle++; idle%limit != 0 && idle != limit/10 {
			continue
		}
		if f := w.inspect(); f.OnPause || (!f.busy && idle >= limit) || idle == busyFactor*limit {
			w.gaveUp.Store(true)
			return f
		}
	}
}

func (w *watchdog) inspect() *Frozen {
	mark := w.mark.Load()
	if mark == nil {
		return &Frozen{busy: true}
	}
	ours := regexp.MustCompile(*mark + `\b`)
	dump := make([]byte, 16<<20)
	var (
		stacks           []string
		running, pausing bool
		onMutex          int
	)
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		header, _, _ := strings.Cut(stack, "\n")
		switch {
		case !ours.MatchString(header):
			continue
		case strings.Contains(header, "(durable)"):
			pausing = pausing || takesItsTime.MatchString(stack)
			continue
		case strings.Contains(header, "Mutex."):
			onMutex++
		case !waitsOutside.MatchString(header):
			running = true
		}
		stacks = append(stacks, stack)
	}
	onPause := pausing && onMutex > 0 && onMutex == len(stacks)
	// The holder of any other mutex may be a test that runs in parallel.
	return &Frozen{stacks: stacks, OnPause: onPause, busy: running || (onMutex == len(stacks) && !onPause)}
}

var waitsOutside = regexp.MustCompile(`\[(IO wait|syscall|select|chan |sync\.)`)

// takesItsTime matches the stack of a write or an event that waits for its turn.
var takesItsTime = regexp.MustCompile(`\(\*run\)\.pause|\(\*stream\)\.awaitTurn|wire\.(Stagger|AwaitEvents)`)
