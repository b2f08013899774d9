// Package link connects a ctrlkit.Request to the controller that made it, for
// the packages of the kit that need more than the public API.
package link

import (
	"context"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/remote"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Pass is one running pass. Its methods are safe for concurrent use.
type Pass interface {
	// Setting describes the controller.
	Setting() *Setting

	// Record is that of the pass's object, in which a package can object.Remember what it likes.
	Record() *object.Record

	// Scratch is a record that lasts as long as the pass.
	Scratch() *object.Record

	// Client is the one that the pass has given its Request.
	Client() client.Client

	// View reads other objects for the pass's object, which their changes then wake.
	View() *view.Visit

	// Clusters holds the controller's connections to other clusters.
	Clusters() *remote.Pool

	// Wait returns how long a write of that cost to another object has to wait for the limiter.
	Wait(key limiter.Key, cost limiter.Cost) time.Duration

	// Charge pays for such a write, and sends report as an event if the next will have to wait.
	Charge(ctx context.Context, key limiter.Key, cost limiter.Cost, report func() limiter.Report)

	// RunStep makes the call of the step that ctx names, whose object obj is a copy of before with the status shown.
	// While the step rests, it returns the failure that asked for the rest instead.
	RunStep(ctx context.Context, before, obj client.Object, shown status.Tree, deleting bool, call func() (done bool, err error)) error

	// Tolerates reports whether err is transient, and has not gone on for too long to
	// leave a condition that is True alone.
	Tolerates(err error) bool

	// AfterCall has edit change the pass's object once the reconciler has returned. It is for
	// a condition that several steps share, over which they would otherwise clash.
	AfterCall(edit func(client.Object) error)

	// Prunings are run at the end of CreateOrUpdate, once no step can take those children over any more.
	Prunings() *Prunings

	// Repeat asks for another pass, whatever the author's function returns.
	Repeat()

	// WaitsOn names objects that hold the pass up, for the page.
	WaitsOn(refs ...ledger.Ref)

	// Warn logs a message and sends it as an event, once for as long as the process knows the object.
	Warn(ctx context.Context, reason, message string)

	// Book reads the ledgers of the controller.
	Book() ledger.Book

	// Ledger returns a copy of the object's ledger, as of the start of the call and the pass's edits since.
	Ledger() ledger.Ledger

	// EditLedger stores what edit makes of the newest ledger, and returns once the server has confirmed it.
	// edit may be called again, and is told whether the object is still one for which this pass would
	// be run as it is. obj is the caller's Request.Object, which is kept up to date if it was.
	EditLedger(ctx context.Context, obj client.Object, edit func(l *ledger.Ledger, undisturbed bool) error) error

	// Reread returns a copy of the object as the server has it, and whether a pass for that would be one of Delete.
	Reread(ctx context.Context) (newest client.Object, isLeaving bool, err error)

	// CarryEdits changes the labels and annotations of obj as those of newest have changed since the pass began.
	CarryEdits(obj, newest client.Object)

	// IsLeaving reports whether the pass is one of Delete, so that the ledger goes once that is done.
	IsLeaving() bool

	// Status is the writer of the object's status.
	Status() *status.Writer
}

// TornDown is remembered for one pass: the names of sets that are torn down, and so neither take over nor need another's data.
type TornDown map[string]bool

// NoteTornDown adds to that.
func NoteTornDown(pass Pass, sets ...string) {
	object.Remember(pass.Scratch(), func(all *TornDown) {
		for _, set := range sets {
			*all = object.With(*all, set, true)
		}
	})
}

// CallOffs is remembered for one pass. It has a function for each TearDownIf that was true, which reports whether
// the labels and annotations of a newer copy make it false.
type CallOffs struct{ Switches }

// Step is the place in a graph at which a reconciler runs. Outside of one it is zero.
type Step struct {
	// Path has the names of the step and of those around it.
	Path string
	// Conditions are those of all steps of the outermost graph.
	Conditions []string
	// Unsure is set once this step, or one before it, has gone on with values that it could
	// not confirm. No later step is torn down on the strength of those.
	Unsure *atomic.Bool
	// IsOwnCode is set if the step's Run is the author's, so that the graph cannot see what is called here.
	IsOwnCode bool
	// Prunings collects those of the step, which its graph hands on in order.
	Prunings *Prunings
	Order
}

// Order is where a step stands among those that have cleanup of their own. A set and an observer have none.
type Order struct {
	// Precedes is set if one comes after it, whose cleanup may need what it has made. Follows is set if one
	// comes before it, whose cleanup must wait until what it has made is gone.
	Precedes, Follows bool
	// PrecedesData is set if a set after it lists a kind that holds data.
	PrecedesData bool
	// MayBeHeldBack is set if it comes after any step.
	MayBeHeldBack bool
	// EarlierGoes is set if any step before it is being torn down too.
	EarlierGoes bool
	// LaterDataWaits is set if a step after it was torn down, and has left data to be pruned last.
	LaterDataWaits bool
	// IsEarly is set in a teardown that began in a nested graph, and so comes before the cleanup of the steps after that.
	IsEarly bool
	// Last is set within a BeforeDelete.
	Last bool
}

// Below returns the place of a step of the graph that runs at s.
func (s Step) Below(name string) Step {
	return Step{Path: s.Path + "/" + name, Conditions: s.Conditions, Order: s.Order}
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
