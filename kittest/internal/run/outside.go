package run

import (
	"context"
	"sync/atomic"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// Outside connects a kittest.Outside to the run that it is part of, if any.
type Outside struct {
	run atomic.Pointer[run]
}

// Admit returns the reason that a call must not be made, if there is one.
func (o *Outside) Admit(ctx context.Context) error {
	_, _, err := o.admit(ctx)
	return err
}

// Do calls effect as one of the operator's writes, if the operator is the caller.
func (o *Outside) Do(ctx context.Context, name string, effect func() error) error {
	r, caller, err := o.admit(ctx)
	switch {
	case err != nil:
		return err
	case caller == nil:
		return effect()
	}
	return r.cluster.Tap.Call(caller.line, name, effect)
}

// admit returns the life of the operator that is calling, if one is, or the reason that the call must not be made.
func (o *Outside) admit(ctx context.Context) (*run, *life, error) {
	r := o.run.Load()
	if err := ctx.Err(); err != nil || r == nil || ctx.Value(userKey{}) != nil {
		return nil, nil, err
	}
	caller := r.process.lifeOf(ctx)
	if caller != nil && caller.line.Err() != nil {
		return nil, nil, wire.ErrCut
	}
	return r, caller, nil
}
