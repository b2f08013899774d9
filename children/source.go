package children

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// source is where an inventory learns what exists: a controller's view, or for a Request literal the server.
type source interface {
	isNamespaced(ctx context.Context, gvk schema.GroupVersionKind) (bool, error)
	// confinedTo returns the only namespaces that may be looked at, sorted, or none for all.
	confinedTo() []string
	// wasUninstalled reports whether servedAt has lately found no version.
	wasUninstalled(kind schema.GroupKind) bool
	// servedAt returns the versions at which the server has a kind now.
	servedAt(ctx context.Context, kind schema.GroupKind) ([]string, error)
	// hasConditions reports whether the schema of a custom kind has status.conditions.
	hasConditions(ctx context.Context, gvk schema.GroupVersionKind) (bool, error)
	// follow reads an object that is no child into like, and returns nil if there is none. Its changes wake the parent.
	follow(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error)
	// look returns the objects of a kind that are filed under the parent. Where all namespaces
	// are forbidden it looks in fallback alone, unless that is empty.
	look(ctx context.Context, gvk schema.GroupVersionKind, fallback string) (child.Sight, error)
}

// viewSource reads from the watches of a running controller.
type viewSource struct {
	*view.Visit
	parent child.Parent
}

func (v viewSource) isNamespaced(ctx context.Context, gvk schema.GroupVersionKind) (bool, error) {
	mapping, err := v.Kinds.Mapping(ctx, gvk)
	return err == nil && discovery.IsNamespaced(mapping), err
}

func (v viewSource) confinedTo() []string { return v.Namespaces }

func (v viewSource) wasUninstalled(kind schema.GroupKind) bool { return v.Kinds.WasUninstalled(kind) }

func (v viewSource) servedAt(ctx context.Context, kind schema.GroupKind) ([]string, error) {
	return v.Kinds.ServedAt(ctx, kind)
}

func (v viewSource) hasConditions(ctx context.Context, gvk schema.GroupVersionKind) (bool, error) {
	return v.Kinds.HasConditions(ctx, gvk)
}

func (v viewSource) look(ctx context.Context, gvk schema.GroupVersionKind, fallback string) (child.Sight, error) {
	return v.parent.Look(ctx, v.Visit, gvk, fallback)
}

func (v viewSource) follow(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if err := v.Track(ctx, view.Ref{Kind: like.GroupVersionKind(), Key: client.ObjectKeyFromObject(like)}, nil, like); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return like, nil
}

// serverSource lists from the server.
type serverSource struct {
	mapper meta.RESTMapper
	reader client.Reader
	parent child.Parent
}

func (s serverSource) isNamespaced(_ context.Context, gvk schema.GroupVersionKind) (bool, error) {
	mapping, err := discovery.Mapping(s.mapper, gvk)
	if meta.IsNoMatchError(err) {
		return true, nil // a fake client maps no kind at all
	}
	return err == nil && discovery.IsNamespaced(mapping), err
}

func (serverSource) confinedTo() []string { return nil }

func (serverSource) wasUninstalled(schema.GroupKind) bool { return false }

// servedAt tries each version that the mapper knows, since it never forgets one.
func (s serverSource) servedAt(ctx context.Context, kind schema.GroupKind) (served []string, err error) {
	mappings, err := s.mapper.RESTMappings(kind)
	if err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	for _, mapping := range mappings {
		if _, err := s.look(ctx, mapping.GroupVersionKind, s.parent.Key.Namespace); !apierrors.IsNotFound(err) {
			served = append(served, mapping.GroupVersionKind.Version)
		}
	}
	return served, nil
}

// hasConditions reads the CRD, since a literal's client cannot ask for the published schema. A fake client has none.
func (s serverSource) hasConditions(ctx context.Context, gvk schema.GroupVersionKind) (bool, error) {
	mapping, err := discovery.Mapping(s.mapper, gvk)
	crd := apply.Named(apply.CRD.WithVersion("v1"), client.ObjectKey{})
	if err == nil {
		err = s.reader.Get(ctx, client.ObjectKey{Name: mapping.Resource.GroupResource().String()}, crd)
	}
	if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return false, err
	}
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	return slices.ContainsFunc(versions, func(item any) bool {
		version, _ := item.(map[string]any)
		_, found, _ := unstructured.NestedFieldNoCopy(version, "schema", "openAPIV3Schema", "properties", "status", "properties", "conditions")
		return found && version["name"] == gvk.Version
	}), nil
}

func (s serverSource) look(ctx context.Context, gvk schema.GroupVersionKind, fallback string) (found child.Sight, err error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	err = view.Everywhere(func() []string { return []string{fallback} }, func(namespace string) error {
		found.Window.Narrow = namespace != ""
		return s.reader.List(ctx, list, client.InNamespace(namespace), client.MatchingLabels{child.UIDLabel: string(s.parent.UID)})
	})
	if err != nil {
		return child.Sight{}, fmt.Errorf("list children of kind %s: %w", gvk.Kind, err)
	}
	for i := range list.Items {
		found.Objects = append(found.Objects, &list.Items[i])
	}
	return found, nil
}

func (s serverSource) follow(ctx context.Context, like *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return apply.Writer{Reader: s.reader}.Get(ctx, like)
}
