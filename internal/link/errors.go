package link

import (
	"errors"
	"slices"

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
