package errkit

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/go-logr/logr"
)

// Panic is a recovered panic. It does not unwrap, so that it is never taken for
// a terminal error.
type Panic struct{ text string }

func (p *Panic) Error() string { return "panic: " + p.text }

// Recover stores a panic in *err, if deferred. The stack goes to the log alone:
// it is too long for a condition. It also replaces an error that is a nil pointer.
func Recover(ctx context.Context, err *error) {
	if value := recover(); value != nil {
		*err = &Panic{text: fmt.Sprint(value)}
		logr.FromContextOrDiscard(ctx).Error(*err, "Recovered from a panic", "stack", string(debug.Stack()))
	} else if returned := reflect.ValueOf(*err); returned.Kind() == reflect.Pointer && returned.IsNil() {
		// Its methods would panic later, where nothing recovers.
		*err = fmt.Errorf("the error is a nil %T: return a plain nil for success", *err)
	}
}
