package kittest

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// objects lists each kind that the test or the operator has written, in each
// namespace where they did. Events and Leases are left out.
func (c *Cluster) objects(ctx context.Context) ([]unstructured.Unstructured, error) {
	var objects []unstructured.Unstructured
	for _, place := range c.footprint.Places() {
		list, err := c.list(ctx, place)
		if apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) {
			continue // its CRD has gone, or it is not a stored kind
		}
		if err != nil {
			return objects, fmt.Errorf("listing %s: %w", place.Resource.GroupResource(), err)
		}
		for _, obj := range list {
			anotherTests := c.shared && place.Namespace == "" && !place.Names.Has(obj.GetName())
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
	result := c.raw.Get().AbsPath(root, version).NamespaceIfScoped(place.Namespace, place.Namespace != "").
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

// dump returns the operator's last writes and, as YAML, up to 50 objects of the
// kinds that it or the test has written. The values in Secrets are hidden.
func (c *Cluster) dump() string {
	const most = 50
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var b strings.Builder
	b.WriteString("the operator's writes:\n" + lastLines(c.Writes(), 30))
	objects, err := c.objects(ctx)
	for _, obj := range objects[:min(len(objects), most)] {
		b.WriteString("---\n" + toYAML(&obj))
	}
	if len(objects) > most {
		fmt.Fprintf(&b, "--- and %d more\n", len(objects)-most)
	}
	if err != nil {
		fmt.Fprintf(&b, "--- the rest is unknown: %v\n", err)
	}
	return b.String()
}
