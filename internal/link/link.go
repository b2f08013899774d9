// Package link connects a ctrlkit.Request to the controller that made it, for
// the packages of the kit that need more than the public API.
package link

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// Pass is one running pass. Its methods are safe for concurrent use.
type Pass interface {
	// Track implements Request.Track.
	Track(ctx context.Context, key client.ObjectKey, obj client.Object) error

	// Children returns the synced store for spec and a version that it has reached, starting
	// its informer on first use. The first caller's parentOf holds for every later one.
	Children(ctx context.Context, spec watches.Spec, parentOf ParentOf) (store *watches.Families, version string, err error)

	// Saw records that this pass has dealt with a child up to a version, so that
	// events up to that version wake nobody. object.Gone covers its deletion.
	Saw(child types.UID, resourceVersion string)

	// Setting describes the controller.
	Setting() *Setting

	// RunStep makes the call of the step that ctx names, whose object obj is a copy of before.
	// While the step rests, it returns the failure that asked for the rest instead.
	RunStep(ctx context.Context, before, obj client.Object, call func() (done bool, err error)) error

	// AfterCall has edit change the pass's object once the reconciler has returned. It is for
	// a condition that several steps share, over which they would otherwise clash.
	AfterCall(edit func(client.Object) error)

	// PreviewStatus returns the object as the server would store it with obj's status.
	PreviewStatus(ctx context.Context, obj client.Object) (client.Object, error)

	// Stored returns the object as the last save or read of its status has shown it.
	Stored() client.Object

	// Tolerates reports whether err is transient, and has not gone on for too long to
	// leave a condition that is True alone.
	Tolerates(err error) bool

	// Mapping resolves a kind without waiting on any other API.
	Mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error)

	// ServedAt asks the server for the versions at which it serves a kind now, the preferred one first.
	ServedAt(ctx context.Context, kind schema.GroupKind) ([]string, error)

	// Backoff returns the controller's delay after so many earlier ones in a row.
	Backoff(earlier int) time.Duration

	// ReportFight says that writes are being slowed because of another writer.
	ReportFight(ctx context.Context, report fights.Report)

	// Rewinds counts the events on children that may have undone what was seen before,
	// as after a restore of etcd.
	Rewinds() uint32

	// Memory holds values for as long as the controller knows the parent's UID.
	Memory() *sync.Map

	// Shared holds values for as long as the controller runs.
	Shared() *sync.Map

	// Namespaces lists what the controller is confined to; empty is everything.
	Namespaces() []string

	// HasFinalizer reports whether the parent holds this controller's finalizer.
	HasFinalizer() bool

	// Holds reports whether obj has this controller's finalizer.
	Holds(obj client.Object) bool
}

// ParentOf names the parent that a child is filed under, and that its events wake.
type ParentOf func(child client.Object) (types.UID, bool)

// Step is the place in a graph at which a reconciler runs. Outside of one it is zero.
type Step struct {
	// Path has the names of the step and of those around it.
	Path string
	// Conditions are those of all steps of the outermost graph.
	Conditions []string
	// Unsure is set once this step, or one before it, has gone on with values that it could
	// not confirm. No later step is torn down on the strength of those.
	Unsure *atomic.Bool
}

// Below returns the place of a step of the graph that runs at s.
func (s Step) Below(name string) Step {
	return Step{Path: s.Path + "/" + name, Conditions: s.Conditions}
}

// IsUnsure reports whether Unsure is set.
func (s Step) IsUnsure() bool { return s.Unsure != nil && s.Unsure.Load() }

// MarkUnsure sets Unsure. Outside a graph it does nothing.
func (s Step) MarkUnsure() {
	if s.Unsure != nil {
		s.Unsure.Store(true)
	}
}

type stepKey struct{}

// WithStep returns the context for a step.
func WithStep(ctx context.Context, step Step) context.Context {
	return context.WithValue(ctx, stepKey{}, step)
}

// StepOf returns what WithStep has put in ctx.
func StepOf(ctx context.Context) Step {
	step, _ := ctx.Value(stepKey{}).(Step)
	return step
}

// Saver stores the status of obj, which is the whole status that the pass wants
// so far. It may advance obj's resourceVersion and generation.
type Saver func(ctx context.Context, obj client.Object) error

// Slot is embedded in a Request. It is zero in a literal, and copied with it.
type Slot struct {
	pass Pass
	save Saver
}

func (s *Slot) linkSlot() *Slot { return s }

// Request is a *ctrlkit.Request.
type Request interface{ linkSlot() *Slot }

// PassOf returns the pass of req, or nil for a literal.
func PassOf(req Request) Pass { return req.linkSlot().pass }

// SetPass ties req to a pass.
func SetPass(req Request, pass Pass) { req.linkSlot().pass = pass }

// SaverOf returns what req.SaveStatus calls, or nil for a literal.
func SaverOf(req Request) Saver { return req.linkSlot().save }

// SetSaver replaces what req.SaveStatus calls.
func SetSaver(req Request, save Saver) { req.linkSlot().save = save }
