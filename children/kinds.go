package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// kind is a Kind as one inventory sees it.
type kind struct {
	Kind
	gvk        schema.GroupVersionKind
	namespaced bool
	// views holds what was found, by namespace; "" is all of them.
	views map[string]view
	// narrowed means that only the parent's namespace may be listed.
	narrowed bool
}

// reachKey remembers for a controller whether it may list a kind in all namespaces.
type reachKey struct{ kind schema.GroupVersionKind }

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

// absentKey remembers for a controller when the server was last found to lack a kind.
type absentKey struct{ kind schema.GroupVersionKind }

// recheckAbsent spaces the discovery requests for a kind that no child needs.
const recheckAbsent = time.Minute

// lookIfInstalled is look, but sets a kind that the server lacks aside: no child of it can exist.
func (in *inventory) lookIfInstalled(ctx context.Context, k *kind, mustAsk bool) error {
	stored, _ := in.source.Shared().Load(absentKey{k.gvk})
	if at, known := stored.(time.Time); !known || mustAsk || time.Since(at) > recheckAbsent {
		err := in.look(ctx, k)
		if err == nil {
			if known {
				in.source.Shared().Delete(absentKey{k.gvk})
			}
			return nil
		}
		if err := in.unlessUninstalled(ctx, k, err); err != nil {
			return err
		}
		in.source.Shared().Store(absentKey{k.gvk}, time.Now())
	}
	in.absent[k.gvk.GroupKind()] = k
	delete(in.kinds, k.gvk.GroupKind())
	return nil
}

// kindFor returns the kind of a desired child, which may have been installed since it was last asked for.
func (in *inventory) kindFor(ctx context.Context, name schema.GroupKind) (*kind, error) {
	if k := in.absent[name]; k != nil {
		if err := in.look(ctx, k); err != nil {
			return nil, err
		}
		in.source.Shared().Delete(absentKey{k.gvk})
		in.kinds[name] = k
		delete(in.absent, name)
	}
	if in.kinds[name] == nil {
		return nil, fmt.Errorf("kind %s is not listed: add it to Kinds", name)
	}
	return in.kinds[name], nil
}

// look fills k.views from wherever the set may have children of that kind.
func (in *inventory) look(ctx context.Context, k *kind) (err error) {
	k.namespaced, err = in.source.isNamespaced(ctx, k.gvk)
	switch {
	case err != nil:
		return err
	case k.namespaced && len(in.source.Namespaces()) > 0:
		return in.lookIn(ctx, k, in.source.Namespaces()...)
	case !k.namespaced || in.family.parent.namespace == "":
		return in.lookIn(ctx, k, "")
	}

	everywhere, known := in.reach(k)
	if !known || everywhere {
		// Access that is lost must not narrow the view: children would be forgotten.
		if err = in.lookEverywhere(ctx, k); known || !apierrors.IsForbidden(err) {
			return err
		}
	}
	if err := in.lookIn(ctx, k, in.family.parent.namespace); err != nil {
		return err
	}
	k.narrowed = true
	in.source.Shared().LoadOrStore(reachKey{k.gvk}, false)
	return nil
}

func (in *inventory) reach(k *kind) (everywhere, known bool) {
	stored, known := in.source.Shared().Load(reachKey{k.gvk})
	return stored == true, known
}

func (in *inventory) lookEverywhere(ctx context.Context, k *kind) error {
	if err := in.lookIn(ctx, k, ""); err != nil {
		return err
	}
	k.narrowed = false
	if everywhere, _ := in.reach(k); !everywhere {
		in.source.Shared().Store(reachKey{k.gvk}, true)
	}
	return nil
}

func (in *inventory) lookIn(ctx context.Context, k *kind, namespaces ...string) error {
	views := make(map[string]view, len(namespaces))
	for _, namespace := range namespaces {
		var err error
		views[namespace], err = in.source.view(ctx, k.gvk, namespace)
		if err != nil {
			return err
		}
	}
	k.views = views
	return nil
}

// unlessUninstalled returns nil if the server has the kind at no version, so that no child
// of it can exist. Otherwise it returns lookErr, which is why look failed, or a better cause.
func (in *inventory) unlessUninstalled(ctx context.Context, k *kind, lookErr error) error {
	if !meta.IsNoMatchError(lookErr) && !apierrors.IsNotFound(lookErr) && !errors.Is(lookErr, watches.ErrNotServed) {
		return lookErr
	}
	switch versions, err := in.source.ServedAt(ctx, k.gvk.GroupKind()); {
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

func (k *kind) viewOf(namespace string) (view, bool) {
	v, ok := k.views[""]
	if !ok {
		v, ok = k.views[namespace]
	}
	return v, ok
}

// checkReach refuses a child that the set could not find again after a restart.
func (in *inventory) checkReach(ctx context.Context, key childKey) error {
	k := in.kinds[key.kind]
	if _, ok := k.viewOf(key.namespace); ok {
		return nil
	}
	if !k.narrowed {
		return fmt.Errorf("namespace %q is not in Config.Namespaces (%s): add it", key.namespace, strings.Join(in.source.Namespaces(), ", "))
	}
	if err := in.lookEverywhere(ctx, k); err != nil {
		return fmt.Errorf("a child outside the parent's namespace needs access in all namespaces: %w", err)
	}
	return nil
}
