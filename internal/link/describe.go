package link

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// ErrInvalidConfig is ctrlkit.ErrInvalidConfig.
var ErrInvalidConfig = errors.New("invalid controller config")

// Description is what a reconciler says of itself before it runs: one part, or for a
// graph a part of its own and those of its steps, in the order of creation.
type Description []Part

// Part is one reconciler in a [Description].
type Part struct {
	// Step is the path of its step, and empty outside a graph.
	Step string
	// Cleanup names the code that must run before the object goes. It is empty if there is none.
	Cleanup string
	// IfNoCleanup tells an author who has nothing to clean up how to say so.
	IfNoCleanup string
	// Set is the name of a set of children, and Kinds are the kinds that it lists.
	Set   string
	Kinds []schema.GroupVersionKind
	// ListsData is set if one of those holds data.
	ListsData bool
	// IsRemote is set for a set with a Cluster.
	IsRemote bool
	// MayHideSets is set for the author's own code, in which any set may be called.
	MayHideSets bool
	// IsBackup is set for a BeforeDelete, and Switches are those that make it run while the object stays.
	IsBackup bool
	Switches Switches
	// Creates is set for an external resource.
	Creates bool
	// Claims are the names that no other part may use.
	Claims []Claim
	// Problems say what is wrong with the part itself. Each names the field and the fix.
	Problems []error
}

// Switches are the TearDownIf functions of a step, and of those before and around it.
type Switches []func(client.Object) bool

// AnyOn reports whether one of them is true. The error is that of a panic.
func (s Switches) AnyOn(ctx context.Context, obj client.Object) (isOn bool, err error) {
	defer errkit.Recover(ctx, &err)
	return slices.ContainsFunc(s, func(asks func(client.Object) bool) bool { return asks(obj.DeepCopyObject().(client.Object)) }), nil
}

// Claim is a value that only one part of a controller may give to a field.
type Claim struct {
	Field, Value string
	// IsPath is set if the value is a path with dots, which also clashes with those above and below it.
	IsPath bool
	// Advice, if set, says which of two parts is to change.
	Advice string
}

func (c Claim) clashesWith(other Claim) bool {
	nested := c.IsPath && (strings.HasPrefix(c.Value, other.Value+".") || strings.HasPrefix(other.Value, c.Value+"."))
	return c.Field == other.Field && (c.Value == other.Value || nested)
}

// placedClaim is a claim with the path of its step.
type placedClaim struct {
	Claim
	step string
}

// Setting is the controller that a reconciler has to fit.
type Setting struct {
	// Object is an empty object of the controller's kind.
	Object client.Object
	// Scheme is nil for a Request literal that has no client.
	Scheme *runtime.Scheme
	// Condition is Config.Condition.
	Condition string
	// Finalizers are Config.Finalizer, if there is one, and then the former ones.
	Finalizers []string
	// Creates has the path of each external resource that was known at start.
	Creates []string
	// Sets has the kinds that each set lists which was known at start.
	Sets map[string][]schema.GroupVersionKind
	// Remote has the names of those with a Cluster.
	Remote []string
	// Backups has the switches of each BeforeDelete that was known at start, by its step.
	Backups map[string]Switches
	// MayHideSets is set if there may be further sets.
	MayHideSets bool

	// literal is set outside a controller, where the caller answers for Delete.
	literal bool
	// cleanups has the step of each part with cleanup. Elsewhere the Delete of a hidden part is never reached.
	cleanups []string
	// claimed has each claim that was known at start.
	claimed []placedClaim
}

// describers holds, by the path of one of the kit's packages, how its reconcilers describe themselves.
var describers = map[string]func(r any, in *Setting, at Step) (Description, bool){}

// Describes declares how the reconcilers of one package describe themselves. D is an unexported
// interface of that package, so that the public API gains no method. Call it from init.
func Describes[D any](describe func(D, *Setting, Step) Description) {
	describers[reflect.TypeFor[D]().PkgPath()] = func(r any, in *Setting, at Step) (Description, bool) {
		if described, ok := r.(D); ok {
			return describe(described, in, at), true
		}
		return nil, false
	}
}

// Describe returns the description of a reconciler, which must not be nil. It goes by the
// package that declares the type, and not by a method that could be promoted: a type that
// embeds one of the kit's may have a Delete of its own.
func Describe(r any, in *Setting, at Step) Description {
	declared := reflect.TypeOf(r)
	if declared.Kind() == reflect.Pointer {
		declared = declared.Elem()
	}
	if describe := describers[declared.PkgPath()]; describe != nil {
		if description, ok := describe(r, in, at); ok {
			return description
		}
	}
	return Description{{
		Step: at.Path, Cleanup: fmt.Sprintf("the Delete of %T", r), MayHideSets: true,
		IfNoCleanup: "pass ctrlkit.Funcs[T]{OnCreateOrUpdate: r.CreateOrUpdate} in place of that reconciler r",
	}}
}

// Adopt makes d the description of the controller's own reconciler, and returns all that is wrong with it.
func (in *Setting) Adopt(d Description) (problems []error) {
	for _, part := range d {
		in.MayHideSets = in.MayHideSets || part.MayHideSets
		if part.Cleanup != "" {
			in.cleanups = append(in.cleanups, part.Step)
		}
		if part.Set != "" {
			in.Sets = object.With(in.Sets, part.Set, append([]schema.GroupVersionKind{}, part.Kinds...))
		}
		if part.IsRemote {
			in.Remote = append(in.Remote, part.Set)
		}
		if part.IsBackup {
			in.Backups = object.With(in.Backups, part.Step, part.Switches)
		}
		if part.Creates {
			in.Creates = append(in.Creates, part.Step)
		}
	}
	problems, in.claimed = in.check(d)
	return problems
}

// CleansUp reports whether a Delete at that step can be relied on to run.
func (in *Setting) CleansUp(step string) bool {
	return in.literal || len(in.Finalizers) > 0 && slices.ContainsFunc(in.cleanups, func(at string) bool { return at == step || strings.HasPrefix(step, at+"/") })
}

// MayRemember reports whether objects can have a ledger. The caller of a literal needs none.
func (in *Setting) MayRemember() bool { return in.literal || len(in.Finalizers) > 0 }

// Holds reports whether obj cannot go without a call of Delete.
func (in *Setting) Holds(obj client.Object) bool {
	return in.literal || object.HasFinalizer(obj, in.Finalizers...)
}

// Refusal makes the checks of the start for a reconciler that is about to run, since one that
// is hidden in an author's function has had none. The error is terminal.
func (in *Setting) Refusal(ctx context.Context, describe func(*Setting, Step) Description) error {
	problems, _ := in.check(describe(in, StepOf(ctx)))
	if len(problems) == 0 {
		return nil
	}
	return reconcile.TerminalError(fmt.Errorf("%w: %w", ErrInvalidConfig, errors.Join(problems...)))
}

func (in *Setting) check(d Description) (problems []error, claimed []placedClaim) {
	for _, part := range d {
		for _, problem := range part.Problems {
			problems = append(problems, fmt.Errorf("%s: %w", reconcilerAt(part.Step), problem))
		}
		if part.Cleanup != "" && !in.CleansUp(part.Step) {
			problems = append(problems, in.lostCleanup(part))
		}
		for _, claim := range part.Claims {
			rivals := slices.Concat(claimed, slices.DeleteFunc(slices.Clone(in.claimed), func(c placedClaim) bool { return c.step == part.Step }))
			if i := slices.IndexFunc(rivals, func(c placedClaim) bool { return c.clashesWith(claim) }); i >= 0 {
				problems = append(problems, claim.clash(part.Step, rivals[i]))
			} else {
				claimed = append(claimed, placedClaim{claim, part.Step})
			}
		}
	}
	return problems, claimed
}

func (c Claim) clash(step string, rival placedClaim) error {
	what := fmt.Sprintf("is %q%s too", c.Value, inStep(rival.step))
	if c.Value != rival.Value {
		what = fmt.Sprintf("is %q, which overlaps %q%s", c.Value, rival.Value, inStep(rival.step))
	}
	return fmt.Errorf("%s: %s %s, and each would undo the other's work: give each its own%s", reconcilerAt(step), c.Field, what, c.Advice)
}

func (in *Setting) lostCleanup(part Part) error {
	otherwise := ""
	if part.IfNoCleanup != "" {
		otherwise = "; or, if there is nothing to clean up, " + part.IfNoCleanup
	}
	fix := "call its Delete from an OnDelete, wherever its CreateOrUpdate is called from a function"
	if len(in.Finalizers) > 0 {
		return fmt.Errorf("OnDelete: is nil, so %s%s would never run: %s%s", part.Cleanup, inStep(part.Step), fix, otherwise)
	}
	return fmt.Errorf(`Finalizer: is empty, so %s%s would never run: set Config.Finalizer to a name such as "example.com/cleanup"%s`, //nolint:staticcheck // It starts with a field's name.
		part.Cleanup, inStep(part.Step), otherwise)
}

func reconcilerAt(path string) string { return "Reconciler" + inStep(path) }

func inStep(path string) string {
	if path == "" {
		return ""
	}
	return fmt.Sprintf(" in step %q", strings.TrimPrefix(path, "/"))
}

// SettingOf returns the setting of the controller behind req. For a literal it makes one of
// the request's object and client.
func SettingOf(req Request, obj client.Object, c client.Client) *Setting {
	if pass := PassOf(req); pass != nil {
		return pass.Setting()
	}
	in := &Setting{Object: obj, literal: true}
	if c != nil {
		in.Scheme = c.Scheme()
	}
	return in
}

// RecordOf returns the record of req's object. For a literal it is a new one, so nothing is remembered.
func RecordOf(req Request) *object.Record {
	if pass := PassOf(req); pass != nil {
		return pass.Record()
	}
	return &object.Record{}
}
