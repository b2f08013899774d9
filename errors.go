package ctrlkit

import (
	"errors"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/host"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

var (
	// ErrInvalidConfig marks an error that lists everything wrong with the
	// arguments of a call, found before any request was sent.
	ErrInvalidConfig = errors.New("invalid controller config")
	// ErrLeadershipLost is why a controller ended when it could not renew its lease.
	ErrLeadershipLost = host.ErrLeadershipLost
)

// errNotOurs ends a pass early, and is no failure: we have no hold on the object, or no longer.
var errNotOurs = errors.New("the object is not ours")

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

func (p problems) err() error {
	if len(p) == 0 {
		return nil
	}
	return fmt.Errorf("%w:\n%w", ErrInvalidConfig, errors.Join(p...))
}
