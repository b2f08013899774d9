package ctrlkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/link"
)

// Reconciler is the author's part of a controller. Its methods run concurrently
// for different objects, and never for one object.
type Reconciler[T client.Object] interface {
	// CreateOrUpdate makes the world match an object that should exist.
	CreateOrUpdate(ctx context.Context, req *Request[T]) (Action, error)
	// Delete undoes it. Only Done with no error lets the object go. It needs a
	// [Config].Finalizer; a controller with nothing to undo is a [Funcs] with no OnDelete.
	Delete(ctx context.Context, req *Request[T]) (Action, error)
}

// Funcs is a [Reconciler] made of functions. A nil function is [Done].
type Funcs[T client.Object] struct {
	OnCreateOrUpdate, OnDelete func(context.Context, *Request[T]) (Action, error)
}

// CreateOrUpdate calls OnCreateOrUpdate.
func (f Funcs[T]) CreateOrUpdate(ctx context.Context, req *Request[T]) (Action, error) {
	if pass := link.PassOf(req); pass != nil && f.OnDelete != nil && !pass.Setting().CleansUp(link.StepOf(ctx).Path) {
		return Done(), pass.Setting().Refusal(ctx, f.describe)
	}
	if f.OnCreateOrUpdate == nil {
		return Done(), nil
	}
	return f.OnCreateOrUpdate(ctx, req)
}

// Delete calls OnDelete.
func (f Funcs[T]) Delete(ctx context.Context, req *Request[T]) (Action, error) {
	if f.OnDelete == nil {
		return Done(), nil
	}
	return f.OnDelete(ctx, req)
}

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

func (f Funcs[T]) describe(_ *link.Setting, at link.Step) link.Description {
	part := link.Part{Step: at.Path, MayHideSets: f.OnCreateOrUpdate != nil}
	if f.OnDelete != nil {
		part.Cleanup, part.IfNoCleanup = "Funcs.OnDelete", "remove OnDelete"
	}
	return link.Description{part}
}

// Request is one pass over one object, and is good only until that pass ends.
// A literal works in a unit test: Track is then Client.Get, and SaveStatus a
// status update.
type Request[T client.Object] struct {
	// Object is a private copy. Changes to its status are saved, and its spec may be changed
	// in memory, as to fill in defaults. A change to its labels, annotations, finalizers or
	// owners must be written through Client, or the pass fails.
	Object T
	// Client reads from the cache and writes to the server. Writing Object
	// through it keeps Object's unsaved status.
	Client client.Client
	// Reader reads from the server.
	Reader client.Reader
	// Recorder records events, cutting a note that the server would refuse.
	Recorder events.EventRecorder
	// Attempt counts the failures in a row before this pass.
	Attempt int

	slot //nolint:unused // reached through its promoted method
}

// slot is embedded under an unexported name so that the kit's other packages can
// reach the running controller and users cannot.
type slot = link.Slot //nolint:unused // see the field

var errNoClient = errors.New("the Request has no Client: set one in the literal")

// Track reads an object into obj, and asks for another pass whenever that
// object appears, changes or goes. A missing object is a NotFound error, and is
// tracked all the same. Tracking lasts until the end of the next pass. It needs
// get, list and watch access to the kind.
func (r *Request[T]) Track(ctx context.Context, key client.ObjectKey, obj client.Object) error {
	if running, ok := link.PassOf(r).(*pass[T]); ok {
		return running.track(ctx, key, obj)
	}
	if r.Client == nil {
		return errNoClient
	}
	return r.Client.Get(ctx, key, obj)
}

// SaveStatus saves the status now, such as an external ID that must survive a
// crash. It does so even if ctx has ended, under a short deadline of its own. Once
// the lease is lost it fails at once, and the status is saved after the function
// has returned. It is safe in a dag step. If someone else changed one of the same
// fields meanwhile, the rest is saved and the error is a Conflict.
func (r *Request[T]) SaveStatus(ctx context.Context) error {
	if save := link.SaverOf(r); save != nil {
		return save(ctx, r.Object)
	}
	if r.Client == nil {
		return errNoClient
	}
	return r.Client.Status().Update(ctx, r.Object)
}

// Action says how a pass ended and when to look again. Actions are comparable,
// and the zero value is [Done].
type Action struct {
	pending bool
	reason  string
	message string
	timed   bool
	delay   time.Duration
	// spread moves the delay at random on each pass.
	spread bool
	// capped keeps the Backoff.Max bound of an untimed Pending through a Merge
	// with a longer delay.
	capped bool
}

// Done means that the work is finished until something changes.
func Done() Action { return Action{} }

// RequeueAfter means that the work is finished, and asks for another pass no
// later than d from now; at once if d <= 0. From Delete it counts as [Pending].
func RequeueAfter(d time.Duration) Action {
	return Action{timed: true, delay: max(d, 0)}
}

// Poll is [RequeueAfter], moved by up to a tenth either way on each pass, so that objects
// which started together do not stay in step.
func Poll(every time.Duration) Action {
	return Action{timed: true, delay: max(every, 0), spread: true}
}

// Pending means that the work is not finished, for the reason in message. The
// next pass comes with the next event or after retry. A retry of 0 waits for an
// event, for at most [Backoff].Max.
func Pending(message string, retry time.Duration) Action {
	return Action{pending: true, message: message, timed: retry != 0, delay: max(retry, 0), capped: retry == 0}
}

// WithReason returns a with a reason in place of the kit's, such as "Provisioning". It
// reaches the condition, the event and the span, and changes nothing else. One that the
// server would refuse is logged and ignored.
func (a Action) WithReason(reason string) Action {
	a.reason = reason
	return a
}

// WithMessage returns a with a message for the condition and the span.
func (a Action) WithMessage(message string) Action {
	a.message = message
	return a
}

// Reason returns what [Action.WithReason] has set.
func (a Action) Reason() string { return a.reason }

// Merge combines actions: the result is pending if any is, and has the earliest delay.
// It has the first reason and the distinct messages of those that are pending, or of
// all if none is.
func Merge(actions ...Action) Action {
	var merged Action
	var messages []string
	merged.pending = slices.ContainsFunc(actions, func(a Action) bool { return a.pending })
	for _, a := range actions {
		merged.capped = merged.capped || a.capped
		if a.timed && (!merged.timed || a.delay < merged.delay) {
			merged.timed, merged.delay, merged.spread = true, a.delay, a.spread
		}
		if a.pending != merged.pending {
			continue
		}
		merged.reason = cmp.Or(merged.reason, a.reason)
		if a.message != "" && !slices.Contains(messages, a.message) {
			messages = append(messages, a.message)
		}
	}
	merged.message = strings.Join(messages, "; ")
	return merged
}

// Pending returns the message, and whether the work is unfinished.
func (a Action) Pending() (message string, ok bool) { return a.message, a.pending }

// Delay returns the time until the next pass, if the action names one.
func (a Action) Delay() (time.Duration, bool) { return a.delay, a.timed }

// String describes the action for a log or a failed test.
func (a Action) String() string {
	text := "Done()"
	switch {
	case a.pending:
		text = fmt.Sprintf("Pending(%q, %s)", a.message, a.delay)
	case a.spread:
		text = fmt.Sprintf("Poll(%s)", a.delay)
	case a.timed:
		text = fmt.Sprintf("RequeueAfter(%s)", a.delay)
	}
	if a.reason != "" {
		text += fmt.Sprintf(".WithReason(%q)", a.reason)
	}
	if a.message != "" && !a.pending {
		text += fmt.Sprintf(".WithMessage(%q)", a.message)
	}
	return text
}

// wait is Delay with the bound that an untimed Pending has, and the spread of a Poll.
func (a Action) wait(limit time.Duration) (time.Duration, bool) {
	if a.capped && (!a.timed || a.delay > limit) {
		return limit, true
	}
	if tenth := min(a.delay/10, math.MaxInt64-a.delay); a.spread {
		return a.delay - tenth + rand.N(2*tenth+1), true
	}
	return a.Delay()
}
