package view

import (
	"context"
	"errors"
	"fmt"
	"iter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pageSize = 500

// MetadataPages lists the metadata of a kind page by page. An error ends it.
func MetadataPages(ctx context.Context, reader client.Reader, gvk schema.GroupVersionKind, opts ...client.ListOption) iter.Seq2[*metav1.PartialObjectMetadataList, error] {
	return func(yield func(*metav1.PartialObjectMetadataList, error) bool) {
		options := (&client.ListOptions{Limit: pageSize}).ApplyOptions(opts)
		for {
			page := &metav1.PartialObjectMetadataList{}
			page.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
			limited, cancel := context.WithTimeout(ctx, listTimeout)
			err := reader.List(limited, page, options)
			cancel()
			var expired apierrors.APIStatus
			if apierrors.IsResourceExpired(err) && errors.As(err, &expired) && expired.Status().Continue != "" {
				// The snapshot is gone, and the server offers to go on from a newer one.
				options.Continue = expired.Status().Continue
				continue
			}
			if err != nil {
				yield(nil, fmt.Errorf("list %s: %w", gvk.Kind, err))
				return
			}
			// This is a cache, which can only cut the list short; see List in
			// controller-runtime's pkg/cache/internal/cache_reader.go.
			if page.Continue == "continue-not-supported" {
				page.Continue = ""
				if options.Limit > 0 {
					options.Limit = 0
					continue
				}
			}
			options.Continue = page.Continue
			if !yield(page, nil) || page.Continue == "" {
				return
			}
		}
	}
}

// Scope is what one informer selects.
type Scope struct {
	// Namespace is empty for all of them.
	Namespace string
	// Labels and Fields are selectors.
	Labels, Fields string
}

// Versions is what a list of the server says of the objects in a cache.
type Versions struct {
	ByUID map[types.UID]string
	// List is the resourceVersion of the list.
	List string
}

// VersionsIn lists all that the scopes select.
func VersionsIn(ctx context.Context, reader client.Reader, gvk schema.GroupVersionKind, scopes []Scope) (Versions, error) {
	versions := Versions{ByUID: map[types.UID]string{}}
	for _, scope := range scopes {
		raw := &metav1.ListOptions{LabelSelector: scope.Labels, FieldSelector: scope.Fields}
		for page, err := range MetadataPages(ctx, reader, gvk, &client.ListOptions{Namespace: scope.Namespace, Raw: raw}) {
			if err != nil {
				return Versions{}, err
			}
			versions.List = page.ResourceVersion
			for _, obj := range page.Items {
				versions.ByUID[obj.UID] = obj.ResourceVersion
			}
		}
	}
	return versions, nil
}

// VersionsOf is VersionsIn for a cache that does not tell what it selects. That may
// be a few objects of very many, so it lists no more than a few times as many as are
// cached: in all namespaces, and if that is too much or forbidden, in those in use.
func VersionsOf(ctx context.Context, reader client.Reader, gvk schema.GroupVersionKind, cached []client.Object) (Versions, error) {
	versions := Versions{ByUID: map[types.UID]string{}}
	uids, perNamespace := sets.New[types.UID](), map[string]int{}
	for _, obj := range cached {
		uids.Insert(obj.GetUID())
		perNamespace[obj.GetNamespace()]++
	}
	list := func(namespace string, expected int) (complete bool, err error) {
		listed := 0
		for page, err := range MetadataPages(ctx, reader, gvk, client.InNamespace(namespace), client.Limit(min(expected+1, pageSize))) {
			if err != nil {
				return false, err
			}
			versions.List = page.ResourceVersion
			for _, obj := range page.Items {
				if uids.Has(obj.UID) {
					versions.ByUID[obj.UID] = obj.ResourceVersion
				}
			}
			listed += len(page.Items)
			if page.Continue != "" && (listed > 2*expected || len(versions.ByUID) == len(cached)) {
				return len(versions.ByUID) == len(cached), nil
			}
		}
		return true, nil
	}
	inUse := sets.KeySet(perNamespace).Delete(metav1.NamespaceAll)
	perNamespace[metav1.NamespaceAll] = len(cached)
	err := Everywhere(inUse.UnsortedList, func(namespace string) error {
		complete, err := list(namespace, perNamespace[namespace])
		if namespace == metav1.NamespaceAll && err == nil && !complete && len(inUse) > 0 {
			return errTooMany
		}
		return err
	})
	return versions, err
}

// errTooMany turns [Everywhere] from all namespaces to those in use.
var errTooMany = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("there are too many objects"))
