package run

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// playing holds the runs in progress, by the marks of their bubbles.
var playing sync.Map

// controller-runtime recovers from a panic in a pass or a webhook, and tells only
// these handlers. Only during init can the list be changed without a race.
func init() {
	utilruntime.PanicHandlers = slices.Insert(utilruntime.PanicHandlers, 0, func(ctx context.Context, value any) {
		if r, ok := playing.Load(testbed.Bubble()); ok && value != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			r := r.(*run)
			r.panicked(r.process.lifeOf(ctx), fmt.Sprint(value), string(debug.Stack()))
		}
	})
}

// panicked fails the run, unless the operator had crashed and so would not have got that far.
func (r *run) panicked(l *life, value, stack string) {
	if l != nil && l.line.Err() != nil {
		return
	}
	// The frames above the panic are those of whoever recovered from it.
	if _, below, found := strings.Cut(stack, "\npanic("); found {
		stack = "panic(" + below
	}
	const frames = 10
	lines := strings.SplitAfter(stack, "\n")
	r.fail(fmt.Errorf("the operator had a %w", &testbed.PanicError{Value: value, Stack: strings.Join(lines[:min(len(lines), 2*frames)], "")}))
}

// errorNotes is the logger in the operator's context. It adds errors to the story and drops the rest.
type errorNotes struct {
	run    *run
	life   *life
	about  subject
	inPass bool
}

func (errorNotes) Init(logr.RuntimeInfo)          {}
func (errorNotes) Enabled(int) bool               { return false }
func (errorNotes) Info(int, string, ...any)       {}
func (n errorNotes) WithName(string) logr.LogSink { return n }

// WithValues is the only sign that a pass begins: controller-runtime then adds
// a reconcileID to a logger that already names the controller and the object.
func (n errorNotes) WithValues(pairs ...any) logr.LogSink {
	for i := 0; i+1 < len(pairs) && !n.inPass; i += 2 {
		switch value, _ := pairs[i+1].(string); pairs[i] {
		case "controller":
			n.about.controller = value
		case "controllerKind":
			n.about.kind = value
		case "namespace":
			n.about.namespace = value
		case "name":
			n.about.name = value
		case "reconcileID":
			n.inPass = true
			n.run.beginPass(n.about)
		}
	}
	return n
}

// beginPass makes passes that are due at one instant, as all are after a start,
// take turns. The scheduler would otherwise decide what they find in memory that they share.
func (r *run) beginPass(about subject) {
	r.passes.begin(about)
	r.rhythm.note("a pass")
	if r.Instant {
		return
	}
	time.Sleep(time.Nanosecond) // for the handlers that are due at this very instant
	// A controller may rely on its handlers having seen the initial lists before its first pass.
	for r.unlisted.Load() > 0 && testbed.Sleep(r.ctx, time.Millisecond) == nil {
		continue
	}
	wire.Stagger(about.String())
}

func (n errorNotes) Error(err error, message string, pairs ...any) {
	if n.life.line.Err() != nil || n.run.ctx.Err() != nil {
		return
	}
	// ctrlkit recovers by itself, and only its log has the stack of the author's code.
	if value, isPanic := strings.CutPrefix(fmt.Sprint(err), "panic: "); isPanic {
		if i := slices.Index(pairs, any("stack")); i >= 0 && i+1 < len(pairs) {
			n.run.panicked(n.life, value, fmt.Sprint(pairs[i+1]))
		}
	}
	text, _, _ := strings.Cut(fmt.Sprintf("%s: %v", message, err), "\n")
	if n.inPass {
		n.run.passes.fail(n.about, text, errkit.IsTerminal(err))
	}
	n.run.story.add(n.run.cluster.Tap.Len(), "logged: "+text, false)
}
