package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/events"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// DefaultSyncTimeout is controller-runtime's.
const DefaultSyncTimeout = 2 * time.Minute

// Member is one of the kit's controllers, as a manager runs it. It works on any
// manager, and a [Host] knows its own.
type Member struct {
	Name string
	// Kinds holds an empty object of each kind that it needs in the cache, its own first.
	Kinds    []client.Object
	Queue    *queue.Queue
	Recorder *events.Recorder
	Metrics  *telemetry.Metrics
	Log      logr.Logger
	// Grace is how long passes may go on once the manager's context has ended.
	Grace time.Duration

	// Connect starts the watches, which last as long as ctx, and waits for their
	// caches until startUp ends.
	Connect func(ctx, startUp context.Context) error
	// Lead runs once this process is the leader, before Work.
	Lead func(context.Context)
	// Work runs the workers until ctx has ended and their passes have returned.
	Work func(context.Context) error
	// CancelPasses ends the context of every pass.
	CancelPasses func()
	// CloseViews ends the watches that passes have started, and waits for them.
	CloseViews func()

	// synced is closed once the caches are, and leading once the workers are about to start.
	synced, leading chan struct{}
}

// AddTo makes m part of mgr. It sends no request.
func (m *Member) AddTo(mgr manager.Manager) error {
	m.synced, m.leading = make(chan struct{}), make(chan struct{})
	options := mgr.GetControllerOptions()
	syncTimeout := cmp.Or(options.CacheSyncTimeout, DefaultSyncTimeout)
	// There are three runnables, since a manager starts and stops each sort at its own time.
	err := errors.Join(
		mgr.Add(cacheRunnable{RunnableFunc: m.outliveWorkers, cache: mgr.GetCache()}),
		mgr.Add(runnable{RunnableFunc: func(ctx context.Context) error { return m.watch(ctx, syncTimeout) }}),
		mgr.Add(runnable{RunnableFunc: m.work, leaderOnly: options.NeedLeaderElection == nil || *options.NeedLeaderElection}),
	)
	if h := Of(mgr); h != nil && err == nil {
		h.Join(m)
	}
	return err
}

// Synced is closed once the member's caches are.
func (m *Member) Synced() <-chan struct{} { return m.synced }

// Leading is closed once the member's workers are about to start.
func (m *Member) Leading() <-chan struct{} { return m.leading }

type runnable struct {
	manager.RunnableFunc
	leaderOnly bool
}

func (r runnable) NeedLeaderElection() bool { return r.leaderOnly }

// cacheRunnable joins the group that a manager stops after its controllers have
// returned, or at once when it loses the lease.
type cacheRunnable struct {
	manager.RunnableFunc
	cache cache.Cache
}

func (c cacheRunnable) GetCache() cache.Cache { return c.cache }

func (m *Member) outliveWorkers(ctx context.Context) error {
	defer m.Metrics.Publish()()
	<-ctx.Done()
	m.Queue.Close()
	m.CancelPasses()
	m.CloseViews()
	m.Recorder.Close()
	return nil
}

// watch runs on a standby too, so that it is ready to lead and reports what it cannot watch.
func (m *Member) watch(ctx context.Context, timeout time.Duration) error {
	if m.Queue.Closed() {
		return nil // a manager starts its runnables even while it stops
	}
	startUp, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := m.Connect(logr.NewContext(ctx, m.Log), startUp); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return fmt.Errorf("controller %s: %w", m.Name, err)
	}
	close(m.synced)
	return nil
}

func (m *Member) work(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-m.synced:
	}
	m.Lead(ctx)
	close(m.leading)
	defer context.AfterFunc(ctx, func() { m.drain(m.Grace) })()
	return m.Work(ctx)
}

// drain starts no new pass, and gives the running ones grace to finish. It cancels the
// rest and returns their objects, after a further tenth for them to save their status.
func (m *Member) drain(grace time.Duration) (unfinished []client.ObjectKey) {
	drained := m.Queue.Close()
	select {
	case <-drained:
		return nil
	case <-time.After(grace):
	}
	unfinished = m.Queue.Running()
	m.CancelPasses()
	select {
	case <-drained:
	case <-time.After(grace / 10):
	}
	return unfinished
}

func (m *Member) reportBroken(broken decode.Broken) {
	m.Recorder.Eventf(broken.Meta, nil, corev1.EventTypeWarning, "DecodeFailed", "Decode", "%s", broken.Err)
}
