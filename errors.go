package ctrlkit

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	// ErrInvalidConfig marks an error that lists everything wrong with the
	// arguments of a call, found before any request was sent.
	ErrInvalidConfig = errors.New("invalid controller config")
	// ErrLeadershipLost is why a controller ended when it could not renew its lease.
	ErrLeadershipLost = errors.New("leadership lost")
)

// These two end a pass early, and are no failures.
var (
	// errGone says that the server has no object of that UID. To the caller of
	// SaveStatus it is a NotFound.
	errGone error = &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonNotFound, Message: "the object is gone"}}
	// errNotOurs says that we have no hold on the object, or no longer.
	errNotOurs = errors.New("the object is not ours")
)

func unlessGone(err error) error {
	if errors.Is(err, errGone) {
		return nil
	}
	return err
}

// StopError reports that [Controller.Stop] ran out of time.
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
		names[i] = nameOf(key)
	}
	return fmt.Sprintf("the controller did not stop in time, and cancelled the passes of %s: %v", strings.Join(names, ", "), e.Err)
}

// Unwrap returns Err.
func (e *StopError) Unwrap() error { return e.Err }

func nameOf(key client.ObjectKey) string { return strings.TrimPrefix(key.String(), "/") }

// problems collects what is wrong with a config.
type problems []error

func (p *problems) add(field, format string, args ...any) {
	*p = append(*p, fmt.Errorf("  %s: %w", field, fmt.Errorf(format, args...)))
}

func (p problems) err() error {
	if len(p) == 0 {
		return nil
	}
	return fmt.Errorf("%w:\n%w", ErrInvalidConfig, errors.Join(p...))
}
