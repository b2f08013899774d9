package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// maxMessage bounds others' text, in bytes.
const maxMessage = 1024

// status is what is read from the whole of an object that is shown.
type status struct {
	conditions []condition
	// specFinalizers are those of a Namespace.
	specFinalizers []string
	err            error
}

type condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// current is set if it is known to have been written since the deletion.
	current bool
}

func (s *survey) readStatus(ctx context.Context, o *object) status {
	if o.kind.is(secretKind) || o.kind.is(configMapKind) { // these have data, and no conditions
		return status{}
	}
	whole := &unstructured.Unstructured{}
	whole.SetGroupVersionKind(o.kind.gvk)
	if err := s.client.Get(ctx, client.ObjectKeyFromObject(o), whole); err != nil {
		return status{err: err}
	}
	finalizers, _, _ := unstructured.NestedStringSlice(whole.Object, "spec", "finalizers")
	return status{conditions: conditionsOf(whole), specFinalizers: finalizers}
}

// conditionsOf takes what it understands, since a custom resource can have anything there.
func conditionsOf(whole *unstructured.Unstructured) (conditions []condition) {
	entries, _, _ := unstructured.NestedSlice(whole.Object, "status", "conditions")
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		text := func(name string) string {
			value, _ := fields[name].(string)
			return errkit.Cut(value, maxMessage)
		}
		c := condition{Type: text("type"), Status: text("status"), Reason: text("reason"), Message: text("message")}
		// A deletion raises the generation.
		if observed, _ := fields["observedGeneration"].(int64); observed > 0 {
			c.current = observed >= whole.GetGeneration()
		} else if changed, err := time.Parse(time.RFC3339, text("lastTransitionTime")); err == nil && whole.GetDeletionTimestamp() != nil {
			c.current = changed.After(whole.GetDeletionTimestamp().Time)
		}
		if c.Type != "" {
			conditions = append(conditions, c)
		}
	}
	return conditions
}

// says reports whether a condition has one of the reasons.
func (st status) says(reasons ...string) bool {
	return slices.ContainsFunc(st.conditions, func(c condition) bool { return slices.Contains(reasons, c.Reason) })
}

func (s *survey) conditionNodes(st status) (nodes []*node) {
	if st.err != nil {
		return []*node{{Type: typeNote, Text: "its conditions cannot be read: " + errkit.Cut(st.err.Error(), maxMessage)}}
	}
	// Ready, Reconciling and Stalled often say the same.
	type saying struct{ reason, message string }
	said := map[saying]bool{}
	for _, c := range st.conditions {
		if c.Message != "" && said[saying{c.Reason, c.Message}] && s.opts.output != formatJSON {
			continue
		}
		said[saying{c.Reason, c.Message}] = true
		n := &node{Type: typeCondition, Condition: &c, Text: fmt.Sprintf("condition %s=%s", c.Type, c.Status)}
		if c.Reason != "" {
			n.Text += " (" + c.Reason + ")"
		}
		if c.Message != "" {
			n.Text += ": " + c.Message
		}
		nodes = append(nodes, n)
	}
	return withMore(limited(nodes, s.opts.limit))
}
