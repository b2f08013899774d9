package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// HasConditions reports whether the schema of a custom kind has status.conditions. It reads what the
// server publishes to every client, since a role rarely covers CRDs, and remembers the answer.
func (c *Client) HasConditions(ctx context.Context, kind schema.GroupVersionKind) (bool, error) {
	if known, ok := c.conditions.Load(kind); ok {
		return known.(bool), nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	type properties struct {
		Properties map[string]struct{} `json:"properties"`
	}
	var document struct {
		Components struct {
			Schemas map[string]struct {
				Kinds      []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
				Properties struct {
					Status properties `json:"status"`
				} `json:"properties"`
			} `json:"schemas"`
		} `json:"components"`
	}
	data, err := c.discovery.RESTClient().Get().AbsPath("/openapi/v3/apis", kind.Group, kind.Version).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &document)
	}
	if err != nil {
		return false, fmt.Errorf("read the schema of %s: %w", kind.Kind, err)
	}
	for _, described := range document.Components.Schemas {
		if slices.Contains(described.Kinds, metav1.GroupVersionKind(kind)) {
			_, found := described.Properties.Status.Properties["conditions"]
			c.conditions.Store(kind, found)
			return found, nil
		}
	}
	return false, fmt.Errorf("the server has not published the schema of %s", kind.Kind)
}
