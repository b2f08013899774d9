package wire

import (
	"context"
	"errors"
	"net/http"
)

// verbCall marks a Request that changes something outside the cluster.
const verbCall = "call"

// ErrRefused is what the caller gets of a call that a fault has refused.
var ErrRefused = errors.New("kittest: the call was refused")

// Call records a change outside the cluster as a write, and applies the faults
// to it. Once life has ended, effect does not run and its result is not delivered.
func (t *Tap) Call(life context.Context, name string, effect func() error) error {
	var result error
	refusal, err := t.exchange(life, Request{Verb: verbCall, Name: name}, func() (int, error) {
		if result = effect(); result != nil {
			return http.StatusInternalServerError, nil
		}
		return http.StatusOK, nil
	})
	switch {
	case err != nil:
		return err
	case refusal != 0:
		return ErrRefused
	}
	return result
}
