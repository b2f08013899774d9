package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// plan is the size of a run.
type plan struct {
	Seed                          uint64
	Lives, Kills, Terms, Restarts int
	Replicas                      int
	Names                         int // objects at a time; each name is used again and again
	Lease                         time.Duration
	Patience                      time.Duration // of any one wait
}

// blow is a fault that hits a whole process.
type blow struct {
	event event         // killed, terminated or restarted
	calls int           // it comes with the leader's nth call to the ledger,
	delay time.Duration // or this much later
	down  time.Duration // how long a stopped API server stays so
}

func (p plan) blows() []blow {
	random := stream(p.Seed, "blows", 0)
	order := slices.Concat(
		slices.Repeat([]event{killed}, p.Kills), slices.Repeat([]event{terminated}, p.Terms), slices.Repeat([]event{restarted}, p.Restarts))
	blows := make([]blow, len(order))
	for i, j := range random.Perm(len(order)) {
		blows[i] = blow{event: order[j], calls: 1 + random.IntN(40), down: upTo(random, p.Lease)}
		if random.IntN(2) == 0 {
			blows[i].delay = upTo(random, 50*time.Millisecond)
		}
	}
	return blows
}

// run is one soak in progress.
type run struct {
	plan   plan
	plane  *controlplane.Plane
	ledger *ledger
	fleet  *fleet
	lives  chan int // hands the number of each life to a free name
	begun  int
}

// soak carries out the plan, with the replicas' logs in dir. An error means that
// it could not; what it found is in the report.
func soak(ctx context.Context, p plan, v variant, dir string, logf func(string, ...any)) (result report, err error) {
	result = report{plan: p, variant: v}
	r := &run{plan: p, ledger: newLedger(), lives: make(chan int)}
	if r.plane, err = controlplane.Start(ctx, controlplane.Options{CRDs: testapi.CRDs()[:1]}); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, r.plane.Stop()) }()
	listener, err := r.ledger.serve()
	if err != nil {
		return result, err
	}
	defer listener.Close()
	admin, err := client.New(r.plane.Config(), client.Options{Scheme: testapi.Scheme()})
	if err != nil {
		return result, err
	}
	w := &workload{client: client.NewNamespacedClient(admin, namespace), ledger: r.ledger, patience: p.Patience, withCredentials: v == whole}
	r.fleet = &fleet{
		ledger: r.ledger, logs: dir,
		orders: orders{Plan: p, Variant: v, Ledger: listener.Addr().String(), Kubeconfig: r.plane.Kubeconfig()},
	}

	began := time.Now()
	err = r.drive(ctx, w, logf)
	if err == nil {
		err = w.sweep(ctx)
	}
	result.took = time.Since(began)
	result.counts, result.found = r.ledger.audit()
	return result, err
}

// drive returns when every life is over and every replica has ended.
func (r *run) drive(ctx context.Context, w *workload, logf func(string, ...any)) error {
	ctx, abort := context.WithCancelCause(ctx)
	var replicas, users sync.WaitGroup
	defer replicas.Wait()
	defer abort(nil)
	for range r.plan.Replicas {
		replicas.Go(func() { abort(r.fleet.keepOne(ctx)) })
	}
	for i := range r.plan.Names {
		users.Go(func() {
			for number := range r.lives {
				if err := w.live(ctx, fmt.Sprintf("widget-%d", i), newStory(r.plan.Seed, number)); err != nil {
					abort(err)
					return
				}
			}
		})
	}
	if err := r.rounds(ctx, logf); err != nil {
		abort(err)
	}
	close(r.lives)
	users.Wait()
	if w.withCredentials && ctx.Err() == nil {
		return w.awaitEmpty(ctx)
	}
	return context.Cause(ctx)
}

// rounds spreads the lives between the blows, so that each blow meets work in progress.
func (r *run) rounds(ctx context.Context, logf func(string, ...any)) error {
	blows, began := r.plan.blows(), time.Now()
	for i, b := range blows {
		if err := r.begin(ctx, r.plan.Lives*(i+1)/(len(blows)+1)); err != nil {
			return err
		}
		if err := r.deal(ctx, b); err != nil {
			return fmt.Errorf("%s: %w", b.event, err)
		}
		r.ledger.count(b.event)
		logf("%s: fault %d of %d (%s), %d lives begun", time.Since(began).Round(time.Second), i+1, len(blows), b.event, r.begun)
	}
	return r.begin(ctx, r.plan.Lives)
}

// begin starts lives until that many have begun.
func (r *run) begin(ctx context.Context, total int) error {
	for ; r.begun < total; r.begun++ {
		select {
		case r.lives <- r.begun:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *run) deal(ctx context.Context, b blow) error {
	const tries = 10 // a leader can lose its lease and exit between the trap and the signal
	for range tries {
		leader, err := r.catchLeader(ctx, b)
		if err != nil {
			return err
		}
		time.Sleep(b.delay)
		sig := syscall.SIGKILL
		switch b.event {
		case restarted:
			return r.plane.RestartAPIServer(ctx, func() { time.Sleep(b.down) })
		case terminated:
			sig = syscall.SIGTERM
		}
		if hit, err := r.fleet.signal(ctx, leader, sig); hit || err != nil {
			return err
		}
	}
	return fmt.Errorf("%d leaders in a row ended by themselves", tries)
}

// catchLeader waits for the moment of the blow, and adds lives if the work runs out first.
func (r *run) catchLeader(ctx context.Context, b blow) (process int, _ error) {
	caught := r.ledger.arm(b.calls, b.event == killed && b.delay == 0)
	for deadline := time.Now().Add(r.plan.Patience); time.Now().Before(deadline); {
		select {
		case process := <-caught:
			return process, nil
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-time.After(time.Second):
		}
		select {
		case r.lives <- r.begun:
			r.begun++
		default:
		}
	}
	return 0, fmt.Errorf("no replica got to work within %s", r.plan.Patience)
}

// stream returns random numbers that depend on its arguments alone, and so not on timing.
func stream(seed uint64, purpose string, number int) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %s %d", seed, purpose, number))))
}

func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
