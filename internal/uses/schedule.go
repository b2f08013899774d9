package uses

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// This file decides when a hold is judged. Each has a goroutine while that lasts, so none waits for another.

const (
	// othersGrace is how long a hold or mark is left alone that another process may be working on.
	othersGrace = 5 * time.Second
	// recheck is for a hold that something waits on, and whose users cause no event here.
	recheck = 30 * time.Second
	// writesPerNamespace bounds the writes that are under way, so that one namespace's slow webhook delays no other.
	writesPerNamespace = 32
	// triesAtStop bounds the tries of a removal that a stop waits for.
	triesAtStop = 4
)

var retries = backoff.Range{Min: 100 * time.Millisecond, Max: 30 * time.Second}

// schedule is the keeper's part of that. The keeper's lock guards it.
type schedule struct {
	// backlog holds the objects with a hold or note until the process leads, and is nil from then on.
	backlog map[ledger.Ref]*summary
	ctx     context.Context
	// stopping is set once only what is due already may begin, and stopped once nothing may.
	stopping, stopped bool
	running           sync.WaitGroup
	lanes             map[string]*lane
}

func (s *schedule) isLeading() bool { return s.backlog == nil }

// judgement is a target's part.
type judgement struct {
	timer *time.Timer
	due   time.Time
	// running is set while it has a goroutine, and again if that is to go round once more.
	running, again bool
	// rounds counts those that have begun.
	rounds int
	// droppers holds the users that have dropped it, with that count, until a later round is over. failure is why none is.
	droppers map[types.UID]int
	failure  error
	// failures counts those in a row. The goroutine has it to itself, and noted too.
	failures int
	// noted is when the users were last named.
	noted time.Time
}

func (j *judgement) isIdle() bool { return j.timer == nil && !j.running && len(j.droppers) == 0 }

// Start begins to add and remove holds, under ctx. Only the leader calls it. The result finishes the
// removals that are due, for no longer than patience, and then ends all work.
func (k *Keeper) Start(ctx context.Context) (stop func(patience time.Duration)) {
	ctx, cancel := context.WithCancel(ctx)
	leaders.Store(k, true)
	k.mu.Lock()
	defer k.mu.Unlock()
	backlog := k.backlog
	k.ctx, k.backlog = ctx, nil
	for ref, t := range k.targets {
		if len(t.claimers) > 0 && backlog[ref] == nil || len(t.droppers) > 0 {
			k.judgeAfter(ref, 0)
		}
	}
	for ref, used := range backlog {
		if t := k.targets[ref]; t == nil || !k.isInOrder(t, used) {
			k.judgeAfter(ref, 0)
		}
	}
	return func(patience time.Duration) {
		defer time.AfterFunc(patience, cancel).Stop()
		k.stop()
		cancel()
		leaders.Delete(k)
	}
}

func (k *Keeper) stop() {
	k.mu.Lock()
	k.stopping = true
	for ref, t := range k.targets {
		if t.timer != nil && len(t.claimers) == 0 {
			k.judgeAfter(ref, 0)
		} else if t.timer != nil {
			t.timer.Stop()
		}
	}
	k.stopped = true
	k.mu.Unlock()
	k.running.Wait()
}

// judgeAfter has the hold on ref judged after a delay at the latest. The caller has the lock.
func (k *Keeper) judgeAfter(ref ledger.Ref, delay time.Duration) {
	if !k.isLeading() || k.stopped {
		return
	}
	t, due := k.target(ref), time.Now().Add(delay)
	if t.timer != nil {
		if delay > 0 && !due.Before(t.due) {
			return
		}
		t.timer.Stop()
		t.timer = nil
	}
	switch {
	case delay > 0:
		t.due, t.timer = due, time.AfterFunc(delay, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.judgeAfter(ref, 0)
		})
	case t.running:
		t.again = true
	default:
		t.running = true
		k.running.Go(func() { k.keep(ref, t) })
	}
}

// keep judges a hold until nothing new has come up meanwhile.
func (k *Keeper) keep(ref ledger.Ref, t *target) {
	for again := true; again; {
		k.mu.Lock()
		t.rounds++
		k.mu.Unlock()
		next, err := k.judge(k.ctx, ref, t)
		report := err
		if errors.Is(err, errOutOfReach) {
			// Anyone can write such a claim, so it must not keep a watch going.
			k.opts.Log.Error(err, "Cannot look for a hold", "object", ref.String())
			err = nil
		}
		if err == nil {
			t.failures = 0
		} else if next, t.failures = retries.After(t.failures), t.failures+1; !errors.Is(err, errChanged) && k.ctx.Err() == nil {
			k.opts.Log.Error(err, "Cannot add or remove a hold; trying again", "object", ref.String(), "after", next)
		}
		if err != nil && k.isStopping() && t.failures < triesAtStop && backoff.Sleep(k.ctx, next) {
			continue
		}
		k.mu.Lock()
		wake := k.tellDroppers(ref, t, report)
		again = t.again && k.ctx.Err() == nil && (err == nil || k.stopping && t.failures < triesAtStop)
		if t.again, t.running = false, again; !again && next > 0 {
			k.judgeAfter(ref, next)
		}
		k.dropIfUnused(ref)
		k.mu.Unlock()
		for _, uid := range wake {
			k.opts.Judged(uid)
		}
	}
}

func (k *Keeper) isStopping() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stopping
}

// lane holds the turns at writing in one namespace.
type lane struct {
	turns chan struct{}
	users int
}

// inTurn runs a write once the target's namespace has room for it, and nobody else writes the target.
func (k *Keeper) inTurn(ctx context.Context, ref ledger.Ref, t *target, write func(context.Context) error) error {
	k.mu.Lock()
	l := k.lanes[ref.Namespace]
	if l == nil {
		l = &lane{turns: make(chan struct{}, writesPerNamespace)}
		k.lanes[ref.Namespace] = l
	}
	l.users++
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(k.lanes, ref.Namespace)
		}
	}()
	select {
	case l.turns <- struct{}{}:
		defer func() { <-l.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	unlock, err := t.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return write(ctx)
}
