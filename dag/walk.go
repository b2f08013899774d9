package dag

import (
	"context"
	"slices"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// walk is one pass over a graph. A wave runs forwards and decides for each step
// whether it runs, is held back or is torn down; a second one follows it
// backwards through the steps that are torn down.
type walk[T client.Object] struct {
	nodes []node[T]
	// place is where the graph itself runs.
	place    link.Step
	orders   []order
	req      *ctrlkit.Request[T]
	deleting bool
	ledger   *ledger

	// newest is the latest version of the object that the pass has written or was
	// given. What it points to never changes.
	newest atomic.Pointer[T]
	// saving is a lock. A mutex held across a request would stop the clock of
	// testing/synctest.
	saving chan struct{}

	// The rest belongs to the goroutine that schedules.
	states    []state
	decidable []int
	running   int
	ended     chan result
}

type state struct {
	// Dependencies that the forward wave has not left, and dependents not deleted.
	awaited, undeleted int
	tornDown           bool
	// unsure is link.Step.Unsure, as the step hands it to its dependents.
	unsure bool
	// laterDataWaits is link.Order.LaterDataWaits, within this graph.
	laterDataWaits bool
	// forward is what the step hands to its dependents.
	forward view
	// heldInPassing is set if only transient failures have held the step back.
	heldInPassing bool
	// result is nil for a step that was held back.
	result *result
}

type result struct {
	step   int
	action ctrlkit.Action
	err    error
	// clashed holds back dependents; the clash itself is reported once for both steps.
	clashed bool
	// unstarted marks an outcome that came before the step's own code could run.
	unstarted bool
	unsure    bool
	prunings  []link.Pruning
	after     view
}

func (r *result) finished() bool {
	if r == nil {
		return false
	}
	_, pending := r.action.Pending()
	return r.err == nil && !r.clashed && !pending
}

func (g *Graph[T]) walk(ctx context.Context, req *ctrlkit.Request[T], deleting bool) (ctrlkit.Action, error) {
	base, err := status.Of(req.Object)
	if err != nil {
		return ctrlkit.Done(), err
	}
	w := &walk[T]{
		nodes: g.nodes, req: req, deleting: deleting, ledger: newLedger(base),
		saving: make(chan struct{}, 1), states: make([]state, len(g.nodes)), ended: make(chan result, len(g.nodes)),
	}
	w.place, w.orders = g.placedAt(link.StepOf(ctx)), g.ordersIn(link.SettingOf(req, req.Object, req.Client))
	unsure := w.place.IsUnsure()
	w.newest.Store(new(req.Object))
	for i, n := range g.nodes {
		w.states[i] = state{awaited: len(n.dependencies), undeleted: len(n.dependents), unsure: unsure}
		if len(n.dependencies) == 0 {
			w.decidable = append(w.decidable, i)
		}
	}
	for len(w.decidable) > 0 || w.running > 0 {
		if len(w.decidable) > 0 {
			next := w.decidable[0]
			w.decidable = w.decidable[1:]
			w.decide(ctx, next)
		} else {
			w.collect(ctx, <-w.ended)
		}
	}
	w.handOnPrunings(ctx)
	repeatErr := w.repeatCalledOff(ctx)
	action, err := w.report(ctx)
	if repeatErr != nil {
		err = errkit.Join(err, repeatErr)
	}
	return action, err
}

// decide settles what happens to a step whose dependencies have had their turn.
func (w *walk[T]) decide(ctx context.Context, step int) {
	s, free := &w.states[step], true
	s.tornDown = w.deleting
	views := make([]view, 0, 4)
	for _, i := range w.nodes[step].dependencies {
		dependency := &w.states[i]
		views = append(views, dependency.forward)
		s.tornDown = s.tornDown || dependency.tornDown
		s.unsure = s.unsure || dependency.unsure
		free = free && dependency.result.finished()
	}
	s.forward = w.ledger.join(views)

	// What an unfinished step has left in the status is no ground for deleting anything.
	if free && !s.tornDown && w.nodes[step].TearDownIf != nil {
		switch tearDown, err := w.askTearDown(ctx, step); {
		case err != nil:
			s.result = &result{step: step, err: err, unstarted: true}
		case tearDown && s.unsure:
			s.result = &result{step: step, action: ctrlkit.Pending("not torn down while an observer before it fails", 0), unstarted: true}
		case tearDown:
			s.tornDown = true
			w.noteTornDown(step)
			w.noteSwitch(step)
		}
	}
	switch {
	case s.result != nil:
	case s.tornDown && s.undeleted == 0:
		w.start(ctx, step, s.forward)
	case !s.tornDown && free:
		w.start(ctx, step, s.forward)
		return
	}
	w.moveOn(step)
}

func (w *walk[T]) askTearDown(ctx context.Context, step int) (tearDown bool, err error) {
	defer errkit.Recover(ctx, &err)
	obj, err := w.objectWith(w.states[step].forward.tree)
	return err == nil && w.nodes[step].TearDownIf(obj), err
}

func (w *walk[T]) moveOn(step int) {
	for _, i := range w.nodes[step].dependents {
		if w.states[i].awaited--; w.states[i].awaited == 0 {
			w.decidable = append(w.decidable, i)
		}
	}
}

func (w *walk[T]) start(ctx context.Context, step int, saw view) {
	w.running++
	c := &call[T]{walk: w, step: step, turn: w.turnOf(step), tornDown: w.states[step].tornDown, saw: saw}
	c.unsure.Store(w.states[step].unsure)
	go c.run(ctx, w.placeOf(step))
}

func (w *walk[T]) collect(ctx context.Context, r result) {
	w.running--
	s := &w.states[r.step]
	s.result, s.unsure = &r, r.unsure
	if r.unsure {
		w.place.MarkUnsure()
	}
	if !s.tornDown {
		s.forward = r.after
		w.moveOn(r.step)
		return
	}
	if !r.finished() {
		return
	}
	dataWaits := s.laterDataWaits || slices.ContainsFunc(r.prunings, func(p link.Pruning) bool { return p.HasData })
	for _, i := range w.nodes[r.step].dependencies {
		dependency := &w.states[i]
		dependency.laterDataWaits = dependency.laterDataWaits || dataWaits
		if dependency.undeleted--; dependency.undeleted > 0 || !dependency.tornDown {
			continue
		}
		// What the dependents hand back includes this step's forward view.
		views := make([]view, 0, 4)
		for _, dependent := range w.nodes[i].dependents {
			views = append(views, w.states[dependent].result.after)
		}
		w.start(ctx, i, w.ledger.join(views))
	}
}

// turnOf counts forwards through the steps that run, then backwards through those
// that are torn down.
func (w *walk[T]) turnOf(step int) turn {
	if w.states[step].tornDown {
		return 2*len(w.nodes) - 1 - step
	}
	return step
}
