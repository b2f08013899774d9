package dag

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const stepName = attribute.Key("step.name")

var errExited = errors.New("its goroutine exited without returning")

// call is one step's CreateOrUpdate or Delete, on a goroutine of its own.
type call[T client.Object] struct {
	walk     *walk[T]
	step     int
	turn     turn
	tornDown bool
	saw      view
	// unsure and prunings are those of link.Step.
	unsure   atomic.Bool
	prunings link.Prunings
}

func (c *call[T]) run(ctx context.Context, place link.Step) {
	n, path := &c.walk.nodes[c.step], telemetry.PathCreateOrUpdate
	if c.tornDown {
		path = telemetry.PathDelete
	}
	ctx, span := telemetry.Start(ctx, "step "+n.Name, stepName.String(n.Name), telemetry.Path.String(path))
	if log, err := logr.FromContext(ctx); err == nil {
		ctx = logr.NewContext(ctx, log.WithValues("step", n.Name))
	}
	place.Unsure, place.Prunings = &c.unsure, &c.prunings
	ctx = link.WithStep(ctx, place)
	req := *c.walk.req
	link.SetSaver(&req, c.save)
	r := result{step: c.step, err: errExited, after: c.saw}
	// Deferred, so that runtime.Goexit, as from t.Fatal, does not hang the pass.
	defer func() {
		message, pending := r.action.Pending()
		if r.err != nil && span.IsRecording() {
			message = r.err.Error()
		}
		// A reason that is not valid is logged where the condition is set.
		telemetry.DescribeOutcome(span, status.ReasonOr(context.Background(), reasonOf(&r), status.Reason(c.tornDown, pending, r.err)), message)
		span.SetAttributes(telemetry.Outcome.String(telemetry.OutcomeOf(pending, r.err)))
		telemetry.End(span, r.err)
		r.unsure, r.prunings = c.unsure.Load(), c.prunings.InOrder()
		c.walk.ended <- r
	}()

	before, err := *c.walk.newest.Load(), ctx.Err()
	if err == nil {
		req.Object, err = copyWith(before, c.saw.tree)
	}
	if err != nil {
		r.err, r.unstarted = fmt.Errorf("not started: %w", err), true
		return
	}
	generation := req.Object.GetGeneration()
	if pass := link.PassOf(&req); pass == nil {
		r.action, r.err = c.invoke(ctx, &req)
	} else {
		r.err = pass.RunStep(ctx, before, req.Object, c.saw.tree, c.tornDown, func() (done bool, err error) {
			r.action, err = c.invoke(ctx, &req)
			return isDone(r.action), err
		})
	}
	if err := c.keepStatus(ctx, req.Object, generation, &r); err != nil {
		r.err = errkit.Join(r.err, err)
	}
}

func (c *call[T]) invoke(ctx context.Context, req *ctrlkit.Request[T]) (action ctrlkit.Action, err error) {
	defer errkit.Recover(ctx, &err)
	if !c.tornDown {
		return c.walk.nodes[c.step].Run.CreateOrUpdate(ctx, req)
	}
	action, err = c.walk.nodes[c.step].Run.Delete(ctx, req)
	if _, pending := action.Pending(); !pending && !isDone(action) {
		action = asPending(action)
	}
	return action, err
}

// keepStatus records what the step did to its copy, however it ended.
func (c *call[T]) keepStatus(ctx context.Context, obj T, generation int64, r *result) (err error) {
	defer errkit.Recover(ctx, &err)
	tree, err := status.Of(obj)
	if err != nil {
		return err
	}
	if tree == nil {
		tree = status.Tree{}
	}
	c.walk.setCondition(ctx, tree, c.tornDown, generation, r)
	c.walk.adopt(obj)
	after, clash := c.walk.ledger.record(c.turn, c.walk.nodes[c.step].Name, c.saw, tree)
	r.after, r.clashed = after, clash != nil
	return nil
}

// save is the step's SaveStatus. It stores the changes of all steps so far, since
// a status with this step's alone would undo what the others have saved.
func (c *call[T]) save(ctx context.Context, obj client.Object) error {
	tree, err := status.Of(obj)
	if err != nil {
		return err
	}
	c.walk.saving <- struct{}{}
	defer func() { <-c.walk.saving }()

	c.walk.adopt(obj)
	_, clash := c.walk.ledger.record(c.turn, c.walk.nodes[c.step].Name, c.saw, tree)
	whole := c.walk.ledger.whole()
	outer := *c.walk.req
	if outer.Object, err = c.walk.objectWith(whole); err != nil {
		return err
	}
	upToDate := obj.GetResourceVersion() == outer.Object.GetResourceVersion()
	if err := outer.SaveStatus(ctx); err != nil {
		return err
	}
	c.walk.ledger.setStored(whole)
	c.walk.adopt(outer.Object)
	// On an older copy the new version would let an Update undo what it lacks.
	if upToDate {
		obj.SetResourceVersion(outer.Object.GetResourceVersion())
		obj.SetGeneration(outer.Object.GetGeneration())
	}
	return clash
}

// objectWith returns a private copy of the object that has the given status.
func (w *walk[T]) objectWith(tree status.Tree) (T, error) { return copyWith(*w.newest.Load(), tree) }

func copyWith[T client.Object](source T, tree status.Tree) (T, error) {
	obj := source.DeepCopyObject().(T)
	return obj, status.Set(obj, tree)
}

// adopt makes obj the source of later copies if it has come back from a write, so
// that a later step's own write meets no conflict with this pass.
func (w *walk[T]) adopt(obj client.Object) {
	for {
		known := w.newest.Load()
		if obj.GetResourceVersion() == (*known).GetResourceVersion() || obj.GetUID() != (*known).GetUID() {
			return
		}
		order, err := resourceversion.CompareResourceVersion(obj.GetResourceVersion(), (*known).GetResourceVersion())
		if err != nil || order < 0 || w.newest.CompareAndSwap(known, new(obj.DeepCopyObject().(T))) {
			return
		}
	}
}
