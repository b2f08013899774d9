package dag

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// Step is one part of a [Graph].
type Step[T client.Object] struct {
	// Name identifies the step in After, errors, conditions and spans.
	Name string
	// After names the steps that must finish first, and that are deleted later.
	After []string
	// Run does the work. It may be another Graph.
	Run ctrlkit.Reconciler[T]
	// BeforeDelete, in place of Run, does nothing while the object lives. When the step is to be deleted, and
	// once the steps after it have gone, its CreateOrUpdate runs until it is done, and then its Delete: a last
	// backup. That it has finished is recorded, so it does not run again. It is skipped, with a warning, only if
	// its namespace is terminating, or if the object has the annotation ctrlkit.dev/skip-before-delete=true.
	BeforeDelete ctrlkit.Reconciler[T]
	// TearDownIf, while true, gives this step and its dependents Delete instead of
	// CreateOrUpdate, on every pass. It takes effect only once the steps before it
	// have finished, and sees their status changes. While an observer among them
	// fails, true holds the step back and deletes nothing. Out of turn it is
	// asked only to learn whether a BeforeDelete is due, or a teardown is called off.
	TearDownIf func(T) bool
	// Condition is an optional condition type that reports this step's outcome.
	Condition string
}

// Graph is a [ctrlkit.Reconciler] that runs steps in the order of their
// dependencies. It does not change after [New], and is safe for concurrent use.
type Graph[T client.Object] struct {
	// nodes has every step after its dependencies.
	nodes      []node[T]
	conditions []string
	// checked is where the graph has last passed its checks, which would otherwise cost every pass.
	checked atomic.Pointer[place]
	// orders holds the place of each node among those with cleanup, once a pass has asked.
	orders atomic.Pointer[[]order]
}

// place is one position in one controller.
type place struct {
	setting *link.Setting
	path    string
}

type node[T client.Object] struct {
	Step[T]
	dependencies, dependents []int
	// conditions has the step's own and, if it is a graph, those of its steps.
	conditions []string
}

// New checks the steps and returns their graph. The error lists every step with
// no name, or not one of Run and BeforeDelete, every name or condition used twice, every unknown name in
// After, and the path of a cycle.
func New[T client.Object](steps []Step[T]) (*Graph[T], error) {
	byName, nameErr := indexByName(steps)
	order, cycleErr := sortSteps(steps, byName)
	if err := errors.Join(nameErr, checkSteps(steps, byName), cycleErr); err != nil {
		return nil, fmt.Errorf("invalid graph: %w", err)
	}
	g := &Graph[T]{nodes: make([]node[T], len(steps))}
	position := make(map[string]int, len(steps))
	for i, declared := range order {
		n := node[T]{Step: steps[declared], conditions: conditionsOf(steps[declared])}
		if !object.IsNil(n.BeforeDelete) {
			n.Run = beforeDelete[T]{n.BeforeDelete}
		}
		for _, name := range n.After {
			n.dependencies = append(n.dependencies, position[name])
		}
		slices.Sort(n.dependencies)
		n.dependencies, n.After = slices.Compact(n.dependencies), nil
		for _, dependency := range n.dependencies {
			g.nodes[dependency].dependents = append(g.nodes[dependency].dependents, i)
		}
		g.nodes[i], position[n.Name] = n, i
		g.conditions = append(g.conditions, n.conditions...)
	}
	return g, nil
}

// CreateOrUpdate runs the steps and merges their actions. The errors are joined,
// name their step, and are terminal only if all of them are.
func (g *Graph[T]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	// Delete makes no such check: nothing that it finds is a reason to keep an object.
	here := place{link.SettingOf(req, req.Object, req.Client), link.StepOf(ctx).Path}
	if last := g.checked.Load(); last == nil || *last != here {
		if err := here.setting.Refusal(ctx, g.describeAsCalled); err != nil {
			return ctrlkit.Done(), err
		}
		g.checked.Store(new(here))
	}
	return g.walk(ctx, req, false)
}

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

func (g *Graph[T]) describe(in *link.Setting, at link.Step) (description link.Description) {
	at = g.placedAt(at)
	lacksConditions := len(g.conditions) > 0 && !status.HoldsConditions(in.Object)
	for i, n := range g.nodes {
		step := at.Below(n.Name)
		if n.Condition != "" && lacksConditions {
			description = append(description, link.Part{Step: step.Path, Problems: []error{fmt.Errorf(
				"dag.Step.Condition: %T cannot hold the condition %q: give its status a conditions list of metav1.Condition, or clear the step's Condition",
				in.Object, n.Condition)}})
		}
		description = append(description, describeStep(g.nodes, i, in, step)...)
	}
	return description
}

// placedAt tells the steps of an outermost graph which conditions it keeps.
func (g *Graph[T]) placedAt(at link.Step) link.Step {
	if at.Path == "" {
		at.Conditions = g.conditions
	}
	return at
}

// Delete deletes each step once all its dependents are deleted, and is Done when
// all are. A step's RequeueAfter counts as Pending.
func (g *Graph[T]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	return g.walk(ctx, req, true)
}

var mermaidEscapes = strings.NewReplacer(`#`, "#35;", `"`, "#34;", `&`, "#38;", `<`, "#60;", `>`, "#62;", "`", "#96;", "%", "#37;", "\n", " ", "\r", " ")

// Mermaid draws the graph as a Mermaid flowchart, with arrows in the order of
// creation. A step that is a graph is drawn as a box around its own steps.
func (g *Graph[T]) Mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart TD\n")
	g.draw(&out, "s", "  ")
	return out.String()
}

func (g *Graph[T]) draw(out *strings.Builder, prefix, indent string) {
	for i, n := range g.nodes {
		id, label := fmt.Sprint(prefix, i), mermaidEscapes.Replace(n.Name)
		if inner, ok := n.Run.(*Graph[T]); ok {
			fmt.Fprintf(out, "%ssubgraph %s[\"%s\"]\n", indent, id, label)
			inner.draw(out, id+"_", indent+"  ")
			fmt.Fprintf(out, "%send\n", indent)
		} else {
			fmt.Fprintf(out, "%s%s[\"%s\"]\n", indent, id, label)
		}
	}
	for i, n := range g.nodes {
		for _, dependency := range n.dependencies {
			fmt.Fprintf(out, "%s%s%d --> %s%d\n", indent, prefix, dependency, prefix, i)
		}
	}
}

func indexByName[T client.Object](steps []Step[T]) (map[string]int, error) {
	var errs []error
	byName := make(map[string]int, len(steps))
	for i, step := range steps {
		if first, taken := byName[step.Name]; taken {
			errs = append(errs, fmt.Errorf("duplicate step %q, at index %d and %d: rename one", step.Name, first, i))
		} else if step.Name == "" {
			errs = append(errs, fmt.Errorf("the step at index %d has no Name", i))
		} else {
			byName[step.Name] = i
		}
	}
	return byName, errors.Join(errs...)
}

func checkSteps[T client.Object](steps []Step[T], byName map[string]int) error {
	var errs []error
	keeper := map[string]string{}
	for _, step := range steps {
		if object.IsNil(step.Run) && object.IsNil(step.BeforeDelete) {
			errs = append(errs, fmt.Errorf("step %q has a nil Run: set it, to ctrlkit.Funcs{} if it has nothing to do", step.Name))
		} else if !object.IsNil(step.Run) && !object.IsNil(step.BeforeDelete) {
			errs = append(errs, fmt.Errorf("step %q has both Run and BeforeDelete: make them two steps", step.Name))
		}
		for _, name := range step.After {
			if _, known := byName[name]; !known {
				errs = append(errs, fmt.Errorf("step %q comes after unknown step %q: add that step or correct After", step.Name, name))
			}
		}
		for _, condition := range conditionsOf(step) {
			if problems := validation.IsQualifiedName(condition); len(problems) > 0 {
				errs = append(errs, fmt.Errorf("step %q has the invalid Condition %q: %s", step.Name, condition, problems[0]))
			} else if other, taken := keeper[condition]; taken {
				errs = append(errs, fmt.Errorf("steps %q and %q both keep the condition %q: give each its own", other, step.Name, condition))
			}
			keeper[condition] = step.Name
		}
	}
	return errors.Join(errs...)
}

func conditionsOf[T client.Object](step Step[T]) []string {
	var conditions []string
	if inner, ok := step.Run.(*Graph[T]); ok && inner != nil {
		conditions = slices.Clone(inner.conditions)
	}
	if step.Condition != "" {
		conditions = append(conditions, step.Condition)
	}
	return conditions
}

// sortSteps puts each step after its dependencies, and otherwise keeps the order.
func sortSteps[T client.Object](steps []Step[T], byName map[string]int) ([]int, error) {
	var order []int
	var path []string
	entered, sorted := make([]bool, len(steps)), make([]bool, len(steps))
	var visit func(i int) error
	visit = func(i int) error {
		if sorted[i] {
			return nil
		}
		path = append(path, steps[i].Name)
		if entered[i] {
			cycle := path[slices.Index(path, steps[i].Name):]
			return fmt.Errorf("cycle %s, where each step comes after the next: remove one of these from After", strings.Join(cycle, " -> "))
		}
		entered[i] = true
		for _, name := range steps[i].After {
			if dependency, known := byName[name]; known {
				if err := visit(dependency); err != nil {
					return err
				}
			}
		}
		path, order, sorted[i] = path[:len(path)-1], append(order, i), true
		return nil
	}
	for i := range steps {
		if err := visit(i); err != nil {
			return nil, err
		}
	}
	return order, nil
}
