package dag_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
)

// actor is a step with a scripted outcome, and a record of how it was called.
type actor struct {
	name                     string
	dependencies, dependents []*actor
	outcome                  string
	takes                    time.Duration
	tearDown                 bool

	calls      []string
	start, end time.Time
	saw        []string
}

func (a *actor) CreateOrUpdate(_ context.Context, req *request) (ctrlkit.Action, error) {
	return a.act("create", req)
}

func (a *actor) Delete(_ context.Context, req *request) (ctrlkit.Action, error) {
	return a.act("delete", req)
}

func (a *actor) act(path string, req *request) (ctrlkit.Action, error) {
	a.calls, a.start = append(a.calls, path), time.Now()
	status := &req.Object.Status
	a.saw = slices.Sorted(maps.Keys(status.Details))
	if status.Details == nil {
		status.Details = map[string]string{}
	}
	status.Details[a.name] = path
	time.Sleep(a.takes)
	a.end = time.Now()
	switch a.outcome {
	case "requeue":
		return ctrlkit.RequeueAfter(time.Hour), nil
	case "pending":
		return ctrlkit.Pending("soon", 0), nil
	case "error":
		return ctrlkit.Done(), errBoom
	case "terminal":
		return ctrlkit.Done(), reconcile.TerminalError(errBoom)
	case "panic":
		panic("boom")
	}
	return ctrlkit.Done(), nil
}

func (a *actor) finished(path string) bool {
	return slices.Equal(a.calls, []string{path}) && (a.outcome == "done" || a.outcome == "requeue" && path == "create")
}

// randomActors returns actors that each come after their dependencies.
func randomActors(random *rand.Rand) []*actor {
	// Some graphs outgrow one word of a bitset.
	actors := make([]*actor, 1+random.IntN([]int{6, 20, 20, 90}[random.IntN(4)]))
	edges, trouble, tearDown := random.Float64()*4, random.Float64()*0.4, random.Float64()*0.15
	for i := range actors {
		a := &actor{name: fmt.Sprint("s", i), outcome: "done", takes: time.Duration(random.IntN(5)) * time.Second, tearDown: random.Float64() < tearDown}
		if random.Float64() < trouble {
			a.outcome = []string{"requeue", "pending", "error", "terminal", "panic"}[random.IntN(5)]
		}
		for _, earlier := range actors[:i] {
			if random.Float64() < edges/float64(len(actors)) {
				a.dependencies, earlier.dependents = append(a.dependencies, earlier), append(earlier.dependents, a)
			}
		}
		actors[i] = a
	}
	return actors
}

func TestRandomGraphsKeepTheirOrderAndHoldBackNothingElse(t *testing.T) {
	for seed := range uint64(600) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("seed %d", seed)
				}
			}()
			checkRandomGraph(t, rand.New(rand.NewPCG(seed, 0)), seed%3 == 0)
		})
	}
}

func checkRandomGraph(t *testing.T, random *rand.Rand, deleting bool) {
	actors := randomActors(random)
	var steps []step
	for _, i := range random.Perm(len(actors)) {
		s := step{Name: actors[i].name, Run: actors[i], TearDownIf: func(*widget) bool { return actors[i].tearDown }}
		for _, dependency := range actors[i].dependencies {
			s.After = append(s.After, dependency.name)
		}
		steps = append(steps, s)
	}
	graph, req, begin := graphOf(t, steps...), literal(), time.Now()
	run := graph.CreateOrUpdate
	if deleting {
		run = graph.Delete
	}
	action, err := run(t.Context(), req)

	torn := map[*actor]bool{}
	anyPending, anyFailed, allTerminal := false, false, true
	for _, a := range actors {
		asked := !slices.ContainsFunc(a.dependencies, func(d *actor) bool { return !d.finished("create") })
		torn[a] = deleting || a.tearDown && asked || slices.ContainsFunc(a.dependencies, func(d *actor) bool { return torn[d] })
		path, awaited := "create", a.dependencies
		if torn[a] {
			path, awaited = "delete", a.dependents
		}
		if slices.ContainsFunc(awaited, func(d *actor) bool { return !d.finished(path) }) {
			if len(a.calls) > 0 {
				t.Errorf("%s got %v though it had to wait", a.name, a.calls)
			}
			continue
		}
		if !slices.Equal(a.calls, []string{path}) {
			t.Fatalf("%s was free to %s and got %v", a.name, path, a.calls)
		}
		free, visible := begin, []string(nil)
		for _, d := range awaited {
			if visible = append(append(visible, d.saw...), d.name); d.end.After(free) {
				free = d.end
			}
		}
		slices.Sort(visible)
		// A tear-down in a live graph also follows the live steps before it.
		exact := deleting || !torn[a]
		if a.start.Before(free) || exact && a.start.After(free) {
			t.Errorf("%s started at %v and was free at %v", a.name, a.start.Sub(begin), free.Sub(begin))
		}
		if exact && !slices.Equal(a.saw, slices.Compact(visible)) {
			t.Errorf("%s saw the status of %v, want %v", a.name, a.saw, visible)
		}
		if req.Object.Status.Details[a.name] != path {
			t.Errorf("the status of %s, which ended as %s, is lost", a.name, a.outcome)
		}
		failed := a.outcome == "error" || a.outcome == "terminal" || a.outcome == "panic"
		if failed != strings.Contains(fmt.Sprint(err), fmt.Sprintf("step %q", a.name)) {
			t.Errorf("%s ended as %s, and the error is %v", a.name, a.outcome, err)
		}
		anyFailed, anyPending = anyFailed || failed, anyPending || !failed && !a.finished(path)
		allTerminal = allTerminal && (!failed || a.outcome == "terminal" && exact)
	}
	if _, pending := action.Pending(); pending != anyPending || (err != nil) != anyFailed || errors.Is(err, anyTerminal) != (anyFailed && allTerminal) {
		t.Errorf("got %+v, %v; want pending %v, failed %v, terminal %v", action, err, anyPending, anyFailed, allTerminal)
	}
}
