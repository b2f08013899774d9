package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/leaderelection"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/recorder"
)

// defaultRenewDeadline is the manager's.
const defaultRenewDeadline = 10 * time.Second

// newLock returns the lock that a manager would make from opts. It sends no request.
func newLock(config *rest.Config, opts *manager.Options) (resourcelock.Interface, error) {
	if opts.LeaderElectionResourceLockInterface != nil {
		return opts.LeaderElectionResourceLockInterface, nil
	}
	if opts.LeaderElectionConfig != nil {
		config = opts.LeaderElectionConfig
	}
	renewDeadline := defaultRenewDeadline
	if opts.RenewDeadline != nil {
		renewDeadline = *opts.RenewDeadline
	}
	return leaderelection.NewResourceLock(rest.CopyConfig(config), noEvents{}, leaderelection.Options{
		LeaderElection:             true,
		LeaderElectionResourceLock: opts.LeaderElectionResourceLock,
		LeaderElectionID:           opts.LeaderElectionID,
		LeaderElectionNamespace:    opts.LeaderElectionNamespace,
		RenewDeadline:              renewDeadline,
		LeaderLabels:               opts.LeaderElectionLabels,
	})
}

// noEvents spares the role a rule for core events; the lease names its holder anyway.
type noEvents struct{ recorder.Provider }

func (noEvents) GetEventRecorderFor(string) record.EventRecorder { return nil }

// term tells one holding of a lease from any other. A lease that is deleted counts afresh.
type term struct {
	lease       types.UID
	transitions int
}

// checkLock tries, without changing anything, each verb that an election needs. An
// elector would retry a refusal for ever. If the lease has been released, checkLock also
// returns the term of its next holder.
func checkLock(ctx context.Context, lock resourcelock.Interface) (nextTerm *term, _ error) {
	leaseLock, ok := lock.(*resourcelock.LeaseLock)
	if !ok {
		return nil, nil
	}
	namespace := leaseLock.LeaseMeta.Namespace
	leases, dryRun := leaseLock.Client.Leases(namespace), []string{metav1.DryRunAll}
	lease := &coordinationv1.Lease{ObjectMeta: leaseLock.LeaseMeta}
	var problems []error
	report := func(verb string, err error) {
		if apierrors.IsForbidden(err) {
			err = fmt.Errorf("grant %q in the controller's role: %w", verb, err)
		}
		problems = append(problems, fmt.Errorf("cannot %s leases.coordination.k8s.io in namespace %s: %w", verb, namespace, err))
	}

	existing, err := leases.Get(ctx, lease.Name, metav1.GetOptions{})
	if err == nil {
		lease = existing
		if held := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec); held.HolderIdentity == "" {
			nextTerm = &term{lease: lease.UID, transitions: held.LeaderTransitions + 1}
		}
	} else {
		if !apierrors.IsNotFound(err) {
			report("get", err)
		}
		// A lease that was made beforehand needs no create access.
		if _, err := leases.Create(ctx, lease, metav1.CreateOptions{DryRun: dryRun}); err != nil && !apierrors.IsAlreadyExists(err) {
			report("create", err)
			return nil, errors.Join(problems...)
		}
	}
	if _, err := leases.Update(ctx, lease, metav1.UpdateOptions{DryRun: dryRun}); apierrors.IsForbidden(err) {
		report("update", err)
	}
	return nextTerm, errors.Join(problems...)
}

// isInTerm reports whether this process holds the lease, which checkLock has tried, in that term.
func isInTerm(ctx context.Context, lock resourcelock.Interface, want term) bool {
	leaseLock := lock.(*resourcelock.LeaseLock) // its own Get would race with the elector
	lease, err := leaseLock.Client.Leases(leaseLock.LeaseMeta.Namespace).Get(ctx, leaseLock.LeaseMeta.Name, metav1.GetOptions{})
	if err != nil {
		return false
	}
	held := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	return held.HolderIdentity == lock.Identity() && want == term{lease: lease.UID, transitions: held.LeaderTransitions}
}

// releaseLock gives the lease up if this process holds it. The elector must have stopped.
func releaseLock(ctx context.Context, lock resourcelock.Interface) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		held, _, err := lock.Get(ctx)
		if apierrors.IsNotFound(err) || err == nil && held.HolderIdentity != lock.Identity() {
			return nil
		}
		if err != nil {
			return err
		}
		now := metav1.Now()
		return lock.Update(ctx, resourcelock.LeaderElectionRecord{
			LeaderTransitions: held.LeaderTransitions, LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now,
		})
	})
}
