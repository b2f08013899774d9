package external

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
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
	// miss leads to no second one and does not let the object go. The default is 30 s.
	Lag time.Duration
}

const defaultLag = 30 * time.Second

func (r Resource[T, R]) lag() time.Duration { return cmp.Or(r.Lag, defaultLag) }

// NotCreated marks an error of Create as one after which nothing was made for certain,
// so that the next try need not wait for Lag. From Find, it says that the operation which the
// last Create began has failed: that ends the wait, and fails the pass with this error. A transient
// failure says no such thing. It returns nil for nil.
func NotCreated(err error) error {
	if err == nil {
		return nil
	}
	return notCreated{err}
}

type notCreated struct{ error }

func (n notCreated) Unwrap() error { return n.error }

func isNotCreated(err error) bool {
	return errkit.All(err, func(err error) bool {
		_, marked := err.(notCreated) //nolint:errorlint // All does the unwrapping
		return marked
	})
}

// endsCreate reports whether an error of Find tells that the last create has failed. A provider's client
// may mark each request that was throttled or not sent, and for a search that tells nothing.
func endsCreate(err error) bool {
	return isNotCreated(err) && !slices.ContainsFunc(errkit.FindAll[*ctrlkit.Failure](err), func(f *ctrlkit.Failure) bool { return f.Transient || f.RetryAfter > 0 })
}

// CreateOrUpdate gives Update what Find finds, and otherwise calls Create.
func (r Resource[T, R]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	setting := link.SettingOf(req, req.Object, req.Client)
	if err := setting.Refusal(ctx, r.describe); err != nil {
		return ctrlkit.Done(), err
	}
	e := openEntry(ctx, req, r.lag())
	if err := e.checkIsOnly(ctx); err != nil {
		return ctrlkit.Done(), err
	}
	found, ok, err := r.Find(ctx, req)
	switch {
	case endsCreate(err) && e.known().Failed: // that has been reported, and the backoff has passed
	case err != nil:
		return ctrlkit.Done(), e.failSearch(ctx, err)
	case ok:
		return r.update(ctx, req, e, found)
	}
	switch {
	case e.wait > 0:
		return e.lookAgain(e.wait), nil
	case !setting.Holds(req.Object):
		return ctrlkit.Done(), reconcile.TerminalError(errors.New(
			"external.Resource: the object has none of FormerFinalizers, so what Create makes would never be destroyed: set Config.Finalizer"))
	}
	if err := e.checkNotRestored(); err != nil {
		return ctrlkit.Done(), err
	}
	if err := r.create(ctx, req, e); err != nil && !errors.Is(err, errOvertaken) {
		return ctrlkit.Done(), errkit.Telling{Err: err} // however brief the failure, the resource is missing
	}
	return e.lookAgain(r.lag()), nil
}

func (r Resource[T, R]) update(ctx context.Context, req *ctrlkit.Request[T], e *entry, found R) (action ctrlkit.Action, err error) {
	if err := e.noteSighting(ctx); err != nil {
		return ctrlkit.Done(), err
	}
	if r.Update != nil {
		action, err = r.Update(ctx, req, found)
	}
	if e.formerWait > 0 { // the condition is removed by the first pass after that
		action = ctrlkit.Merge(action, ctrlkit.RequeueAfter(e.formerWait))
	}
	return action, err
}

// defaultCreateTimeout bounds Create under a context that has no deadline.
const defaultCreateTimeout = 5 * time.Minute

func (r Resource[T, R]) create(ctx context.Context, req *ctrlkit.Request[T], e *entry) error {
	// Step 3: the deadline that is stored has to be one that the call is held to.
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(defaultCreateTimeout)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err := e.begin(ctx, deadline.Add(r.lag())); err != nil {
		return err
	}
	err := NotCreated(ctx.Err())
	if err == nil {
		err = r.Create(ctx, req)
	}
	// The status goes first. It may name the operation, whose failure Find can report from then on.
	saveErr := req.SaveStatus(ctx)
	if isNotCreated(err) {
		return errors.Join(err, saveErr, e.undo(ctx))
	}
	return errors.Join(err, saveErr, e.shorten(ctx, time.Now().Add(r.lag()), saveErr == nil))
}

// Delete gives Destroy what Find finds, and is done once Find misses and no create can
// still be about to show.
func (r Resource[T, R]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	if err := errors.Join(r.problems()...); err != nil {
		return ctrlkit.Done(), err
	}
	e := openEntry(ctx, req, r.lag())
	found, ok, err := r.Find(ctx, req)
	switch {
	case err != nil: // only a miss lets the object go
		return ctrlkit.Done(), e.failSearch(ctx, err)
	case ok:
		return r.destroy(ctx, req, e, found)
	case e.wait > 0: // step 5
		return e.lookAgain(e.wait), nil
	}
	if err := e.checkNotRestored(); err != nil {
		return ctrlkit.Done(), err
	}
	return ctrlkit.Done(), e.close(ctx)
}

func (r Resource[T, R]) destroy(ctx context.Context, req *ctrlkit.Request[T], e *entry, found R) (ctrlkit.Action, error) {
	if e.restored { // or the miss that follows its end would stop the object
		if err := e.noteSighting(ctx); err != nil {
			return ctrlkit.Done(), err
		}
	}
	action, err := r.Destroy(ctx, req, found)
	if err != nil || action.WithReason("").WithMessage("") != ctrlkit.Done() {
		return action, err
	}
	return action, e.close(ctx)
}

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

func (r Resource[T, R]) describe(_ *link.Setting, at link.Step) link.Description {
	return link.Description{{Step: at.Path, Cleanup: "external.Resource.Destroy", Creates: true, Problems: r.problems()}}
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
	add(r.Lag < 0, "Lag is negative: leave it out, or set how long Find may miss what Create has made")
	return errs
}
