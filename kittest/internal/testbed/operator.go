package testbed

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// EarlyExit explains an operator's return while its context was live.
func EarlyExit(err error) error {
	switch {
	case err == nil:
		return errors.New("the operator returned before its context ended; it must block until then")
	case strings.Contains(err.Error(), "Controller names must be unique"):
		return fmt.Errorf("the operator ended: %w\nTests start it many times in one process: "+
			"set Controller.SkipNameValidation in its manager.Options", err)
	}
	return fmt.Errorf("the operator ended: %w", err)
}

// PanicError is a panic that was recovered.
type PanicError struct{ Value, Stack string }

func (p *PanicError) Error() string { return "panic: " + p.Value + "\n" + p.Stack }

// Protect turns a panic into an error.
func Protect(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = &PanicError{Value: fmt.Sprint(p), Stack: string(debug.Stack())}
		}
	}()
	return f()
}
