package ctrlkit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/host"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

var (
	// ErrInvalidConfig marks an error that lists everything wrong with the
	// arguments of a call, found before any request was sent. A part of the kit that is
	// hidden in a function of yours fails its first pass with it instead.
	ErrInvalidConfig = link.ErrInvalidConfig
	// ErrLeadershipLost is why a controller ended when it could not renew its lease.
	ErrLeadershipLost = host.ErrLeadershipLost
)

// errNotOurs ends a pass early, with no failure and no save: the object is not ours, or no longer, or only waits for the kit itself.
var errNotOurs = errors.New("the object is not ours")

// Failure is an error that says more about itself. It counts wherever errors.As finds it,
// also from a step of a graph.
type Failure struct {
	// Err is what went wrong.
	Err error
	// Reason takes the place of Failed or DeleteFailed.
	Reason string
	// RetryAfter is a rest that the other side has asked for, of a day at most. No pass
	// comes sooner, whatever Backoff or OnError say, unless the spec or an annotation is
	// changed, deletion or a teardown starts, or the finalizer is lost. In a graph only the
	// step that failed rests. A restart forgets it.
	RetryAfter time.Duration
	// Transient means that the failure says nothing about the object's health. It is
	// retried and reported, but a condition that is True on the current generation stays
	// so until failures in a row have lasted Backoff.Max beyond their longest RetryAfter.
	// It has no effect while the object is leaving.
	Transient bool
}

// Error returns the text of Err.
func (f *Failure) Error() string {
	if f.Err == nil {
		return cmp.Or(f.Reason, "failed")
	}
	return f.Err.Error()
}

// Unwrap returns Err.
func (f *Failure) Unwrap() error { return f.Err }

// maxRest bounds Failure.RetryAfter, which often comes from a header.
const maxRest = 24 * time.Hour

// summarize returns the first reason and the longest rest of all the failures in err. The
// result is transient only if each part of a join is.
func summarize(err error) (summary Failure) {
	for _, f := range errkit.FindAll[*Failure](err) {
		summary.Reason = cmp.Or(summary.Reason, f.Reason)
		summary.RetryAfter = max(summary.RetryAfter, min(f.RetryAfter, maxRest))
	}
	summary.Transient = !errors.As(err, &errkit.Telling{}) && errkit.All(err, func(err error) bool {
		f, ok := err.(*Failure) //nolint:errorlint // All does the unwrapping
		return ok && f.Transient
	})
	return summary
}

// restOf returns the longest rest that err asks for, less those that steps are taking by themselves.
func restOf(err error) (rest time.Duration) {
	for _, f := range errkit.FindAwake[*Failure](err) {
		rest = max(rest, min(f.RetryAfter, maxRest))
	}
	return rest
}

// untilAStepWakes returns how long a retry would be in vain, since every step that failed rests.
func untilAStepWakes(err error) time.Duration {
	allRest := errkit.All(err, func(err error) bool {
		_, rests := err.(errkit.Resting) //nolint:errorlint // All does the unwrapping
		return rests || errkit.IsTerminal(err)
	})
	resting := errkit.FindAwake[errkit.Resting](err)
	if !allRest || len(resting) == 0 {
		return 0
	}
	return time.Until(slices.MinFunc(resting, func(a, b errkit.Resting) int { return a.Until.Compare(b.Until) }).Until)
}

// StopError reports that [Controller.Stop], or the Start of a manager from
// [NewManager], ran out of time.
type StopError struct {
	// Unfinished lists the objects whose passes were cancelled.
	Unfinished []client.ObjectKey
	// Err is the error of Stop's context.
	Err error
}

// Error names the unfinished objects.
func (e *StopError) Error() string {
	if len(e.Unfinished) == 0 {
		return fmt.Sprintf("the controller did not stop in time: %v", e.Err)
	}
	names := make([]string, len(e.Unfinished))
	for i, key := range e.Unfinished {
		names[i] = object.Name(key)
	}
	return fmt.Sprintf("the controller did not stop in time, and cancelled the passes of %s: %v", strings.Join(names, ", "), e.Err)
}

// Unwrap returns Err.
func (e *StopError) Unwrap() error { return e.Err }

// problems collects what is wrong with a config.
type problems []error

func (p *problems) add(field, format string, args ...any) {
	*p = append(*p, fmt.Errorf("  %s: %w", field, fmt.Errorf(format, args...)))
}

// addAll takes problems that already name their field.
func (p *problems) addAll(all []error) {
	for _, problem := range all {
		*p = append(*p, fmt.Errorf("  %w", problem))
	}
}

func (p problems) err() error {
	if len(p) == 0 {
		return nil
	}
	return fmt.Errorf("%w:\n%w", ErrInvalidConfig, errors.Join(p...))
}
