// Package uncached lets a read bypass the cache of a manager that Start made, for code
// that is given a client and no separate reader. The request travels as an option,
// so that it passes through whatever wraps the client. Other clients ignore it.
package uncached

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

type option struct{}

func (option) ApplyToGet(*client.GetOptions)   {}
func (option) ApplyToList(*client.ListOptions) {}

// Asked reports whether a read with these options came through a [Reader].
func Asked[Option any](opts []Option) bool {
	return slices.ContainsFunc(opts, func(o Option) bool {
		_, ok := any(o).(option)
		return ok
	})
}

// Reader asks for every read to go to the server.
type Reader struct{ Client client.Reader }

// Get implements client.Reader.
func (r Reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return r.Client.Get(ctx, key, obj, append(slices.Clip(opts), option{})...)
}

// List implements client.Reader.
func (r Reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return r.Client.List(ctx, list, append(slices.Clip(opts), option{})...)
}
