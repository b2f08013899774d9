package object

import (
	"context"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

type uncachedOption struct{}

func (uncachedOption) ApplyToGet(*client.GetOptions)   {}
func (uncachedOption) ApplyToList(*client.ListOptions) {}

// AsksUncached reports whether a read with these options came through a [Uncached].
func AsksUncached[Option any](opts []Option) bool {
	return slices.ContainsFunc(opts, func(o Option) bool {
		_, ok := any(o).(uncachedOption)
		return ok
	})
}

// Uncached reads past the cache of the kit's own manager, for code that is given a
// client and no separate reader. The wish travels as an option, so that it passes
// through whatever wraps the client. Other clients ignore it.
type Uncached struct{ Client client.Reader }

// Get implements client.Reader.
func (r Uncached) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return r.Client.Get(ctx, key, obj, append(slices.Clip(opts), uncachedOption{}, SkipConsistency)...)
}

// List implements client.Reader.
func (r Uncached) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return r.Client.List(ctx, list, append(slices.Clip(opts), uncachedOption{}, SkipConsistency)...)
}

// SkipConsistency goes with every request that the kit makes for itself. Under
// EnableReadYourWritesConsistency a request would otherwise start an informer for its
// whole kind and wait for it, which before the manager has started is for ever.
const SkipConsistency = skipConsistency(true)

// skipConsistency is client.DisableReadYourWritesConsistency, which controller-runtime has
// only from v0.25. It sets that field by its name, where there is one.
type skipConsistency bool

func setSkip[Options any](opts *Options) {
	if field := reflect.ValueOf(opts).Elem().FieldByName("DisableReadYourWritesConsistency"); field.IsValid() {
		field.SetBool(true)
	}
}

func (skipConsistency) ApplyToGet(opts *client.GetOptions)       { setSkip(opts) }
func (skipConsistency) ApplyToList(opts *client.ListOptions)     { setSkip(opts) }
func (skipConsistency) ApplyToCreate(opts *client.CreateOptions) { setSkip(opts) }
func (skipConsistency) ApplyToPatch(opts *client.PatchOptions)   { setSkip(opts) }
func (skipConsistency) ApplyToDelete(opts *client.DeleteOptions) { setSkip(opts) }

func (skipConsistency) ApplyToSubResourcePatch(opts *client.SubResourcePatchOptions) {
	setSkip(&opts.PatchOptions)
}
