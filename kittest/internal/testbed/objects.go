package testbed

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// Objects lists each kind that the test or the operator has written, in each
// namespace where they did. Events and Leases are left out.
func (c *Cluster) Objects(ctx context.Context) ([]unstructured.Unstructured, error) {
	var objects []unstructured.Unstructured
	for _, place := range c.Footprint.Places() {
		list, err := c.list(ctx, place)
		if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
			continue // its CRD has gone, or it is not a stored kind
		}
		if err != nil {
			return objects, fmt.Errorf("listing %s: %w", place.Resource.GroupResource(), err)
		}
		for _, obj := range list {
			anotherTests := c.Shared && place.Namespace == "" && !place.Names.Has(obj.GetName())
			if !anotherTests && obj.GetNamespace() == place.Namespace {
				objects = append(objects, obj)
			}
		}
	}
	return objects, nil
}

// list reads the answer in one pass, where the dynamic client takes several.
func (c *Cluster) list(ctx context.Context, place wire.Place) ([]unstructured.Unstructured, error) {
	root, version := "apis", place.Resource.GroupVersion().String()
	if place.Resource.Group == "" {
		root = "api"
	}
	result := c.Raw.Get().AbsPath(root, version).NamespaceIfScoped(place.Namespace, place.Namespace != "").
		Resource(place.Resource.Resource).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw() // its error is the one above
	var list struct {
		Kind  string           `json:"kind"`
		Items []map[string]any `json:"items"`
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return nil, err
	}
	objects := make([]unstructured.Unstructured, len(list.Items))
	for i, item := range list.Items {
		if item["kind"] == nil { // as in the list of a built-in kind
			item["apiVersion"], item["kind"] = version, strings.TrimSuffix(list.Kind, "List")
		}
		objects[i].Object = item
	}
	return objects, nil
}

// Resolve says how the cluster serves a kind, or what the test must add.
func (c *Cluster) Resolve(kind client.Object) (*meta.RESTMapping, error) {
	gvk, err := c.Client.GroupVersionKindFor(kind)
	if err != nil {
		return nil, fmt.Errorf("%w; add it to Options.Scheme", err)
	}
	mapping, err := c.Client.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if meta.IsNoMatchError(err) {
		err = fmt.Errorf("%w; add its CRD to Options.CRDs", err)
	}
	return mapping, err
}
