package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/rpc"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

const (
	replicaEnv   = "CTRLKIT_SOAK_REPLICA"
	namespace    = "default"
	ownFinalizer = "soak.ctrlkit.dev/resource"

	// faultRate is the chance of each fault, for each request.
	faultRate = 0.03
	widgets   = "widgets"

	exitDeposed    = 3
	exitNotStarted = 4
)

// orders is what a replica reads from its standard input.
type orders struct {
	Plan       plan
	Variant    variant
	Process    int
	Ledger     string
	Kubeconfig []byte
}

// becomeReplicaIfAsked does not return in a process that a fleet started.
func becomeReplicaIfAsked() {
	if os.Getenv(replicaEnv) == "" {
		return
	}
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	err := runReplica()
	slog.Info("Exiting", "error", err)
	switch {
	case err == nil:
		os.Exit(0)
	case errors.Is(err, ctrlkit.ErrLeadershipLost):
		os.Exit(exitDeposed)
	case errors.Is(err, errNotStarted):
		os.Exit(exitNotStarted)
	default:
		os.Exit(1)
	}
}

var errNotStarted = errors.New("not started")

func runReplica() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var o orders
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("read the orders: %w", err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // however that ends, the soak has gone
		os.Exit(1)
	}()
	cluster, err := clientcmd.RESTConfigFromKubeConfig(o.Kubeconfig)
	if err != nil {
		return err
	}
	provider, err := rpc.Dial("tcp", o.Ledger)
	if err != nil {
		return err
	}
	r := &replica{process: o.Process, provider: provider, dice: &dice{source: stream(o.Plan.Seed, "replica", o.Process)}}
	r.led, r.lead = context.WithCancel(context.Background())

	var tap wire.Tap
	var operator ctrlkit.Reconciler[*testapi.Widget] = r
	if o.Variant == noFinalizer {
		operator = ctrlkit.Funcs[*testapi.Widget]{OnCreateOrUpdate: r.CreateOrUpdate}
	}
	if o.Variant == whole {
		if operator, err = r.graph(); err != nil {
			return err
		}
	}
	controller, err := ctrlkit.Start(ctx, tap.Wrap(cluster), operator, o.config())
	if err != nil {
		return fmt.Errorf("%w: %w", errNotStarted, err)
	}
	// Only now: Start gives up at the first refusal, and few replicas would get to lead.
	r.spoilRequests(&tap)
	go r.spoilWatches(ctx, &tap)

	select {
	case <-ctx.Done():
	case <-controller.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), o.Plan.Patience)
	defer cancel()
	return controller.Stop(grace)
}

func (o orders) config() ctrlkit.Config[*testapi.Widget] {
	cfg := ctrlkit.Config[*testapi.Widget]{
		Name: "soak", Finalizer: ownFinalizer, Condition: "Ready",
		Scheme: testapi.Scheme(), Namespaces: []string{namespace},
		Backoff: ctrlkit.Backoff{Min: 50 * time.Millisecond, Max: time.Second},
		Manager: func(m *manager.Options) {
			m.LeaderElection, m.LeaderElectionNamespace, m.LeaderElectionID = o.Variant != noElection, namespace, "soak"
			m.LeaseDuration, m.RenewDeadline, m.RetryPeriod = new(o.Plan.Lease), new(o.Plan.Lease/2), new(o.Plan.Lease/16)
		},
	}
	if o.Variant == noFinalizer {
		cfg.Finalizer = ""
	}
	if o.Variant == whole {
		cfg.Timeout, cfg.Uses = wholeTimeout, []ctrlkit.Use[*testapi.Widget]{{Kind: &corev1.Secret{}, Keys: usesCredentials}}
	}
	return cfg
}

// replica is the operator: it keeps one resource in the ledger for each Widget.
type replica struct {
	process  int
	provider *rpc.Client
	dice     *dice
	// led ends with the first pass.
	led  context.Context
	lead context.CancelFunc
}

type request = ctrlkit.Request[*testapi.Widget]

func (r *replica) CreateOrUpdate(ctx context.Context, req *request) (ctrlkit.Action, error) {
	w := req.Object
	if _, err := r.tell(w, Call{Op: opEnter}); err != nil {
		return ctrlkit.Done(), err
	}
	defer r.leave(w)
	if w.Status.ExternalID == "" {
		// Look, then create: safe only while no other pass runs for this object.
		id, err := r.ask(ctx, w, Call{Op: opFind})
		if err == nil && id == "" {
			id, err = r.ask(ctx, w, Call{Op: opCreate})
		}
		if err != nil {
			return ctrlkit.Done(), err
		}
		w.Status.ExternalID = id
	}
	_, err := r.ask(ctx, w, Call{Op: opUpdate, ID: w.Status.ExternalID, Value: w.Spec.Value})
	return ctrlkit.Done(), err
}

func (r *replica) Delete(ctx context.Context, req *request) (ctrlkit.Action, error) {
	w := req.Object
	if _, err := r.tell(w, Call{Op: opEnterDelete}); err != nil {
		return ctrlkit.Done(), err
	}
	defer r.leave(w)
	if r.dice.chance(0.2) {
		return ctrlkit.Pending("the resource is busy", 50*time.Millisecond), nil
	}
	id, err := r.ask(ctx, w, Call{Op: opFind})
	if err == nil && id != "" {
		_, err = r.ask(ctx, w, Call{Op: opDestroy, ID: id})
	}
	return ctrlkit.Done(), err
}

func (r *replica) leave(w *testapi.Widget) {
	_, _ = r.tell(w, Call{Op: opLeave}) // fails only for the dead, who have left
}

func (r *replica) tell(w *testapi.Widget, c Call) (id string, err error) {
	r.lead()
	c.Process, c.Name, c.UID = r.process, w.Name, w.UID
	err = r.provider.Call("Ledger.Do", c, &id)
	return id, err
}

// ask is tell to a provider that is slow, and at times does the work but reports a failure.
func (r *replica) ask(ctx context.Context, w *testapi.Widget, c Call) (id string, err error) {
	if err := sleep(ctx, r.dice.upTo(40*time.Millisecond)); err != nil {
		return "", err
	}
	if id, err = r.tell(w, c); err == nil && r.dice.chance(faultRate) {
		return "", fmt.Errorf("%s: the provider timed out", c.Op)
	}
	return id, err
}

func (r *replica) count(e event) {
	_ = r.provider.Call("Ledger.Do", Call{Op: opCount, Process: r.process, Value: string(e)}, new(string)) // the dead count nothing
}

// spoilRequests strikes requests of every sort, those for the lease too. It counts
// only writes to objects, or a run could pass in which no fault met a pass.
func (r *replica) spoilRequests(tap *wire.Tap) {
	ofAPass := func(q wire.Request) bool { return q.Resource == widgets && q.IsWrite() }
	for i, f := range []struct {
		event event
		fault wire.Fault
	}{
		{throttled, wire.Fault{Refuse: http.StatusTooManyRequests}},
		{failed, wire.Fault{Refuse: http.StatusInternalServerError}},
		{replyLost, wire.Fault{LoseReply: true}},
	} {
		inject := func(times int, match func(wire.Request) bool, after func()) {
			f.fault.Times, f.fault.Match, f.fault.After = times, match, after
			tap.Inject(f.fault)
		}
		count, writes := func() { r.count(f.event) }, 0
		// Each strikes one of the first writes, so that a short run has them all.
		inject(1, func(q wire.Request) bool {
			if ofAPass(q) {
				writes++
			}
			return writes == i+1
		}, count)
		inject(-1, func(q wire.Request) bool { return ofAPass(q) && r.dice.chance(faultRate) }, count)
		inject(-1, func(q wire.Request) bool { return !ofAPass(q) && r.dice.chance(faultRate) }, nil)
	}
}

// spoilWatches lets the cache fall behind and then expires its watch: once on a
// standby, and twice on a leader. Only those count.
func (r *replica) spoilWatches(ctx context.Context, tap *wire.Tap) {
	expire := func() int {
		defer tap.Hold(widgets)()
		time.Sleep(r.dice.upTo(time.Second))
		return tap.Expire(widgets)
	}
	if sleep(r.led, r.dice.upTo(6*time.Second)) == nil {
		expire()
	}
	<-r.led.Done()
	// Ever rarer, since an informer backs off further each time.
	for _, within := range []time.Duration{time.Second, 10 * time.Second} {
		if sleep(ctx, r.dice.upTo(within)) != nil {
			return
		}
		for range expire() {
			r.count(expired)
		}
	}
}

// dice is a random source for concurrent use.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func (d *dice) chance(p float64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.Float64() < p
}

func (d *dice) upTo(limit time.Duration) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return upTo(d.source, limit)
}
