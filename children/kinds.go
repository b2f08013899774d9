package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// kind is a Kind as one inventory sees it.
type kind struct {
	Kind
	gvk schema.GroupVersionKind
	// listed is unset for a kind that only the ledger or Desired names, and desired is set once Desired has.
	listed, desired bool
	namespaced      bool
	child.Sight
	// lookErr says why the kind could not be looked at in this call. isUninstalled means that no child of it can exist.
	lookErr       error
	isUninstalled bool
	// hasConditions is nil until it is asked for. It asks once in a call, however many children there are.
	hasConditions func() (bool, error)
}

func unlistedKind(gvk schema.GroupVersionKind) *kind {
	return &kind{Kind: Kind{Object: apply.Named(gvk, client.ObjectKey{})}, gvk: gvk}
}

// resolve returns the listed kinds, which have passed the set's checks, and then the recorded ones.
func (in *inventory) resolve(listed []Kind) (kinds []*kind) {
	add := func(k *kind) {
		if !slices.ContainsFunc(kinds, func(first *kind) bool { return first.gvk.GroupKind() == k.gvk.GroupKind() }) {
			kinds = append(kinds, k)
		}
	}
	for _, k := range listed {
		gvk, _ := in.client.GroupVersionKindFor(k.Object)
		add(&kind{Kind: k, gvk: gvk, listed: true})
	}
	for _, gvk := range in.ledger.Sets[in.family.set].GVKs() {
		add(unlistedKind(gvk))
	}
	return kinds
}

// lookAtAll files each kind under kinds or absent. A watch that has to start takes three round trips, so if some may, they go side by side.
func (in *inventory) lookAtAll(kinds []*kind, sideBySide bool, look func(*kind)) {
	var looking sync.WaitGroup
	for _, k := range kinds {
		if sideBySide && len(kinds) > 1 {
			looking.Go(func() { look(k) })
		} else {
			look(k)
		}
	}
	looking.Wait()
	for _, k := range kinds {
		if name := k.gvk.GroupKind(); k.lookErr == nil && !k.isUninstalled {
			in.kinds[name] = k
			delete(in.absent, name)
		} else {
			in.absent[name] = k
		}
	}
}

// lookIfInstalled is look, but finds out why a kind is missing. One that is only recorded follows the server to another version.
func (in *inventory) lookIfInstalled(ctx context.Context, k *kind, mustAsk bool) {
	if k.isUninstalled = !mustAsk && in.source.wasUninstalled(k.gvk.GroupKind()); k.isUninstalled {
		return
	}
	if k.lookErr = in.look(ctx, k, in.family.Key.Namespace); !discovery.IsMissing(k.lookErr) {
		return
	}
	switch versions, err := in.source.servedAt(ctx, k.gvk.GroupKind()); {
	case err != nil:
		k.lookErr = err
	case len(versions) == 0:
		k.isUninstalled = true
	case slices.Contains(versions, k.gvk.Version):
	case k.listed:
		k.lookErr = fmt.Errorf("%s is served at %s and not at %s: %w", k.gvk.Kind, strings.Join(versions, ", "), k.gvk.Version, errOtherVersion)
	default:
		*k = *unlistedKind(k.gvk.GroupKind().WithVersion(versions[0]))
		k.lookErr = in.look(ctx, k, in.family.Key.Namespace)
	}
}

var errOtherVersion = errors.New("name a served version in Kinds")

// look fills k.Sight from wherever the set may have children of that kind.
func (in *inventory) look(ctx context.Context, k *kind, fallback string) (err error) {
	if k.namespaced, err = in.source.isNamespaced(ctx, k.gvk); err != nil {
		return err
	}
	if !k.namespaced {
		fallback = ""
	}
	found, err := in.source.look(ctx, k.gvk, fallback)
	if err == nil {
		k.Sight = found
	}
	return err
}

// admit looks at those of the desired kinds that have not been looked at: one that is new to the set, or may have been
// installed since. It reports whether there are children of them, which Desired has not seen.
func (in *inventory) admit(ctx context.Context, desired []schema.GroupVersionKind) (found bool, err error) {
	var fresh []*kind
	for _, gvk := range desired {
		name := gvk.GroupKind()
		k := cmp.Or(in.kinds[name], in.absent[name])
		switch {
		case k == nil && !in.setting.Holds(in.parent):
			continue
		case k == nil, !k.listed && !k.desired && k.gvk != gvk:
			maps.DeleteFunc(in.live, func(key childKey, _ *unstructured.Unstructured) bool { return key.kind == name })
			delete(in.kinds, name)
			k = unlistedKind(gvk)
			in.absent[name] = k
		}
		if !k.desired && in.kinds[name] == nil && k.lookErr == nil {
			fresh = append(fresh, k)
		}
		k.desired = true
	}
	in.lookAtAll(fresh, true, func(k *kind) { k.isUninstalled, k.lookErr = false, in.look(ctx, k, in.family.Key.Namespace) })
	known := len(in.live)
	err = in.take(ctx, fresh)
	return len(in.live) > known, err
}

// checkReach refuses a child that the set could not find again after a restart.
func (in *inventory) checkReach(ctx context.Context, k *kind, key childKey) error {
	if confined := in.source.confinedTo(); k.namespaced && len(confined) > 0 {
		if _, listed := slices.BinarySearch(confined, key.namespace); !listed {
			return fmt.Errorf("namespace %q is not in Config.Namespaces: add it", key.namespace)
		}
	}
	if !k.Window.Narrow || key.namespace == in.family.Key.Namespace {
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
