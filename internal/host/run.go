package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
)

// ErrLeadershipLost is why a host ended when it could not renew its lease.
var ErrLeadershipLost = errors.New("leadership lost")

const (
	// leaseLost is the text by which a manager reports that. There is no sentinel; see
	// OnStoppedLeading in controller-runtime's pkg/manager/internal.go.
	leaseLost = "leader election lost"
	// defaultShutdownTimeout is a manager's, and noTimeout its word for none.
	defaultShutdownTimeout = 30 * time.Second
	noTimeout              = time.Duration(-1)
	// renewBrokenEvery is well within the hour for which a server keeps an event.
	renewBrokenEvery = 20 * time.Minute
)

// Start implements manager.Manager. Once ctx ends, each controller's passes get its
// ShutdownGrace, or the manager's shutdown timeout if the author has set a shorter one.
func (h *Host) Start(ctx context.Context) error {
	// An elector would retry a refusal for ever. Any other error may pass.
	if err := h.CheckLease(ctx); apierrors.IsForbidden(err) {
		h.Abandon()
		return err
	}
	ended := make(chan error, 1)
	giveUp := make(chan struct{})
	go func() { ended <- h.Run(ctx.Done(), giveUp) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	unfinished := h.drainWithinGrace()
	close(giveUp)
	err := <-ended
	if len(unfinished) > 0 {
		return errors.Join(err, h.overrun(unfinished))
	}
	return err
}

// drainWithinGrace waits for the members' passes, and returns those that it had to cancel.
func (h *Host) drainWithinGrace() (unfinished []client.ObjectKey) {
	h.Close()
	members := h.Members()
	cancelled := make(chan []client.ObjectKey)
	for _, m := range members {
		grace := m.Grace
		if limit := h.options.GracefulShutdownTimeout; limit != nil && *limit >= 0 {
			grace = min(grace, *limit)
		}
		go func() { cancelled <- m.drain(grace) }()
	}
	for range members {
		unfinished = append(unfinished, <-cancelled...)
	}
	slices.SortFunc(unfinished, queue.CompareKeys)
	return unfinished
}

// Close lets no member start another pass.
func (h *Host) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closing = true
	for _, m := range h.members {
		m.Queue.Close()
	}
}

// CancelPasses cancels the running passes of all members, and returns their objects.
func (h *Host) CancelPasses() (unfinished []client.ObjectKey) {
	for _, m := range h.Members() {
		unfinished = append(unfinished, m.Queue.Running()...)
		m.CancelPasses()
	}
	slices.SortFunc(unfinished, queue.CompareKeys)
	return unfinished
}

// Drained closes all members, and returns a channel that is closed once no pass runs.
func (h *Host) Drained() <-chan struct{} {
	h.Close()
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		for _, m := range h.Members() {
			<-m.Queue.Close()
		}
	}()
	return drained
}

// Run runs the manager until it fails, or until stop is closed. It then waits for the
// kit's passes, unless giveUp is closed; then stops all else, within the manager's
// shutdown timeout; and only then releases the lease.
func (h *Host) Run(stop, giveUp <-chan struct{}) error {
	h.mu.Lock()
	deferred, again := h.deferred, h.started
	h.deferred, h.started = nil, true
	h.mu.Unlock()
	if again {
		return errors.New("manager already started")
	}
	// A manager that has failed does not say so until all else has stopped, but it ends
	// the context of this runnable first.
	stopping := make(chan struct{})
	deferred = append(deferred, runnable{RunnableFunc: func(ctx context.Context) error {
		defer close(stopping)
		h.renewBroken(ctx)
		return nil
	}})
	for _, r := range deferred {
		if err := h.Manager.Add(r); err != nil {
			close(h.finished)
			return err
		}
	}

	var failure error
	go func() {
		defer close(h.finished)
		failure = h.runManager()
	}()
	var drained <-chan struct{}
	var timedOut <-chan time.Time
	for {
		select {
		case <-stop:
			stop, drained = nil, h.Drained()
		case <-drained:
			// Only now, since the passes may need what else the manager runs.
			drained = nil
			h.stopManager()
		case <-giveUp:
			giveUp = nil
			h.stopManager()
		case <-stopping:
			stopping = nil
			h.Close()
			if timeout := h.shutdownTimeout(); timeout >= 0 {
				timedOut = time.After(timeout)
			}
		case <-h.finished:
			return failure
		case <-timedOut:
			h.CancelPasses()
			if h.shutdownTimeout() == 0 && h.running.Err() != nil {
				return nil // the author has asked not to wait
			}
			return fmt.Errorf("not all of the manager's runnables stopped within %s, and the lease is held until they do: %w", h.shutdownTimeout(), context.DeadlineExceeded)
		}
	}
}

// Finished is closed once the manager that Run started has ended, and the lease is released or lost.
func (h *Host) Finished() <-chan struct{} { return h.finished }

func (h *Host) shutdownTimeout() time.Duration {
	if h.options.GracefulShutdownTimeout == nil {
		return defaultShutdownTimeout
	}
	return *h.options.GracefulShutdownTimeout
}

// runManager runs the inner manager, cleans up after it, and returns why it ended.
func (h *Host) runManager() error {
	err := h.Manager.Start(h.running)
	h.stopManager()
	h.CancelPasses()
	drained := h.Drained()
	if h.lock != nil && err != nil && err.Error() == leaseLost {
		h.depose()
		// Without waiting for the passes: the process should end before a new leader starts.
		return fmt.Errorf("%w: could not renew the lease %s", ErrLeadershipLost, h.lock.Describe())
	}
	<-drained
	h.closeRecorders()
	if h.lock != nil {
		h.releaseLease()
	}
	return err
}

func (h *Host) closeRecorders() {
	for _, m := range h.Members() {
		m.Recorder.Close()
	}
}

func (h *Host) releaseLease() {
	ctx, cancel := object.ClosingContext(h.running)
	defer cancel()
	if err := releaseLock(ctx, h.lock); err != nil {
		h.GetLogger().Error(err, "Cannot release the lease; a standby takes over when it expires")
	}
}

// renewBroken repeats the events about objects that do not decode, until ctx ends.
// Nothing else in the cluster says why those get no pass.
func (h *Host) renewBroken(ctx context.Context) {
	ticker := time.NewTicker(renewBrokenEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			for _, broken := range h.informers.Broken() {
				h.reportBroken(broken)
			}
		}
	}
}

// Abandon undoes a host that will not be run.
func (h *Host) Abandon() {
	h.stopManager()
	h.Close()
	h.closeRecorders()
	if h.Manager != nil && (h.options.HealthProbeBindAddress != "" || h.options.PprofBindAddress != "") {
		// A manager listens from the moment that it is made, and only Start closes its ports.
		_ = h.Manager.Start(h.running) // the error that led here is the one to report
	}
}
