package kittest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// A standby is a second replica of a Manager, which never becomes the leader. Under
// Explore it serves the webhooks while the first is down. It starts when one is called.
type standby struct {
	first  context.Context
	scheme *runtime.Scheme
	setup  func(manager.Manager) error

	once   sync.Once
	ready  chan struct{} // closed once server or err is set
	server *webhookServer
	err    error
	stop   func()
}

var errOperatorDown = errors.New("the operator is down")

func newStandby(first context.Context, scheme *runtime.Scheme, setup func(manager.Manager) error) *standby {
	return &standby{first: first, scheme: scheme, setup: setup, ready: make(chan struct{})}
}

func (s *standby) webhooks() (*webhookServer, error) {
	s.once.Do(func() {
		var running bool
		if s.stop, running = run.Standby(s.first, s.run); !running {
			s.become(nil, errOperatorDown)
		}
	})
	<-s.ready
	return s.server, s.err
}

func (s *standby) become(server *webhookServer, err error) {
	s.server, s.err = server, err
	close(s.ready)
}

func (s *standby) run(ctx context.Context, cluster *rest.Config) {
	mgr, hooks, err := newManager(ctx, cluster, s.scheme)
	if err == nil {
		err = testbed.Protect(func() error { return s.setup(follower{mgr}) })
	}
	if err != nil {
		s.become(nil, fmt.Errorf("its standby cannot start: %w", err))
		return
	}
	go func() {
		mgr.GetCache().WaitForCacheSync(ctx)
		s.become(hooks, nil)
	}()
	_ = mgr.Start(ctx) // the first replica has run the same, and its errors are reported
}

// dismiss ends the standby once the first replica has a successor. A call that is under way gets a minute.
func (s *standby) dismiss() {
	s.once.Do(func() { s.become(nil, errOperatorDown) })
	if s.stop != nil {
		time.AfterFunc(time.Minute, s.stop)
	}
}

// A follower is a manager that is never elected.
type follower struct{ manager.Manager }

func (follower) Elected() <-chan struct{} { return nil }

func (f follower) Add(r manager.Runnable) error {
	if runnable, says := r.(manager.LeaderElectionRunnable); says && !runnable.NeedLeaderElection() {
		return f.Manager.Add(r)
	}
	return nil
}
