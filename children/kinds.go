package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// kind is a Kind as one inventory sees it.
type kind struct {
	Kind
	gvk        schema.GroupVersionKind
	namespaced bool
	sight
	// hasConditions is nil until it is asked for. It asks once in a call, however many children there are.
	hasConditions func() (bool, error)
}

// resolve takes kinds that have passed the set's checks.
func (in *inventory) resolve(listed []Kind) (kinds []*kind) {
	for _, k := range listed {
		gvk, _ := in.client.GroupVersionKindFor(k.Object)
		if in.kinds[gvk.GroupKind()] == nil {
			kinds = append(kinds, &kind{Kind: k, gvk: gvk})
			in.kinds[gvk.GroupKind()] = kinds[len(kinds)-1]
		}
	}
	return kinds
}

// lookIfInstalled is look, but sets a kind that the server lacks aside: no child of it can exist.
func (in *inventory) lookIfInstalled(ctx context.Context, k *kind, mustAsk bool) error {
	if mustAsk || in.pass == nil || !in.pass.View().Kinds.WasUninstalled(k.gvk.GroupKind()) {
		err := in.look(ctx, k, in.family.parent.namespace)
		if err == nil {
			return nil
		}
		if err := in.unlessUninstalled(ctx, k, err); err != nil {
			return err
		}
	}
	in.absent[k.gvk.GroupKind()] = k
	delete(in.kinds, k.gvk.GroupKind())
	return nil
}

// kindFor returns the kind of a desired child, which may have been installed since it was last asked for.
func (in *inventory) kindFor(ctx context.Context, name schema.GroupKind) (*kind, error) {
	if k := in.absent[name]; k != nil {
		if err := in.look(ctx, k, in.family.parent.namespace); err != nil {
			return nil, err
		}
		in.kinds[name] = k
		delete(in.absent, name)
	}
	if in.kinds[name] == nil {
		return nil, fmt.Errorf("kind %s is not listed: add it to Kinds", name)
	}
	return in.kinds[name], nil
}

// look fills k.sight from wherever the set may have children of that kind.
func (in *inventory) look(ctx context.Context, k *kind, fallback string) (err error) {
	if k.namespaced, err = in.source.isNamespaced(ctx, k.gvk); err != nil {
		return err
	}
	if !k.namespaced {
		fallback = ""
	}
	found, err := in.source.look(ctx, k.gvk, fallback)
	if err == nil {
		k.sight = found
	}
	return err
}

// unlessUninstalled returns nil if the server has the kind at no version, so that no child
// of it can exist. Otherwise it returns lookErr, which is why look failed, or a better cause.
func (in *inventory) unlessUninstalled(ctx context.Context, k *kind, lookErr error) error {
	if !meta.IsNoMatchError(lookErr) && !apierrors.IsNotFound(lookErr) && !errors.Is(lookErr, discovery.ErrNotServed) {
		return lookErr
	}
	switch versions, err := in.source.servedAt(ctx, k.gvk.GroupKind()); {
	case err != nil:
		return errors.Join(lookErr, err)
	case len(versions) == 0:
		return nil
	case slices.Contains(versions, k.gvk.Version):
		return lookErr
	default:
		return fmt.Errorf("%s is served at %s and not at %s: name a served version in Kinds", k.gvk.Kind, strings.Join(versions, ", "), k.gvk.Version)
	}
}

// checkReach refuses a child that the set could not find again after a restart.
func (in *inventory) checkReach(ctx context.Context, key childKey) error {
	k := in.kinds[key.kind]
	if k.namespaced && in.pass != nil && len(in.pass.View().Namespaces) > 0 {
		if _, listed := slices.BinarySearch(in.pass.View().Namespaces, key.namespace); !listed {
			return fmt.Errorf("namespace %q is not in Config.Namespaces: add it", key.namespace)
		}
	}
	if !k.window.Narrow || key.namespace == in.family.parent.namespace {
		return nil
	}
	if err := in.look(ctx, k, ""); err != nil {
		return fmt.Errorf("a child outside the parent's namespace needs access in all namespaces: %w", err)
	}
	return nil
}

// hasConditions reports whether the status of a kind has conditions, by its Go type or else by its schema.
func (in *inventory) hasConditions(ctx context.Context, k *kind) (bool, error) {
	if k.hasConditions == nil {
		k.hasConditions = sync.OnceValues(func() (bool, error) {
			if _, untyped := k.Object.(runtime.Unstructured); untyped {
				return in.source.hasConditions(ctx, k.gvk)
			}
			return status.HoldsConditions(k.Object), nil
		})
	}
	return k.hasConditions()
}
