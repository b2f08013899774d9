// Package external keeps one thing outside the cluster for each object: a machine, a
// bucket, a DNS record. It is the reason for most finalizers.
//
// A [Resource] promises that what exists is never created again, that nothing is left
// behind when the object goes, and that both hold across a crash, also with a provider
// that picks the IDs and shows new things late.
//
// The author owes it a Find that recognizes the thing by the object's UID, for instance
// through a tag, and a Lag that is no shorter than the provider's.
package external

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Resource is a [ctrlkit.Reconciler] for one thing of type R outside the cluster. It holds
// no state. Two can be steps of one graph.
type Resource[T client.Object, R any] struct {
	// Find looks for the object's resource. It must return an error, and not a miss, if it
	// cannot tell.
	Find func(ctx context.Context, req *ctrlkit.Request[T]) (found R, ok bool, err error)
	// Create makes the resource when Find misses, also if it has vanished. The status is
	// saved right afterwards, and the object is pending until Find sees the resource.
	Create func(ctx context.Context, req *ctrlkit.Request[T]) error
	// Update gets what Find has found, for readiness, drift and the next poll. If it is
	// nil, a resource that exists is done.
	Update func(ctx context.Context, req *ctrlkit.Request[T], found R) (ctrlkit.Action, error)
	// Destroy gets what Find has found once the object is leaving. Done lets the object
	// go, which is also how a resource is kept. After Pending it is called again, until
	// Find misses.
	Destroy func(ctx context.Context, req *ctrlkit.Request[T], found R) (ctrlkit.Action, error)

	// Lag is how long Find may miss what Create has made. For so long after a Create, a
	// miss leads to no second one and does not let the object go.
	Lag time.Duration
	// Intent is a condition type of this resource's own, which records that a create has
	// begun. Lag requires it.
	Intent string
}

// NotCreated marks an error of Create as one after which nothing was made for certain,
// so that the next try need not wait for Lag. It returns nil for nil.
func NotCreated(err error) error {
	if err == nil {
		return nil
	}
	return notCreated{err}
}

type notCreated struct{ error }

func (n notCreated) Unwrap() error { return n.error }

// looks spaces the looks for a new resource.
var looks = backoff.Range{Min: time.Second, Max: 30 * time.Second}

// CreateOrUpdate gives Update what Find finds, and otherwise calls Create.
func (r Resource[T, R]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	if err := link.SettingOf(req, req.Object, req.Client).Refusal(ctx, r.describe); err != nil {
		return ctrlkit.Done(), err
	}
	if err := r.checkIntentIsOurs(ctx, req); err != nil {
		return ctrlkit.Done(), reconcile.TerminalError(err)
	}
	// Before Find, which says nothing of the time after it began.
	wait := r.remainingWait(req.Object)
	found, ok, err := r.Find(ctx, req)
	switch {
	case err != nil:
		return ctrlkit.Done(), err
	case ok:
		r.resetLooks(ctx, req)
		return r.update(ctx, req, found, wait)
	case wait > 0:
		return ctrlkit.Pending(awaitingCreate, min(r.nextLook(ctx, req), wait)), nil
	}
	if !link.SettingOf(req, req.Object, req.Client).Holds(req.Object) {
		return ctrlkit.Done(), reconcile.TerminalError(errors.New(
			"external.Resource: the object has none of FormerFinalizers, so what Create makes would never be destroyed: set Config.Finalizer"))
	}
	if err := r.create(ctx, req); err != nil {
		return ctrlkit.Done(), errkit.Telling{Err: err} // however brief the failure, the resource is missing
	}
	return ctrlkit.Pending(awaitingCreate, r.nextLook(ctx, req)), nil
}

const awaitingCreate = "waiting for the resource to show after a create"

func (r Resource[T, R]) update(ctx context.Context, req *ctrlkit.Request[T], found R, wait time.Duration) (action ctrlkit.Action, err error) {
	if r.Update != nil {
		action, err = r.Update(ctx, req, found)
	}
	// One sighting does not end the wait: the next search may ask a replica that is behind.
	if wait > 0 {
		return ctrlkit.Merge(action, ctrlkit.RequeueAfter(wait)), err
	}
	return action, errors.Join(err, r.clearIntent(req.Object))
}

func (r Resource[T, R]) create(ctx context.Context, req *ctrlkit.Request[T]) error {
	if r.Lag == 0 {
		err := r.Create(ctx, req)
		return errors.Join(err, req.SaveStatus(ctx))
	}
	// The deadline that is stored has to be one that the call is held to.
	limited, cancel := context.WithTimeout(ctx, longestCreate(ctx))
	defer cancel()
	deadline, _ := limited.Deadline()
	if err := r.storeIntent(ctx, req, deadline.Add(r.Lag)); err != nil {
		return err
	}
	err := limited.Err()
	if err != nil {
		err = NotCreated(err)
	} else {
		err = r.Create(limited, req)
	}
	if isNotCreated(err) {
		return errors.Join(err, r.clearIntent(req.Object), req.SaveStatus(ctx))
	}
	return errors.Join(err, r.setIntent(req.Object, time.Now().Add(r.Lag)), req.SaveStatus(ctx))
}

func longestCreate(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return defaultCreateTimeout
}

// Delete gives Destroy what Find finds, and is done once Find misses and no create can
// still be about to show.
func (r Resource[T, R]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	if err := errors.Join(r.problems()...); err != nil {
		return ctrlkit.Done(), err
	}
	wait := r.remainingWait(req.Object)
	found, ok, err := r.Find(ctx, req)
	switch {
	case err != nil:
		return ctrlkit.Done(), err
	case ok:
		return r.Destroy(ctx, req, found)
	case wait > 0:
		return ctrlkit.Pending(awaitingCreate, min(r.nextLook(ctx, req), wait)), nil
	}
	r.resetLooks(ctx, req)
	return ctrlkit.Done(), r.clearIntent(req.Object)
}

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

func (r Resource[T, R]) describe(in *link.Setting, at link.Step) link.Description {
	part := link.Part{Step: at.Path, Cleanup: "external.Resource.Destroy", Problems: r.problems()}
	if r.Intent != "" {
		part.Claims = []link.Claim{{Field: "external.Resource.Intent", Value: r.Intent}}
		if err := r.checkIntent(in, at); err != nil {
			part.Problems = append(part.Problems, err)
		}
	}
	return link.Description{part}
}

func (r Resource[T, R]) problems() (errs []error) {
	add := func(wrong bool, text string) {
		if wrong {
			errs = append(errs, fmt.Errorf("external.Resource: %s", text))
		}
	}
	add(r.Find == nil, "Find is nil: set a function that looks for the resource")
	add(r.Create == nil, "Create is nil: set a function that makes the resource")
	add(r.Destroy == nil, "Destroy is nil: set a function; one that only returns Done keeps the resource")
	add(r.Lag < 0, "Lag is negative: use 0 if Find sees at once what Create has made")
	add(r.Lag > 0 && r.Intent == "", `Lag needs an Intent: name a condition type of its own, such as "Creating"`)
	return errs
}

// memory is what the resources of one object remember.
type memory struct {
	// looks counts, by identity, the looks for a resource that has yet to show.
	looks map[string]int
	// intents has the last use of each condition type as an Intent.
	intents map[string]intentUse
}

func (r Resource[T, R]) nextLook(ctx context.Context, req *ctrlkit.Request[T]) (delay time.Duration) {
	object.Remember(link.RecordOf(req), func(m *memory) {
		earlier := m.looks[r.identity(ctx)]
		delay, m.looks = looks.After(earlier), object.With(m.looks, r.identity(ctx), earlier+1)
	})
	return delay
}

func (r Resource[T, R]) resetLooks(ctx context.Context, req *ctrlkit.Request[T]) {
	object.Remember(link.RecordOf(req), func(m *memory) { m.looks = object.With(m.looks, r.identity(ctx), 0) })
}
