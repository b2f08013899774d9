// Package errkit shapes errors: it joins and classifies them, makes them of
// panics, and keeps the values of objects out of their texts.
package errkit

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Join is errors.Join, but terminal only if all the errors are.
func Join(errs ...error) error {
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil && !isTerminal(err) }) {
		return errors.Join(errs...)
	}
	errs = slices.Clone(errs)
	for i, err := range errs {
		if isTerminal(err) {
			errs[i] = Retried(err)
		}
	}
	return errors.Join(errs...)
}

// Retried hides that err is terminal, and nothing else about it.
func Retried(err error) error { return retried{err} }

// retried has no Unwrap method, through which errors.Is would find it terminal.
type retried struct{ error }

func (r retried) Is(target error) bool { return !isTerminal(target) && errors.Is(r.error, target) }
func (r retried) As(target any) bool   { return errors.As(r.error, target) }

func isTerminal(err error) bool { return errors.Is(err, reconcile.TerminalError(nil)) }

// IsTerminal reports whether err is not worth a retry. A join is terminal only if
// each of its parts is.
func IsTerminal(err error) bool {
	return all(err, false, func(err error) bool {
		marked, ok := err.(interface{ Is(error) bool })
		return ok && marked.Is(reconcile.TerminalError(nil))
	})
}

var joinType = reflect.TypeOf(errors.Join(errors.ErrUnsupported))

// All reports whether err has a mark, which marked finds on one error without
// unwrapping it. A mark covers all that it wraps. An errors.Join needs one on each of
// its parts, while several %w in one fmt.Errorf are one error, and need one in all.
func All(err error, marked func(error) bool) bool { return all(err, true, marked) }

func all(err error, intoRetried bool, marked func(error) bool) bool {
	if err == nil {
		return false
	}
	if marked(err) {
		return true
	}
	switch wrapper := err.(type) { //nolint:errorlint // this is the unwrapping
	case retried:
		return intoRetried && all(wrapper.error, true, marked)
	case interface{ Unwrap() error }:
		return all(wrapper.Unwrap(), intoRetried, marked)
	case interface{ Unwrap() []error }:
		if reflect.TypeOf(err) == joinType {
			return !slices.ContainsFunc(wrapper.Unwrap(), func(part error) bool { return !all(part, intoRetried, marked) })
		}
		return slices.ContainsFunc(wrapper.Unwrap(), func(part error) bool { return all(part, intoRetried, marked) })
	}
	return false
}

// FindAll returns every error of type E in err, the outermost and first one first.
func FindAll[E error](err error) []E { return findAll[E](err, true) }

// FindAwake is FindAll, less what lies inside a [Resting].
func FindAwake[E error](err error) []E { return findAll[E](err, false) }

func findAll[E error](err error, intoResting bool) (found []E) {
	if match, ok := err.(E); ok { //nolint:errorlint // this is the unwrapping
		found = append(found, match)
	}
	var parts []error
	switch wrapper := err.(type) { //nolint:errorlint // as above
	case Resting:
		if intoResting {
			parts = []error{wrapper.Err}
		}
	case retried:
		parts = []error{wrapper.error}
	case interface{ Unwrap() error }:
		parts = []error{wrapper.Unwrap()}
	case interface{ Unwrap() []error }:
		parts = wrapper.Unwrap()
	}
	for _, part := range parts {
		found = append(found, findAll[E](part, intoResting)...)
	}
	return found
}

// Resting wraps the failure of a step that is not called again before Until. The rest that
// the failure asks for is thereby taken care of, and holds up no other step.
type Resting struct {
	Err   error
	Until time.Time
}

func (r Resting) Error() string { return r.Err.Error() }

// Unwrap returns Err.
func (r Resting) Unwrap() error { return r.Err }

// Partial wraps the error of a reconciler of which other parts went on. The action
// beside it still counts, or a failing part would cost the others their timers.
type Partial struct{ Err error }

func (p Partial) Error() string { return p.Err.Error() }
func (p Partial) Unwrap() error { return p.Err }

// Telling marks an error as one that says something about an object's health, even if it
// wraps a transient failure.
type Telling struct{ Err error }

func (t Telling) Error() string { return t.Err.Error() }

// Unwrap returns Err.
func (t Telling) Unwrap() error { return t.Err }
